"""Checks that a change set can be applied to the workspace as it is now: no conflict, and no missing permission."""

import os
import stat
from dataclasses import dataclass
from threading import Event

from memind_domain.wording import first_few
from memind_orchestrator.worker.workspace import files, paths, renames
from memind_orchestrator.worker.workspace.change_set import Change
from memind_orchestrator.worker.workspace.errors import (
    WorkspaceError,
    raise_if_set,
    translate_os_errors,
)
from memind_orchestrator.worker.workspace.journal_steps import OpenJournal
from memind_orchestrator.worker.workspace.statx import extended_status
from memind_orchestrator.worker.workspace.versions import Version, is_folder, read_version, same_content

_MAX_NAMED_PATHS = 10

SQLITE_HEADER = b"SQLite format 3\0"

SQLITE_SIDE_FILES = ("-wal", "-journal")


@dataclass(slots=True)
class RebasedChange:
    """A change, restated against what the workspace holds now."""

    change: Change
    current: Version | None
    wanted: Version | None
    seen: Version | None = None
    """What reading the path gave. It differs from `current` only where a rename changes just the case."""


def check_conflicts(journal: OpenJournal, changes: list[Change], stop: Event | None) -> list[RebasedChange]:
    """Returns what is left to do. Raises if someone else has changed a path that the agent changed."""
    updates: dict[str, RebasedChange] = {}
    conflicts = []
    new_folders = {change.path for change in changes if is_folder(change.new) and not is_folder(change.old)}
    deleted = {change.path.casefold(): change.path for change in changes if change.new is None}
    for change in reversed(changes):  # A folder's contents come before the folder.
        raise_if_set(stop)
        folder, name = paths.split(change.path)
        with (
            translate_os_errors(f"read {change.path!r} in the workspace", if_denied="unreadable_file"),
            files.folder_if_present(journal.workspace, folder) as parent,
        ):
            current = seen = read_version(parent, name, change.path, stop)
            # Where case is ignored, a file renamed from "a" to "A" seems to be there already.
            renamed_from = None if change.old else deleted.get(change.path.casefold())
            if current and renamed_from and _are_one_file(journal.workspace, change.path, renamed_from):
                current = None
            if update := _merge(change, current):
                update.seen = seen
            if update is None or (parent is None and change.new and folder not in new_folders):
                conflicts.append(change.path)
            elif update.current == update.wanted:
                continue
            elif parent is None:
                updates[change.path] = update
            elif is_folder(update.current) and not is_folder(update.wanted):
                if _will_be_empty(parent, change.path, updates):
                    updates[change.path] = update
                elif update.wanted:
                    conflicts.append(change.path)
            else:
                _refuse_open_database(parent, change.path)
                if _is_in_use(journal, parent, change.path):
                    conflicts.append(change.path)
                updates[change.path] = update
    if conflicts:
        raise _conflict(conflicts[::-1])
    return list(reversed(updates.values()))


def recheck_conflicts(journal: OpenJournal, updates: list[RebasedChange], stop: Event | None) -> None:
    """Checks again after staging. A conflict now only costs a retry; after the commit it fails the apply."""
    conflicts = []
    for update in updates:
        raise_if_set(stop)
        path = update.change.path
        with files.folder_if_present(journal.workspace, paths.parent(path)) as parent:
            now = read_version(parent, paths.split(path)[1], path, stop)
        if now != update.seen and not (is_folder(now) and is_folder(update.wanted)):
            conflicts.append(path)
    if conflicts:
        raise _conflict(conflicts)


def _conflict(conflicts: list[str]) -> WorkspaceError:
    named = first_few(conflicts, _MAX_NAMED_PATHS, repr)  # quoted, so that no name can disturb a terminal
    message = f"nothing was applied, as someone else changed or is writing {named}"
    return WorkspaceError("workspace_conflict", message)


