"""One working copy, and the locked folder (its slot) that keeps it between attempts. See `copies` for the layout."""

import os
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from threading import Event

import msgspec
from msgspec import Struct

from memind_orchestrator.worker.workspace import files, index, locks, paths
from memind_orchestrator.worker.workspace.blobs import BlobFile
from memind_orchestrator.worker.workspace.capture import capture
from memind_orchestrator.worker.workspace.change_set import ChangeSet
from memind_orchestrator.worker.workspace.errors import (
    Stopped,
    translate_os_errors,
)
from memind_orchestrator.worker.workspace.mirror import CheckoutOptions, Mirror
from memind_orchestrator.worker.workspace.policy import Policy

FORMAT = 1

MAX_ERASED_BYTES = 64 * 1024 * 1024


class SlotInfo(Struct, frozen=True):
    source: bytes
    tree: bytes
    """The copy's path within its slot."""
    validity: str
    """The copy is reused only while this stays the same."""
    disk_bytes: int = 0

    def names_in_slot(self) -> set[str]:
        return {locks.LOCK_FILE, "info", "index", "originals", paths.parent(os.fsdecode(self.tree))}


class Slot:
    """The folder of one kept copy, locked by this process."""

    def __init__(self, path: Path, fd: int, lock: int) -> None:
        self.path = path
        self.fd = fd
        self._lock = lock

    @classmethod
    def try_lock(cls, path: Path) -> "Slot | None":
        """None if it is in use, or has just been deleted."""
        with suppress(FileNotFoundError), files.closing(os.open(path, files.FOLDER_FLAGS)) as fd:
            if (lock := locks.try_lock(fd)) is not None:
                with files.closing(lock):
                    # Its last holder may have moved it to the trash.
                    if os.path.samestat(path.stat(), os.fstat(fd)):
                        return cls(path, os.dup(fd), os.dup(lock))
        return None

    def write(self, name: str, content: bytes) -> None:
        # Renaming over an existing file would make ext4 flush it to disk first.
        files.create_file(self.fd, "next", content)
        files.remove(self.fd, name)
        os.rename("next", name, src_dir_fd=self.fd, dst_dir_fd=self.fd)

    def move_to_trash(self) -> Path:
        trashed = self.path.parent.parent / "trash" / secrets.token_hex(8)
        self.path.rename(trashed)
        return trashed

    def delete(self, stop: Event | None = None) -> None:
        """What cannot be deleted now is left for a sweep."""
        with suppress(OSError):
            try:
                delete_tree(self.move_to_trash(), stop)
            except OSError:  # On a full disk even a rename can fail.
                files.remove(self.fd, "index")
                files.remove_others(self.fd, {locks.LOCK_FILE}, stop)

    def release(self) -> None:
        os.close(self.fd)
        os.close(self._lock)


