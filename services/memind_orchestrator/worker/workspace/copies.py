"""The working copies that a worker keeps between jobs. Several worker processes may share them.

    ROOT/copies/KEY-N/lock        held while an attempt uses the copy
                      info        which workspace it mirrors, and its size
                      index       present only while the copy is clean
                      originals   the old side of diffs
                      captured    the contents of the current change set
                      RANDOM/NAME the copy itself, named like the workspace
    ROOT/trash/RANDOM             waits to be deleted

A copy that has no index and is not locked was in use when its worker died, so it is deleted.
"""

import hashlib
import itertools
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Event

from memind_orchestrator.worker.workspace import files, locks
from memind_orchestrator.worker.workspace.errors import (
    WorkspaceError,
    raise_if_set,
    translate_os_errors,
)
from memind_orchestrator.worker.workspace.mirror import CheckoutOptions
from memind_orchestrator.worker.workspace.working_copy import (
    Slot,
    SlotInfo,
    WorkingCopy,
    delete_tree,
    open_copy,
    read_info,
)

BUSY_WAIT_SECONDS = 2.0


class WorkingCopies:
    """A cache of working copies under `root`, which `sweep` keeps within `max_bytes`."""

    def __init__(self, root: Path, max_bytes: int) -> None:
        self.root = Path(os.path.realpath(root))
        self._max_bytes = max_bytes
        with translate_os_errors(f"create {str(root)!r} for working copies"):
            self._make_folders()

    def checkout(
        self,
        alias: str,
        source: Path,
        *,
        read_only: Sequence[str] = (),
        mounted: bool = False,
        git_read_only: bool = False,
        keep_owners: bool = False,
        stop: Event | None = None,
    ) -> WorkingCopy:
        """An up-to-date copy of the workspace at the real path `source`, for the caller alone.

        `mounted` says that a sandbox will show the copy at `source`. Only then can the `read_only` folders be
        shown without being copied, and only then is an absolute link into the workspace safe as it is.
        `git_read_only` says that the sandbox will not let anything write the top `.git`, so it is not scanned.
        `keep_owners` gives the copy the workspace's owners, for an agent that runs as another user.
        """
        shown = frozenset(map(os.path.normpath, read_only if mounted else ()))
        options = CheckoutOptions(shown, mounted, git_read_only, keep_owners)
        try:
            return self._checkout(alias, source, options, stop)
        except WorkspaceError as error:
            if error.code != "disk_full" or not self._evict(0, stop):
                raise
        return self._checkout(alias, source, options, stop)

    def sweep(self, stop: Event | None = None) -> None:
        """Deletes copies that are abandoned or dirty, or whose workspace is gone, and then the least recently used."""
        self._evict(self._max_bytes, stop)

    def _make_folders(self) -> None:
        self.root.mkdir(0o700, parents=True, exist_ok=True)
        for name in ("copies", "trash"):
            (self.root / name).mkdir(exist_ok=True)

    def _checkout(
        self, alias: str, source: Path, options: CheckoutOptions, stop: Event | None
    ) -> WorkingCopy:
        with translate_os_errors(f"copy {str(source)!r} to {str(self.root)!r}", if_denied="unreadable_file"):
            key = hashlib.sha256(os.fsencode(f"{alias}\0{source}")).hexdigest()[:24]
            while True:
                slot = self._lock_slot(key, stop)
                try:
                    copy = open_copy(slot, source, options)
                    if copy is None:
                        slot.move_to_trash()
                except BaseException:
                    slot.release()
                    raise
                if copy:
                    copy.sync(stop)
                    return copy
                slot.release()

    def _lock_slot(self, key: str, stop: Event | None) -> Slot:
        """Locks the first slot, waiting briefly in case it is being reset, or else any free slot."""
        deadline = time.monotonic() + BUSY_WAIT_SECONDS
        numbers = itertools.count(1)
        number = 0
        while True:
            raise_if_set(stop)
            path = self.root / "copies" / f"{key}-{number}"
            if not path.is_dir():
                self._make_folders()  # Someone may have cleared the cache.
                path.mkdir(exist_ok=True)
            if slot := Slot.try_lock(path):
                return slot
            if time.monotonic() < deadline:
                time.sleep(locks.POLL_SECONDS)
            else:
                number = next(numbers)

    def _evict(self, max_bytes: int, stop: Event | None) -> bool:
        """Returns whether anything was deleted."""
        with translate_os_errors(f"sweep the working copies in {str(self.root)!r}"):
            self._make_folders()
            total, deleted, idle = 0, False, []
            for name in os.listdir(self.root / "copies"):
                raise_if_set(stop)
                path = f"{self.root}/copies/{name}"
                info, last_used = read_info(path), _last_used(path)
                if info and last_used and not _is_gone(info.source):
                    idle.append((last_used, name, info.disk_bytes))
                    _remove_strays(path, info, stop)
                elif _delete_unless_used(Path(path), last_used, stop):
                    deleted = True
                    continue
                total += info.disk_bytes if info else 0
            for last_used, name, size in sorted(idle):
                if total > max_bytes and _delete_unless_used(self.root / "copies" / name, last_used, stop):
                    total, deleted = total - size, True
            for trashed in (self.root / "trash").iterdir():
                with suppress(OSError):  # Another worker is deleting it, or an agent is still writing in it.
                    delete_tree(trashed, stop)
                    deleted = True
        return deleted


def _last_used(slot: str) -> int | None:
    """None if the copy is in use or dirty."""
    try:
        return os.stat(f"{slot}/index").st_mtime_ns
    except OSError:
        return None


def _is_gone(workspace: bytes) -> bool:
    return not os.path.isdir(workspace)


def _delete_unless_used(path: Path, last_used: int | None, stop: Event | None) -> bool:
    """Deletes the slot, unless it is locked or has been used since `last_used` was read."""
    with suppress(OSError), _locked_if_free(path) as slot:
        if slot and _last_used(str(path)) == last_used:
            slot.delete(stop)
            return True
    return False


def _remove_strays(path: str, info: SlotInfo, stop: Event | None) -> None:
    """An agent whose copy was abandoned may have made folders at that copy's old path."""
    with suppress(OSError):
        if not info.names_in_slot().issuperset(os.listdir(path)):
            with _locked_if_free(Path(path)) as slot:
                if slot and read_info(path) == info:
                    files.remove_others(slot.fd, info.names_in_slot(), stop)


@contextmanager
def _locked_if_free(path: Path) -> Iterator[Slot | None]:
    slot = Slot.try_lock(path)
    try:
        yield slot
    finally:
        if slot:
            slot.release()
