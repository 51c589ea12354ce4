"""Applies a committed change set to the workspace, and finishes an apply that a crash interrupted.

WORKSPACE/.memind-journal-JOB-ATTEMPT/.gitignore    hides the folder from git
                                      lock
                                      journal       the steps, in order
                                      begun         made before the first step is run
                                      staged/N      what step N puts in place; after an exchange, what it replaced
                                      staged/N.old  what step N took away
                                      result        the paths that were not applied; written last
"""

import errno
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Event
from urllib.parse import quote, unquote

import msgspec

from memind_orchestrator.worker.workspace import files, locks, paths, renames
from memind_orchestrator.worker.workspace.errors import (
    WorkspaceError,
    raise_if_set,
    translate_os_errors,
)
from memind_orchestrator.worker.workspace.journal_steps import OpenJournal, Step, run_steps
from memind_orchestrator.worker.workspace.versions import is_folder, read_version
from memind_schemas.base import Record

BEGUN = "begun"
PROBES = ("probe-a", "probe-b")
"""Two empty files in the journal's folder, on which an exchange is tried."""


class Applied(Record):
    unapplied: tuple[str, ...] = ()
    """The paths that someone else changed after the commit. Their edits were kept."""
    saved_in: str | None = None
    """The workspace's folder that holds the agent's versions of those paths."""


@dataclass(frozen=True)
class Journal:
    workspace: Path
    job_id: str
    attempt: int

    @property
    def suffix(self) -> str:
        return f"{quote(self.job_id, safe='')}-{self.attempt}"

    @property
    def name(self) -> str:
        return paths.JOURNAL_PREFIX + self.suffix

    def apply(self, stop: Event | None = None) -> Applied:
        """Call this only after the commit. Any worker may, any number of times, and each gets the same answer.

        `stop` only ends the wait for another worker's apply. After a retryable error, call it again.
        """
        with translate_os_errors(f"apply {str(self.workspace / self.name)!r}"), self._locked(stop) as opened:
            if opened is None:
                raise self._broken("it does not exist")
            workspace, folder = opened
            steps = self._read_steps(folder)
            with files.folder_if_present(folder, "staged") as staged:
                if staged is None:
                    raise self._broken("its staged files are missing")
                journal = OpenJournal(workspace, folder, staged, renames.can_exchange(folder, *PROBES))
                failed = _read_result(folder)
                if failed is None:
                    with suppress(FileExistsError):
                        files.create_file(folder, BEGUN)
                    failed = run_steps(journal, steps)
                    write_result(journal, failed)
                unapplied = [step for step in steps if step.number in failed]
                if not unapplied:
                    return Applied()
                saved_in = paths.UNAPPLIED_PREFIX + self.suffix
                save_aside(journal, unapplied, saved_in)
                return Applied(tuple(sorted({step.path for step in unapplied})), saved_in)

    def has_begun(self) -> bool:
        """Whether a worker began to apply it, which it does only after the commit."""
        with translate_os_errors(f"read {str(self.workspace / self.name)!r}"), self._locked(None) as opened:
            return bool(opened and files.status_of(opened[1], BEGUN))

    def finish_or_discard(self, stop: Event | None = None) -> None:
        """Clears up the journal of an attempt that has ended, leaving all of its changes applied or none."""
        with translate_os_errors(f"read {str(self.workspace / self.name)!r}"), self._locked(stop) as opened:
            has_begun = opened and files.status_of(opened[1], BEGUN)
            if opened and not has_begun:
                remove_journal_file(opened[1])  # under the lock, so that a worker that wakes up cannot begin
        if has_begun:
            try:
                self.apply(stop)
            except WorkspaceError as error:
                if (
                    error.code != "journal_broken"
                ):  # a half-deleted journal is broken, and needs only deleting
                    raise
        self.delete(stop)

    def delete(self, stop: Event | None = None) -> None:
        """Call this only when the engine has refused the commit, or has recorded the attempt's end."""
        with translate_os_errors(f"delete {str(self.workspace / self.name)!r}"), self._locked(stop) as opened:
            if opened:
                remove_journal_file(opened[1])
                files.remove_others(opened[1], {".gitignore", locks.LOCK_FILE})
                # NFS keeps a deleted file under another name while it is open, so the folder goes after the lock.
                files.remove(opened[1], locks.LOCK_FILE)
        if opened:
            with translate_os_errors(f"delete {str(self.workspace / self.name)!r}"):
                remove_journal_folder(self)

    @contextmanager
    def _locked(self, stop: Event | None) -> Iterator[tuple[int, int] | None]:
        """The workspace and the journal's folder, or None if there is no such journal."""
        try:
            workspace = os.open(self.workspace, files.FOLDER_FLAGS)
        except FileNotFoundError:
            workspace = None
        if workspace is None:
            yield None
            return
        with files.closing(workspace), files.folder_if_present(workspace, self.name) as folder:
            lock = None if folder is None else _wait_for_lock(folder, stop)
            if folder is None or lock is None:
                yield None
                return
            with files.closing(lock):
                yield workspace, folder

    def _read_steps(self, folder: int) -> list[Step]:
        try:
            with open(files.open_regular(folder, "journal"), "rb") as file:
                steps = msgspec.json.decode(file.read(), type=list[Step])
        except (FileNotFoundError, msgspec.DecodeError) as error:
            raise self._broken(f"its steps cannot be read ({error})") from error
        for step in steps:
            if "\0" in step.path or {"", ".", ".."} & set(step.path.split("/")):
                raise self._broken(f"{step.path!r} is not a path in the workspace")
        return steps

    def _broken(self, why: str) -> WorkspaceError:
        return WorkspaceError("journal_broken", f"cannot apply {str(self.workspace / self.name)!r}: {why}")