class WorkingCopy:
    """One attempt's private copy of a workspace. The attempt must end with `reset` or `abandon`."""

    def __init__(self, slot: Slot, info: SlotInfo, mirror: Mirror) -> None:
        self.path = mirror.path
        self.source = mirror.source
        self.mounts = mirror.mounts
        """What a sandbox must also show, read-only and at the same path."""
        self._slot: Slot | None = slot
        self._info = info
        self._mirror = mirror
        self._captured: BlobFile | None = None
        self._differing: list[str] | None = None

    def changes(self, policy: Policy, stop: Event | None = None) -> ChangeSet:
        """Captures what the agent changed. Call it when the agent has stopped, and before any check runs."""
        assert self._slot, "the working copy has been released"
        self._differing = None
        with translate_os_errors(f"capture the changes in {str(self._slot.path)!r}"):
            self._captured = self._captured or BlobFile(self._slot.path / "captured")
            self._captured.truncate(0)
        change_set, self._differing = capture(self._mirror, policy, self._captured, stop)
        return change_set

    def reset(self, ran_since_changes: bool = True) -> None:
        """Removes all that the attempt left, and releases the copy. One that cannot be cleaned is deleted.

        Pass False if nothing has run in the copy since `changes`, which saves a walk.
        """
        self._finish(None if ran_since_changes else self._differing)

    def abandon(self) -> None:
        """Gives up a copy that an agent may still be writing. Its path is never used again."""
        with self._releasing() as slot, suppress(OSError):  # Having no index, it is deleted in any case.
            if slot:
                slot.move_to_trash()

    def _finish(self, folders_to_reset: list[str] | None) -> None:
        with self._releasing() as slot:
            if slot is None:
                return
            try:
                self._mirror.reset(folders_to_reset)
                files.remove_others(slot.fd, self._info.names_in_slot())
                self._save_info(slot)
                live = sum(folder.original_bytes for folder in self._mirror.index.values())
                # Erased originals still take space. Instead of compacting them, the copy is occasionally rebuilt.
                if self._mirror.originals.size - live > max(2 * live, MAX_ERASED_BYTES):
                    slot.delete()
                else:
                    slot.write("index", index.encode(self._mirror.index))
            except OSError:
                slot.delete()

    def sync(self, stop: Event | None) -> None:
        """Makes the copy equal to the workspace. If that fails, the copy is released."""
        assert self._slot
        try:
            self._mirror.sync(stop)
            self._save_info(self._slot)
            _wait_for_clock_tick(self._slot.path / locks.LOCK_FILE)
        except BaseException as error:
            if isinstance(error, Stopped) or getattr(error, "code", None) == "unreadable_file":
                self._finish([])  # The next checkout goes on from here.
            else:
                with self._releasing() as slot:
                    if slot:
                        slot.delete()
            raise

    def _save_info(self, slot: Slot) -> None:
        size = self._mirror.originals.size + sum(folder.disk_bytes for folder in self._mirror.index.values())
        if abs(size - self._info.disk_bytes) > size // 100:
            self._info = msgspec.structs.replace(self._info, disk_bytes=size)
            slot.write("info", msgspec.msgpack.encode(self._info))

    @contextmanager
    def _releasing(self) -> Iterator[Slot | None]:
        """Release the copy after the block. Yields None if it has been released already."""
        slot, self._slot = self._slot, None
        try:
            yield slot
        finally:
            if slot:
                for blobs in filter(None, (self._mirror.originals, self._captured)):
                    blobs.close()
                slot.release()


def open_copy(slot: Slot, source: Path, options: CheckoutOptions) -> WorkingCopy | None:
    """Marks the slot's copy as in use, or starts one in an empty slot. None if the slot holds something unusable."""
    # Nothing here is synced to disk, so after a reboot a copy may not be what its index says.
    validity = f"{FORMAT} {_boot_id()} {os.geteuid()} {options.keep_owners}"
    info = read_info(str(slot.path))
    if info is None and os.listdir(slot.fd) == [locks.LOCK_FILE]:
        info = SlotInfo(bytes(source), os.fsencode(f"{secrets.token_hex(8)}/{source.name}"), validity)
        (slot.path / os.fsdecode(info.tree)).mkdir(parents=True)
        folders: index.Index = {}
    elif info and info.validity == validity and (slot.path / os.fsdecode(info.tree)).is_dir():
        try:
            folders = index.decode((slot.path / "index").read_bytes())
        except (FileNotFoundError, msgspec.DecodeError):
            return None
        os.unlink("index", dir_fd=slot.fd)
    else:
        return None
    originals = BlobFile(slot.path / "originals")
    return WorkingCopy(
        slot, info, Mirror(source, slot.path, os.fsdecode(info.tree), folders, originals, options)
    )


@cache
def _boot_id() -> str:
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        return secrets.token_hex(16)  # Copies are then reused only by this process.


def _wait_for_clock_tick(probe: Path) -> None:
    """Returns once a write would get a later ctime than any so far, so that the agent's first edit shows."""
    os.utime(probe)
    start = probe.stat().st_ctime_ns
    while True:
        os.utime(probe)
        if probe.stat().st_ctime_ns != start:
            return
        time.sleep(0.0005)


def read_info(slot: str) -> SlotInfo | None:
    try:
        with open(f"{slot}/info", "rb", buffering=0) as file:
            return msgspec.msgpack.decode(file.read(), type=SlotInfo)
    except (OSError, msgspec.DecodeError):
        return None


def delete_tree(path: Path, stop: Event | None) -> None:
    with files.closing(os.open(path.parent, files.FOLDER_FLAGS)) as parent:
        files.remove(parent, path.name, stop)
