"""Compares a working copy with its index after the agent has stopped, and builds the change set."""

import os
import stat
from contextlib import suppress
from threading import Event

from memind_orchestrator.worker.workspace import files, line_endings, paths, repositories
from memind_orchestrator.worker.workspace.blobs import BlobFile, Span
from memind_orchestrator.worker.workspace.change_set import Change, ChangeSet
from memind_orchestrator.worker.workspace.errors import (
    WorkspaceError,
    from_os_error,
    raise_if_set,
    translate_os_errors,
)
from memind_orchestrator.worker.workspace.index import Folder, IndexEntry, stamp, subtree
from memind_orchestrator.worker.workspace.mirror import Mirror
from memind_orchestrator.worker.workspace.patterns import IgnoreRules, Matcher
from memind_orchestrator.worker.workspace.policy import Policy, Reason, WithholdingRules
from memind_orchestrator.worker.workspace.versions import (
    Version,
    digest_file,
    digest_of,
    is_folder,
    link_version,
    read_version,
)

MAX_PATH_BYTES = 2048


def capture(
    mirror: Mirror, policy: Policy, captured: BlobFile, stop: Event | None
) -> tuple[ChangeSet, list[str]]:
    """Returns the change set, and the indexed folders that differ in any way, from the top down."""
    with (
        translate_os_errors(f"read the working copy {str(mirror.path)!r}", if_denied="unreadable_file"),
        files.open_tree(mirror.home, mirror.tree) as copy,
        files.closing(os.open(mirror.source, files.FOLDER_FLAGS)) as source,
    ):
        comparison = ChangeScanner(mirror, policy, IgnoreRules(mirror.source, source), captured, stop)
        return comparison.run(copy), comparison.differing