def _merge(change: Change, current: Version | None) -> RebasedChange | None:
    """None if the agent's change conflicts with what the workspace holds now."""
    old, new = change.old, change.new
    if not same_content(current, old) and not same_content(current, new):
        return None
    if current is None or new is None or current.kind != new.kind:
        return RebasedChange(change, current, new)
    if old is None or old.kind != new.kind:  # Someone else has made the same thing.
        return RebasedChange(change, current, current if is_folder(new) else new)
    # A file keeps the mode that it has now, unless the agent changed that.
    if new.mode == old.mode:
        return RebasedChange(change, current, Version(new.kind, current.mode, new.digest))
    return RebasedChange(change, current, new) if current.mode in (old.mode, new.mode) else None


def _are_one_file(root: int, path: str, other: str) -> bool:
    one, two = files.status_of(root, path), files.status_of(root, other)
    return one is not None and two is not None and os.path.samestat(one, two)


def _will_be_empty(parent: int, path: str, updates: dict[str, RebasedChange]) -> bool:
    with files.closing(files.open_folder(parent, paths.split(path)[1])) as fd:
        return all(paths.join(path, name) in updates for name in os.listdir(fd))


def _is_in_use(journal: OpenJournal, parent: int, path: str) -> bool:
    name = paths.split(path)[1]
    if paths.is_git(path) and os.access(f"{name}.lock", os.F_OK, dir_fd=parent):
        return True
    return journal.is_local and renames.stays_open_for_writing(parent, name)


def _refuse_open_database(parent: int, path: str) -> None:
    database = paths.split(path)[1]
    for suffix in SQLITE_SIDE_FILES:
        database = database.removesuffix(suffix)
    for side_file in (database + suffix for suffix in SQLITE_SIDE_FILES):
        if os.access(side_file, os.F_OK, dir_fd=parent) and _is_sqlite(parent, database):
            raise WorkspaceError(
                "database_open",
                f"the agent changed {path!r}, but {side_file!r} shows that this SQLite database may be open; "
                "close it, or add it to `exclude`",
            )


def _is_sqlite(parent: int, name: str) -> bool:
    status = files.status_of(parent, name)
    if status is None or not stat.S_ISREG(status.st_mode):
        return False
    with files.closing(files.open_regular(parent, name)) as fd:
        # A new database stays empty until its first transaction ends.
        return os.read(fd, len(SQLITE_HEADER)) in (SQLITE_HEADER, b"")


def check_permissions(
    journal: OpenJournal, updates: list[RebasedChange], stop: Event | None
) -> dict[str, int]:
    """Raises if a rename would fail. Returns the modes of the read-only folders that must be unlocked first."""
    user = os.geteuid()
    home = extended_status(journal.staged).mount_id
    device = os.fstat(journal.staged).st_dev
    locked = {}
    for update in updates:
        raise_if_set(stop)
        path = update.change.path
        folder, name = paths.split(path)
        with files.folder_if_present(journal.workspace, folder) as parent:
            if parent is None:
                continue
            above, status = os.fstat(parent), files.status_of(parent, name)
            extended = [extended_status(parent), *([extended_status(parent, name)] if status else [])]
            if above.st_dev != device or any(each.mount_id != home for each in extended):
                raise unwritable(path, "it is on another mount than the workspace's own folder")
            if any(each.immutable for each in extended):
                raise unwritable(path, "it or its folder is immutable")
            is_foreign = status is not None and user not in (0, status.st_uid)
            if is_folder(update.current) and is_folder(update.wanted):
                if is_foreign:
                    raise unwritable(path, "only its owner may change its mode")
                continue
            if is_foreign and above.st_mode & stat.S_ISVTX and above.st_uid != user:
                raise unwritable(path, "another user owns it, and its folder is sticky")
            if not os.access(".", os.W_OK | os.X_OK, dir_fd=parent, effective_ids=True):
                if above.st_uid != user:
                    raise unwritable(path, "the worker's user may not write its folder")
                locked[folder] = above.st_mode & files.PERMISSIONS
    return locked


def unwritable(path: str, why: str) -> WorkspaceError:
    return WorkspaceError("workspace_unwritable", f"cannot change {path!r} in the workspace: {why}")
