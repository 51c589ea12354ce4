"""Prepares a change set's journal. All that can fail happens here, before the commit."""

import os
import stat
from contextlib import suppress
from threading import Event

import msgspec

from memind_orchestrator.worker.workspace import files, locks, paths, renames
from memind_orchestrator.worker.workspace.change_set import Change, ChangeSet
from memind_orchestrator.worker.workspace.errors import (
    raise_if_set,
    translate_os_errors,
)
from memind_orchestrator.worker.workspace.journal import PROBES, Journal
from memind_orchestrator.worker.workspace.journal_steps import Action, OpenJournal, Step
from memind_orchestrator.worker.workspace.preflight import (
    RebasedChange,
    check_conflicts,
    check_permissions,
    recheck_conflicts,
    unwritable,
)
from memind_orchestrator.worker.workspace.statx import LIBC
from memind_orchestrator.worker.workspace.versions import Version, is_folder

# Above this many files, one sync of the whole file system is quicker than one for each.
MAX_SINGLE_SYNCS = 200
DEFAULT_ACL = "system.posix_acl_default"
ACCESS_ACL = "system.posix_acl_access"

Draft = tuple[Action, str, Version | None, Version | None]
"""A step that has no number yet."""


def prepare(change_set: ChangeSet, job_id: str, attempt: int, stop: Event | None = None) -> Journal:
    """Checks that the change set can be applied, and stores it durably in the workspace's journal folder.

    If this raises, the workspace is as it was.
    """
    journal = Journal(change_set.workspace, job_id, attempt)
    action = f"stage the changes in {str(journal.workspace)!r}"
    with (
        translate_os_errors(action, if_denied="workspace_unwritable"),
        files.closing(os.open(journal.workspace, files.FOLDER_FLAGS)) as root,
    ):
        # Others may read the folder, or their git could not see the .gitignore.
        os.mkdir(journal.name, 0o755, dir_fd=root)
        try:
            with files.closing(files.open_folder(root, journal.name)) as folder:
                os.fchmod(folder, os.fstat(folder).st_mode | 0o055)
                files.create_file(folder, ".gitignore", b"*\n", 0o644)
                for name in (locks.LOCK_FILE, *PROBES):
                    files.create_file(folder, name)
                os.mkdir("staged", 0o700, dir_fd=folder)
                with files.closing(files.open_folder(folder, "staged")) as staged:
                    opened = OpenJournal(root, folder, staged, renames.can_exchange(folder, *PROBES))
                    _fill(opened, change_set, stop)
        except BaseException:
            files.remove(root, journal.name)
            raise
    return journal


def _fill(journal: OpenJournal, change_set: ChangeSet, stop: Event | None) -> None:
    updates = check_conflicts(journal, change_set.changes, stop)
    steps = _order_steps(updates, check_permissions(journal, updates, stop))
    changes = {update.change.path: update.change for update in updates}
    to_stage = [step for step in steps if step.action in ("add", "replace")]
    for step in to_stage:
        with translate_os_errors(f"stage {step.path!r} in the workspace", if_denied="workspace_unwritable"):
            stage_file(journal, step, change_set, changes[step.path], stop)
    sync_staged(journal, to_stage, stop)
    write_journal(journal, steps)
    recheck_conflicts(journal, updates, stop)


def _order_steps(updates: list[RebasedChange], locked: dict[str, int]) -> list[Step]:
    removals: list[Draft] = []
    additions: list[Draft] = []
    # A folder stays writable until its contents are in place. Each has its mode meanwhile, and its final mode.
    modes = {path: (mode | stat.S_IRWXU, mode) for path, mode in locked.items()}
    for update in updates:
        path, current, wanted = update.change.path, update.current, update.wanted
        if current and wanted and is_folder(current) and is_folder(wanted):
            modes[path] = (modes[path][0] if path in modes else current.mode, wanted.mode)
        elif current and wanted and not is_folder(current) and not is_folder(wanted):
            additions.append(("replace", path, current, wanted))
        else:
            if current:
                removals.append(("remove_folder" if is_folder(current) else "remove", path, current, None))
            if wanted and is_folder(wanted):
                modes[path] = (wanted.mode | stat.S_IRWXU, wanted.mode)
                wanted = Version("folder", modes[path][0])
            if wanted:
                additions.append(("add", path, None, wanted))
    drafts: list[Draft] = [
        ("unlock", path, Version("folder", mode), Version("folder", mode | stat.S_IRWXU))
        for path, mode in locked.items()
    ]
    reused = {draft[1].casefold() for draft in removals} & {draft[1].casefold() for draft in additions}
    drafts += sorted([*reversed(removals), *additions], key=lambda draft: _phase(draft, reused))
    drafts += [
        ("change_mode", path, Version("folder", meanwhile), Version("folder", final))
        for path, (meanwhile, final) in sorted(modes.items(), reverse=True)
        if meanwhile != final
    ]
    return [Step(number, *draft) for number, draft in enumerate(drafts)]