class ChangeScanner:
    """One walk over a working copy. It trusts nothing in the copy, and follows no link."""

    def __init__(
        self,
        mirror: Mirror,
        policy: Policy,
        ignore_rules: IgnoreRules,
        captured: BlobFile,
        stop: Event | None,
    ) -> None:
        self.differing: list[str] = []
        self._mirror = mirror
        self._policy = policy
        self._ignore_rules = ignore_rules
        self._stop = stop
        self._withholding = WithholdingRules(mirror, policy)
        self._protected = Matcher.of(policy.protected)
        self._result = ChangeSet(mirror.source, mirror.originals, captured)
        self._pending = [""]
        self._self_ignoring: set[str] = set()
        """New folders whose own .gitignore ignores everything, as tools' caches do, and those beneath them."""
        self._kept_folders: dict[str, str] = {}
        """Folders that cannot be deleted, each with a withheld path that it holds."""

    def run(self, copy: files.FolderOpener) -> ChangeSet:
        while self._pending:
            raise_if_set(self._stop)
            path = self._pending.pop()
            if self._mirror.is_read_only(path):
                continue
            try:
                with files.closing(copy.open(path)) as fd:
                    self._compare_folder(path, fd)
            except OSError as error:
                reason = self._withholding.reason(path, True) if isinstance(error, PermissionError) else None
                if reason is None:
                    raise _unreadable(error, path) from error
                self._withhold(Change(path, Version("folder"), None), reason)
                self.differing += [inner for inner, _ in subtree(self._mirror.index, path)]
        self._keep_folders_of_withheld_paths()
        self._result.changes.sort(key=lambda change: change.path)
        return self._result

    def _compare_folder(self, path: str, fd: int) -> None:
        folder = self._mirror.index.get(path)
        if folder and folder.matches(folder.copy, fd):
            self._pending += [paths.join(path, name) for name in folder.subfolders()]
            return
        if folder:
            self.differing.append(path)
            mode = os.fstat(fd).st_mode & files.PERMISSIONS
            if path and mode != folder.mode:
                self._admit(Change(path, Version("folder", folder.mode), Version("folder", mode)))
        folder = folder or Folder()
        entries, old_subfolders = folder.entries(), set(folder.subfolders())
        names, subfolders = map(set, files.list_folder(fd))
        for name in old_subfolders & subfolders:
            self._pending.append(paths.join(path, name))
        for name in names | entries.keys() | (subfolders ^ old_subfolders):
            entry, status = entries.get(name), files.status_of(fd, name)
            if entry and status and entry.copy_stamp == stamp(status):
                continue
            raise_if_set(self._stop)
            change = (
                _as_deleted(paths.join(path, name), entry)
                if entry
                else Change(paths.join(path, name), None, None)
            )
            if name in old_subfolders:
                change.old = self._delete_contents(change.path)
            try:
                self._compare_entry(change, fd, name, status, _completes_repository(name, names, subfolders))
            except OSError as error:
                raise _unreadable(error, change.path) from error

    def _delete_contents(self, path: str) -> Version:
        """Records the deletion of all that the folder held. Returns the folder's own old version."""
        for inner, folder in subtree(self._mirror.index, path):
            raise_if_set(self._stop)
            if inner != path:
                self._admit(Change(inner, Version("folder", folder.mode), None))
            for name, entry in folder.entries().items():
                self._admit(_as_deleted(paths.join(inner, name), entry))
        return Version("folder", self._mirror.index[path].mode)

    def _compare_entry(
        self, change: Change, fd: int, name: str, status: os.stat_result | None, completes_repository: bool
    ) -> None:
        """`change` has the old side, and gets its new side here."""
        if status and stat.S_ISDIR(status.st_mode):
            change.new = Version("folder", status.st_mode & files.PERMISSIONS)
            if paths.parent(change.path) in self._self_ignoring or _ignores_itself(fd, name):
                self._self_ignoring.add(change.path)
            if self._admit(change, fd):
                self._pending.append(change.path)
        elif status and (stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)):
            reason = self._withholding.reason(change.path, False)
            if completes_repository and not self._policy.writable_git and change.old is None:
                reason = "git"
            if reason and change.old is None:
                change.new = Version("file")  # Skip reading its content.
            elif reason:
                change.new = Version("file")
                with suppress(PermissionError):
                    change.new = read_version(fd, name, change.path, self._stop)
            else:
                self._capture(change, fd, name, status)
                return
            if change.new != change.old:
                self._admit(change, fd, reason)
        else:
            if change.old:
                self._admit(change)
            if status:
                self._withhold(Change(change.path, None, None), "special_file")

    def _capture(self, change: Change, fd: int, name: str, status: os.stat_result) -> None:
        captured = self._result.captured
        start = captured.size
        if stat.S_ISLNK(status.st_mode):
            target = self._mirror.links.for_workspace(os.readlink(name, dir_fd=fd))
            change.new, change.captured = link_version(target), captured.append(os.fsencode(target))
        elif status.st_size > self._policy.max_bytes - start:
            change.new = read_version(fd, name, change.path, self._stop) if change.old else None
            if change.new is None or change.new != change.old:
                raise _too_large(f"{self._policy.max_bytes:,} bytes", change.path)
        else:
            with files.closing(files.open_regular(fd, name)) as file:
                digest = digest_file(file, change.path, status.st_size, self._stop, captured.append)
            change.new = Version("file", status.st_mode & files.PERMISSIONS, digest)
            change.captured = Span(start, captured.size - start)
            if self._policy.restore_line_endings:
                self._restore_line_endings(change, fd, name, status)
        if change.new == change.old or not self._admit(change, fd):
            captured.truncate(start)
        elif stat.S_ISLNK(status.st_mode) and self._mirror.links.leaves_workspace(change.path):
            raise WorkspaceError(
                "link_leaves_workspace",
                f"the agent made {change.path!r} a link to {target!r}, which leads out of the workspace; "
                "if the path is not needed, add it to `exclude`",
            )

    def _restore_line_endings(self, change: Change, fd: int, name: str, status: os.stat_result) -> None:
        if not (change.old and change.new and change.captured) or change.old.kind != "file":
            return
        if change.old.digest == change.new.digest or paths.is_git(change.path):
            return
        new = self._result.new_text(change)
        old = self._result.old_text(change) if new else None
        if not old or not new or (restored := line_endings.restore(old, new)) == new:
            return
        self._result.captured.truncate(change.captured.offset)
        change.captured = self._result.captured.append(restored)
        change.new = Version("file", change.new.mode, digest_of(restored))
        # The checks should see what will be applied. A new file is made, as the old one may be a hard link.
        with suppress(PermissionError):
            os.unlink(name, dir_fd=fd)
            files.create_file(fd, name, restored, status.st_mode & files.PERMISSIONS)

    def _admit(self, change: Change, fd: int | None = None, reason: Reason | None = None) -> bool:
        """Adds the change to the change set, or withholds it. `fd` is its folder, if the path exists."""
        path = change.path
        kinds = {is_folder(version) for version in (change.old, change.new) if version}
        for as_folder in kinds:
            reason = reason or self._withholding.reason(path, as_folder)
        change.ignored = (
            path in self._self_ignoring
            or paths.parent(path) in self._self_ignoring
            or all(self._ignore_rules.ignores(path, as_folder, change.old is None) for as_folder in kinds)
        )
        if any(self._protected.matches(path, as_folder) for as_folder in kinds):
            if fd is None or change.old or not (reason or change.ignored):
                raise WorkspaceError("protected_path", f"the agent changed {path!r}, which is protected")
            # Tests leave caches in protected folders. That does not fail the attempt, but checks must not use them.
            files.remove(fd, paths.split(path)[1], self._stop)
            reason = reason or "protected"
        if reason:
            self._withhold(change, reason)
            return False
        _check_name(path)
        if len(self._result.changes) >= self._policy.max_paths:
            raise _too_large(f"{self._policy.max_paths:,} paths", path)
        self._result.changes.append(change)
        return True

    def _withhold(self, change: Change, reason: Reason) -> None:
        if len(self._result.withheld) < self._policy.max_paths:
            self._result.withheld[change.path] = reason
        if change.old and paths.parent(change.path) not in self._kept_folders:
            self._kept_folders.update(dict.fromkeys(paths.ancestors(change.path), change.path))

    def _keep_folders_of_withheld_paths(self) -> None:
        changes = []
        for change in self._result.changes:
            if change.path not in self._kept_folders or is_folder(change.new):
                changes.append(change)
            elif change.new:
                raise WorkspaceError(
                    "protected_path",
                    f"the agent replaced the folder {change.path!r}, "
                    f"but {self._kept_folders[change.path]!r} in it may not be deleted",
                )
        self._result.changes = changes


