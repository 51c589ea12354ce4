"""The steps of a journal, and how each is run in the workspace.

Each step can be run again, since the files themselves show how far it got. No step destroys a file: what it
takes out of the workspace is checked afterwards, and put back if someone had edited it.
"""

import errno
import os
import stat
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from memind_orchestrator.worker.workspace import files, paths, renames
from memind_orchestrator.worker.workspace.errors import (
    DENIED,
)
from memind_orchestrator.worker.workspace.versions import Version, is_folder, read_version
from memind_schemas.base import Record

# Trying again will not help with these, so the path is reported as not applied.
PERMANENT = DENIED | files.ABSENT | {errno.EBUSY, errno.EEXIST, errno.EISDIR, errno.ENOTEMPTY, errno.EXDEV}

Action = Literal["unlock", "add", "replace", "remove", "remove_folder", "change_mode"]


class Step(Record):
    number: int
    action: Action
    path: str
    old: Version | None
    """What the workspace held when the journal was prepared."""
    new: Version | None

    @property
    def name(self) -> str:
        return paths.split(self.path)[1]

    @property
    def staged_name(self) -> str:
        return str(self.number)

    @property
    def removed_name(self) -> str:
        return f"{self.number}.old"


@dataclass(frozen=True)
class OpenJournal:
    """Descriptors of the workspace, the journal's folder, and the staged files' folder."""

    workspace: int
    folder: int
    staged: int
    is_local: bool
    """Whether the file system can exchange two files, and tell if a file is open for writing."""


def run_steps(journal: OpenJournal, steps: list[Step]) -> set[int]:
    """Returns the numbers of the steps that could not be applied."""
    failed = {step.number for step in steps if not _in_folder(_run_step, journal, step)}
    sync_folders(journal, steps)
    # Someone may have been opening a file at the moment it was replaced, and have written to it since.
    taken = [step for step in steps if step.action in ("replace", "remove") and step.number not in failed]
    return failed | {step.number for step in taken if not _in_folder(_put_back_if_edited, journal, step)}


def _in_folder(
    operation: Callable[[OpenJournal, int | None, Step], bool], journal: OpenJournal, step: Step
) -> bool:
    """Calls `operation` with the step's parent folder, which is None if it is missing or has become a link."""
    try:
        with files.folder_if_present(journal.workspace, paths.parent(step.path)) as parent:
            return operation(journal, parent, step)
    except OSError as error:
        if error.errno not in PERMANENT:
            raise
        return False


def _run_step(journal: OpenJournal, parent: int | None, step: Step) -> bool:
    match step.action:
        case "add":
            return add_path(journal, parent, step)
        case "replace":
            return replace_file(journal, parent, step)
        case "remove":
            return remove_file(journal, parent, step)
        case "remove_folder":
            return remove_folder(parent, step)
        case "change_mode":
            return change_mode(parent, step)
        case "unlock":  # Makes a read-only folder writable. If that fails, so do the steps in the folder.
            change_mode(parent, step)
            return True


def add_path(journal: OpenJournal, parent: int | None, step: Step) -> bool:
    staged = read_version(journal.staged, step.staged_name, step.path)
    if staged is None:  # It was moved into place earlier, and may have been edited there since.
        return read_version(parent, step.name, step.path) not in (None, step.old)
    if parent is None or staged != step.new:
        return False
    try:
        renames.rename_no_replace(journal.staged, step.staged_name, parent, step.name)
    except FileExistsError:
        current = read_version(parent, step.name, step.path)
        return current == step.new or (is_folder(current) and is_folder(step.new))
    return True


def replace_file(journal: OpenJournal, parent: int | None, step: Step) -> bool:
    staged = read_version(journal.staged, step.staged_name, step.path)
    if staged is None:
        return _put_back_if_edited(journal, parent, step) and add_path(journal, parent, step)
    if staged != step.new:  # The exchange was made earlier.
        return _put_back_if_edited(journal, parent, step)
    if not journal.is_local or files.status_of(journal.staged, step.removed_name):
        # Without an exchange, the path is missing for a moment.
        return remove_file(journal, parent, step) and add_path(journal, parent, step)
    current = read_version(parent, step.name, step.path)
    if parent is None or current != step.old:
        return current == step.new
    renames.exchange(journal.staged, step.staged_name, parent, step.name)
    return _put_back_if_edited(journal, parent, step)


def remove_file(journal: OpenJournal, parent: int | None, step: Step) -> bool:
    if not files.status_of(journal.staged, step.removed_name):
        current = read_version(parent, step.name, step.path)
        if parent is None or current != step.old:
            return current == step.new or is_folder(current)
        try:
            os.rename(step.name, step.removed_name, src_dir_fd=parent, dst_dir_fd=journal.staged)
        except FileNotFoundError:
            return step.new is None
    return _put_back_if_edited(journal, parent, step)


def _put_back_if_edited(journal: OpenJournal, parent: int | None, step: Step) -> bool:
    """Checks the file that the step took out of the workspace. Returns False if someone had edited it."""
    was_removed = files.status_of(journal.staged, step.removed_name) is not None
    name = step.removed_name if was_removed else step.staged_name
    is_open = journal.is_local and renames.stays_open_for_writing(journal.staged, name)
    taken = read_version(journal.staged, name, step.path)
    if not is_open and taken in (None, step.old, step.new):
        return True
    if parent is not None:
        # If the path has been edited yet again, that edit stays, and the earlier one is saved aside.
        if was_removed:
            with suppress(FileExistsError):
                renames.rename_no_replace(journal.staged, name, parent, step.name)
        elif journal.is_local and read_version(parent, step.name, step.path) == step.new:
            renames.exchange(journal.staged, name, parent, step.name)
    return False


def remove_folder(parent: int | None, step: Step) -> bool:
    """A folder in which someone else has put something stays."""
    try:
        if parent is not None:
            os.rmdir(step.name, dir_fd=parent)
    except OSError as error:
        if error.errno not in {errno.ENOTEMPTY, errno.EEXIST, *files.ABSENT}:
            raise
    return True


def change_mode(parent: int | None, step: Step) -> bool:
    assert step.old and step.new
    if parent is None:
        return True
    with files.folder_if_present(parent, step.name) as fd:
        if fd is None:
            return True
        mode = stat.S_IMODE(os.fstat(fd).st_mode)
        if mode & files.PERMISSIONS != step.old.mode:
            return mode & files.PERMISSIONS == step.new.mode
        os.fchmod(fd, mode & ~files.PERMISSIONS | step.new.mode)
    return True


def sync_folders(journal: OpenJournal, steps: list[Step]) -> None:
    changed_modes = {step.path for step in steps if step.action == "change_mode"}
    for path in changed_modes | {paths.parent(step.path) for step in steps}:
        with suppress(PermissionError), files.folder_if_present(journal.workspace, path) as fd:
            if fd is not None:
                os.fsync(fd)