def find_journal(workspace: Path, job_id: str, attempt: int) -> Journal | None:
    journal = Journal(workspace, job_id, attempt)
    with translate_os_errors(f"look for a journal in {str(workspace)!r}"):
        return journal if (workspace / journal.name).is_dir() else None


def list_journals(workspace: Path) -> list[Journal]:
    """Every journal in the workspace, including any that a crash left half prepared or half deleted."""
    journals = []
    with translate_os_errors(f"look for journals in {str(workspace)!r}"), suppress(FileNotFoundError):
        for name in sorted(os.listdir(workspace)):
            job_id, _, attempt = name.removeprefix(paths.JOURNAL_PREFIX).rpartition("-")
            if name.startswith(paths.JOURNAL_PREFIX) and attempt.isdecimal():
                journals.append(Journal(workspace, unquote(job_id), int(attempt)))
    return journals


def write_result(journal: OpenJournal, failed: set[int]) -> None:
    """Success is an empty file, which even a full disk has room for, and is not synced.

    Without a result the steps are run again, which is harmless until files have been saved aside.
    """
    if not failed:
        files.create_file(journal.folder, "result")
        return
    files.remove(journal.folder, "result.next")
    files.create_file(journal.folder, "result.next", msgspec.json.encode(failed), sync=True)
    os.rename("result.next", "result", src_dir_fd=journal.folder, dst_dir_fd=journal.folder)
    os.fsync(journal.folder)


def _read_result(folder: int) -> set[int] | None:
    result = files.read_small_file(folder, "result", 2**30)
    try:
        return None if result is None else msgspec.json.decode(result or b"[]", type=set[int])
    except msgspec.DecodeError:
        return None


def save_aside(journal: OpenJournal, steps: list[Step], saved_in: str) -> None:
    """Moves what the steps still hold to `saved_in`: the agent's versions to `files`, and others' to `edits`."""
    owner = os.fstat(journal.workspace)
    with files.closing(_make_folders(journal.workspace, saved_in, owner)) as aside:
        with suppress(FileExistsError):
            files.create_file(aside, ".gitignore", b"*\n", 0o644)
        for step in steps:
            for area, name in (("files", step.staged_name), ("edits", step.removed_name)):
                version = read_version(journal.staged, name, step.path)
                if version is None or is_folder(version) or (area == "edits" and version == step.old):
                    continue
                folder = paths.parent(f"{area}/{step.path}")
                with files.closing(_make_folders(aside, folder, owner)) as fd:
                    os.rename(name, step.name, src_dir_fd=journal.staged, dst_dir_fd=fd)
                    os.fsync(fd)


def _make_folders(root: int, path: str, owner: os.stat_result) -> int:
    """Opens the folder at `path`, after making what is missing. The files' own folders may have been private."""
    fd = os.dup(root)
    for name in path.split("/"):
        with files.closing(fd) as above:
            with suppress(FileExistsError):
                os.mkdir(name, 0o755 if paths.is_reserved(name) else 0o750, dir_fd=above)
            fd = os.open(name, files.FOLDER_FLAGS, dir_fd=above)
            with suppress(OSError):
                os.fchown(fd, owner.st_uid if os.geteuid() == 0 else -1, owner.st_gid)
    return fd


def remove_journal_file(folder: int) -> None:
    """Call this before deleting the rest, so that a half-deleted journal can never be applied."""
    files.remove(folder, "journal")


def remove_journal_folder(journal: Journal) -> None:
    # Another worker may be deleting the same journal, and then finishes the job.
    with suppress(FileNotFoundError), files.closing(os.open(journal.workspace, files.FOLDER_FLAGS)) as root:
        try:
            files.remove(root, journal.name)
        except OSError as error:
            if error.errno != errno.ENOTEMPTY:
                raise


def _wait_for_lock(folder: int, stop: Event | None) -> int | None:
    """None if the folder is deleted meanwhile."""
    with suppress(FileNotFoundError):
        while (lock := locks.try_lock(folder)) is None:
            raise_if_set(stop)
            time.sleep(locks.POLL_SECONDS)
        return lock
    return None