def _phase(draft: Draft, reused: set[str]) -> int:
    """Orders the steps so that a repository is whole at every moment: no ref ever names a missing object.

    `reused` holds the paths, case-folded, that one step removes and another adds.
    """
    action, path, _, new = draft
    if new is None and not reused.isdisjoint([path.casefold(), *paths.ancestors(path.casefold())]):
        return 0
    if is_folder(new):
        return 1
    if action == "remove_folder":
        return 7
    if paths.is_git_object(path):
        return 2 if new else 6
    if not paths.is_git(path):
        return 3
    return 4 if new else 5


def stage_file(
    journal: OpenJournal, step: Step, change_set: ChangeSet, change: Change, stop: Event | None
) -> None:
    """Makes the file, link or empty folder that the step will move into place."""
    assert step.new
    raise_if_set(stop)
    name, staged = step.staged_name, journal.staged
    if step.new.kind == "link":
        os.symlink(change_set.new_text(change) or b"", name, dir_fd=staged)
        _inherit(journal, step, None)
        return
    if step.new.kind == "folder":
        os.mkdir(name, 0o700, dir_fd=staged)
        fd = files.open_folder(staged, name)
    else:
        fd = os.open(name, files.CREATE_FLAGS, 0o600, dir_fd=staged)
    with files.closing(fd):
        if change.captured:
            for number, chunk in enumerate(change_set.captured.chunks(change.captured)):
                raise_if_set(stop)
                files.write_all(fd, chunk, number * files.CHUNK_BYTES)
        os.fchmod(fd, step.new.mode | _inherit(journal, step, fd))


def _inherit(journal: OpenJournal, step: Step, fd: int | None) -> int:
    """Gives a staged file the owner and attributes of the file that it replaces, or else those of its folder.

    Returns the setgid bit if the staged folder is to have it.
    """
    for folder in [*paths.ancestors(step.path), ""]:
        with files.folder_if_present(journal.workspace, folder) as parent:
            if parent is None:
                continue
            replaced = files.status_of(parent, step.name) if step.action == "replace" else None
            above = os.fstat(parent)
            _set_owner(journal, step, replaced, above)
            if fd is not None and hasattr(os, "setxattr"):
                with suppress(OSError):  # The file system may have no extended attributes.
                    _copy_attributes(parent, step, fd)
            return above.st_mode & stat.S_ISGID if is_folder(step.new) else 0
    return 0


def _set_owner(
    journal: OpenJournal, step: Step, replaced: os.stat_result | None, above: os.stat_result
) -> None:
    def chown(user: int, group: int) -> bool:
        try:
            os.chown(step.staged_name, user, group, dir_fd=journal.staged, follow_symlinks=False)
        except OSError:
            return False
        return True

    made = os.lstat(step.staged_name, dir_fd=journal.staged)
    if replaced is None:
        if os.geteuid() == 0:
            chown(above.st_uid, above.st_gid)
        else:
            chown(-1, above.st_gid if above.st_mode & stat.S_ISGID else os.getegid())
    elif (made.st_uid, made.st_gid) != (replaced.st_uid, replaced.st_gid):
        # Only root can give a file away. In a workspace shared through a group, keeping the group is enough.
        is_shared = replaced.st_mode & stat.S_IWGRP or made.st_uid == replaced.st_uid
        if not chown(replaced.st_uid, replaced.st_gid) and not (is_shared and chown(-1, replaced.st_gid)):
            raise unwritable(
                step.path, "its owner would be lost; run the worker as its owner, or share it through a group"
            )


def _copy_attributes(parent: int, step: Step, fd: int) -> None:
    if step.old and step.old.kind == "file":
        with files.closing(files.open_regular(parent, step.name)) as replaced:
            # A write clears a file's capabilities, and so must a replacement.
            for attribute in set(os.listxattr(replaced)) - {"security.capability"}:
                with suppress(OSError):
                    os.setxattr(fd, attribute, os.getxattr(replaced, attribute))
    else:
        acl = os.getxattr(parent, DEFAULT_ACL)
        for attribute in (ACCESS_ACL, DEFAULT_ACL) if is_folder(step.new) else (ACCESS_ACL,):
            os.setxattr(fd, attribute, acl)


def sync_staged(journal: OpenJournal, steps: list[Step], stop: Event | None) -> None:
    if len(steps) > MAX_SINGLE_SYNCS and hasattr(LIBC, "syncfs") and LIBC.syncfs(journal.staged) == 0:
        return
    for step in steps:
        raise_if_set(stop)
        if step.new and step.new.kind == "file":
            with files.closing(files.open_regular(journal.staged, step.staged_name)) as fd:
                os.fsync(fd)
    os.fsync(journal.staged)


def write_journal(journal: OpenJournal, steps: list[Step]) -> None:
    files.create_file(journal.folder, "journal", msgspec.json.encode(steps), sync=True)
    os.fsync(journal.folder)
    os.fsync(journal.workspace)