def _as_deleted(path: str, entry: IndexEntry) -> Change:
    return Change(path, entry.version, None, original=entry.original)


def _completes_repository(name: str, names: set[str], subfolders: set[str]) -> bool:
    """Whether this file makes git take its folder for a repository, or is the `config` that git then obeys."""
    return name in ("HEAD", "config", "commondir") and repositories.is_git_folder(names, subfolders)


def _ignores_itself(fd: int, name: str) -> bool:
    rules = files.read_small_file(fd, f"{name}/.gitignore", 4096) or b""
    return [line for line in rules.splitlines() if line and not line.startswith(b"#")] == [b"*"]


def _check_name(path: str) -> None:
    encoded = os.fsencode(path)
    try:
        encoded.decode()
    except UnicodeDecodeError:
        raise WorkspaceError("invalid_file_name", f"the changed path {encoded!r} is not UTF-8") from None
    if len(encoded) > MAX_PATH_BYTES:
        raise _too_large(f"{MAX_PATH_BYTES:,} bytes in one path", path[:200] + "...")


def _too_large(limit: str, path: str) -> WorkspaceError:
    message = f"the change set passed its limit of {limit} at {path!r}; add generated folders to `exclude`"
    return WorkspaceError("change_set_too_large", message)


def _unreadable(error: OSError, path: str) -> WorkspaceError:
    return from_os_error(error, f"capture {path!r} from the working copy", if_denied="unreadable_file")
