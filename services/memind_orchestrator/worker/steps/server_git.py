"""Keeps a sandboxed MCP server from changing what the owner's git runs, and lets it commit if it may.

The server never has the real `.git` folder to write in: one new file there, such as `commondir`, can redirect git's
configuration and hooks. With `writable_git` it gets a private folder, from which only data is copied back.
"""

import os
import re
import shutil
import stat
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

from memind_orchestrator.worker.isolation.mounts import Bind, outermost
from memind_orchestrator.worker.steps.repository_scan import DISABLED_SUFFIX, RepositoryScan
from memind_orchestrator.worker.workspace import paths, repositories
from memind_schemas.plan.steps import NodeFailure

_STATE_FOLDERS = ("refs", "logs", "reftable")
_STATE_FILE = re.compile(
    r"index|sharedindex\.\w+|packed-refs|shallow|([A-Z_]+_)?HEAD|MERGE_(MSG|MODE)|\w+_EDITMSG"
)
_SHARED_STATE_FILES = ("packed-refs", "shallow", "COMMIT_EDITMSG")  # GitPython writes the last one there
_OBJECT_FOLDERS = ("objects", "lfs")
_SHARED_ENTRIES = (*_OBJECT_FOLDERS, "config", "hooks", "info")
_SUBMODULE_MODE = "160000 "

NO_BACKGROUND_GC = {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "gc.auto", "GIT_CONFIG_VALUE_0": "0"}
"""A commit would start `git gc` in the background, which moves refs while they are being copied back."""

_Version = tuple[int, int, int]


class GitGuard:
    """The mounts that make read-only whatever git runs or takes settings from in one workspace."""

    def __init__(self, workspace: Path) -> None:
        self._scan = RepositoryScan(workspace)
        self._markers = self._scan.markers()
        protected = _protected_paths(workspace, self._markers)
        # A mount point cannot be renamed, so mounting each parent keeps a protected path where git looks for it.
        parents = sorted({up for path in protected for up in path.parents if workspace in up.parents})
        self.binds = [
            *(Bind(parent, parent, writable=True) for parent in parents),
            *(Bind(path, path) for path in protected),
        ]
        self._mounted = [workspace, workspace / ".git", *parents, *protected]
        git = repositories.git_folder(workspace) or workspace / ".git"
        self._settings = [repositories.common_folder(git) / "config", workspace / ".gitmodules"]
        self._at_launch = self._fingerprint()

    def is_current(self) -> bool:
        """False once a mounted path has been replaced, which undoes its mount, or git's settings have changed.

        Or once the owner has added a repository, which has no mount.
        """
        return self._fingerprint() == self._at_launch and self._scan.markers() == self._markers

    def refuse_new_repositories(self) -> None:
        """No mount can keep a server from making a repository, whose settings the owner's git would obey there."""
        disabled: set[str] = set()
        while new := self._scan.markers() - self._markers - disabled:  # One may have hidden another.
            for marker in new:
                self._scan.disable(marker)
            disabled |= new
        if disabled:
            first = min(disabled)
            message = (
                f"a tool may not make a git repository, so {first!r} was renamed to end in {DISABLED_SUFFIX}"
            )
            raise NodeFailure("tool_error", message)

    def _fingerprint(self) -> list[object]:
        inodes = [version and version[0] for version in map(_version_at, self._mounted)]
        return [*inodes, *map(_version_at, self._settings)]


class PrivateGitFolder:
    """A server's own `.git`: copies of the refs, reflogs and index, the real objects, and the rest read-only.

    For a linked worktree it stands for the folder that all worktrees share, which holds this one's own.
    """

    def __init__(self, workspace: Path, git: Path, folder: Path, *, writable: bool) -> None:
        self._real = real = repositories.common_folder(git)
        if git != real and git.parent != real / "worktrees":
            raise NodeFailure("unavailable", f"{git} is not a worktree of {real}; run `git worktree repair`")
        self._own = git.relative_to(real)
        self._folder = folder
        self._real_versions = _versions(real, self._own)
        (folder / "refs").mkdir(parents=True)
        for name in self._real_versions:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(real / name, folder / name)
        self._own_versions = _versions(folder, self._own)
        self.binds = [Bind(folder, real, writable)]
        for path in _shown_paths(real, git):
            self._show(path, writable=writable and path.name in _OBJECT_FOLDERS and path.parent == real)
        if writable:  # `objects/info` can name other repositories to borrow objects from.
            (real / "objects" / "info").mkdir(exist_ok=True)
            self.binds.append(Bind(real / "objects" / "info", real / "objects" / "info"))
        if real in workspace.parents:  # A bare repository's worktrees may be inside it.
            self._show(workspace, writable=True)

    def _show(self, path: Path, *, writable: bool) -> None:
        """The mount point is made here, because the sandbox cannot make one in a read-only folder."""
        place = self._folder / path.relative_to(self._real)
        place.parent.mkdir(parents=True, exist_ok=True)
        if path.is_symlink():
            place.symlink_to(path.readlink())
            return
        if path.is_dir():
            place.mkdir(exist_ok=True)
        else:
            place.touch()
        self.binds.append(Bind(path, path, writable))

    def is_current(self) -> bool:
        return _versions(self._real, self._own) == self._real_versions

    def copy_back(self) -> None:
        """Apply the server's changes to the real folder, under git's own lock files. A conflict changes nothing."""
        versions: dict[str, _Version] = {}
        with ExitStack() as locks:
            written = []
            for name, version, parent in _state_files(self._folder, self._own):
                versions[name] = version
                if version != self._own_versions.get(name):
                    _copy(parent, Path(name).name, self._lock(name, locks))
                    written.append(name)
            deleted = sorted(self._own_versions.keys() - versions.keys() - {str(self._own / "HEAD")})
            for name in deleted:
                self._lock(name, locks)
            self._refuse_changes_to_main_worktree([*written, *deleted])
            if (index := str(self._own / "index")) in written:
                self._refuse_new_submodules()
            # The index goes before the refs, so that a crash between them leaves a commit's changes staged.
            for name in sorted(written, key=lambda name: (name != index, name)):
                (self._real / f"{name}.lock").rename(self._real / name)
            for name in deleted:
                (self._real / name).unlink(missing_ok=True)
                (self._real / f"{name}.lock").unlink()
            locks.pop_all()
        self._own_versions = versions
        for name in (*written, *deleted):
            self._real_versions.pop(name, None)
            if now := _version_at(self._real / name):
                self._real_versions[name] = now

    def _lock(self, name: str, locks: ExitStack) -> Path:
        lock = self._real / f"{name}.lock"
        if lock.parent.resolve() != lock.parent:
            message = f".git/{name} is behind a link, so the call's changes to git were dropped"
            raise NodeFailure("tool_error", message)
        conflict = f"something else is changing .git/{name}, so the call's changes to git were dropped"
        try:
            lock.parent.mkdir(parents=True, exist_ok=True)
            lock.touch(exist_ok=False)
        except FileExistsError:
            raise NodeFailure("unavailable", conflict) from None
        locks.callback(lock.unlink, missing_ok=True)
        if _version_at(self._real / name) != self._real_versions.get(name):
            raise NodeFailure("unavailable", conflict)
        return lock

    def _refuse_changes_to_main_worktree(self, names: Iterable[str]) -> None:
        """Its `HEAD` and index lie in the shared folder, where a linked worktree's git only reads them."""
        for name in names:
            if self._own.parts and "/" not in name and name not in _SHARED_STATE_FILES:
                message = f"a tool may not change another worktree's {name}, so the call's changes to git were dropped"
                raise NodeFailure("tool_error", message)

    def _refuse_new_submodules(self) -> None:
        """`git status` enters each submodule and obeys its configuration, which the server could have written."""
        git = self._real / self._own
        if added := _submodules(git, "index.lock") - _submodules(git):
            message = (
                f"a tool may not add a submodule ({min(added)!r}), so the call's changes to git were dropped"
            )
            raise NodeFailure("tool_error", message)


def copy_identity(git: Path, home: Path) -> None:
    """Give the sandbox the name and address with which the worker's user commits in this repository."""
    for key in ("user.name", "user.email"):
        if value := repositories.run_git(git, "config", "--default=", key).removesuffix("\n"):
            repositories.run_git(git, "config", f"--file={home / '.gitconfig'}", key, value)


def _shown_paths(common: Path, git: Path) -> Iterator[Path]:
    """What the server sees of the real git folder, besides its copies of the refs, reflogs and index."""
    for path in git.iterdir():
        if path.is_symlink() or not (
            path.name in _STATE_FOLDERS or _STATE_FILE.fullmatch(path.name) or path.suffix == ".lock"
        ):
            yield path
    if git != common:
        # Only these, because a bare repository's folder may also hold the files of other worktrees.
        yield from (common / name for name in _SHARED_ENTRIES if os.path.lexists(common / name))
        # From the other worktrees' git folders, git learns which branches are checked out.
        yield from (other for other in git.parent.iterdir() if other != git)


def _protected_paths(workspace: Path, markers: Iterable[str]) -> list[Path]:
    found = {path for checkout in workspace.parents for path in repositories.paths_that_git_runs(checkout)}
    checkouts = [workspace]
    for folder, name in map(paths.split, markers):
        git_entry = workspace / folder if name == "HEAD" else workspace / folder / name
        found.add(git_entry)
        if git_entry.name == ".git" and git_entry.parent != workspace:
            checkouts.append(git_entry.parent)
    for checkout in checkouts:
        if os.path.lexists(checkout / ".git"):
            found |= {checkout / ".git", *repositories.paths_that_git_runs(checkout)}
        elif checkout != workspace:  # a submodule that is not checked out
            found.add(checkout)
        if git := repositories.git_folder(checkout):
            submodules = (checkout / name for name in _submodules(git))
            checkouts += [each for each in submodules if each.is_dir() and each not in checkouts]
    protected = outermost(sorted(path for path in found if path.is_relative_to(workspace)))
    for path in protected:
        if not path.exists() or path.resolve() != path:
            raise NodeFailure(
                "unavailable",
                f"git takes hooks or settings from {path.relative_to(workspace)}, which the sandbox cannot protect "
                "because it is missing or behind a link; make it a real file or folder",
            )
    return protected


def _submodules(git: Path, index: str = "index") -> set[str]:
    try:
        listing = repositories.run_git(git, "ls-files", "--stage", "-z", index=git / index)
    except subprocess.CalledProcessError as error:
        raise NodeFailure("tool_error", f"git cannot read its index: {os.fsdecode(error.stderr)}") from None
    return {entry.partition("\t")[2] for entry in listing.split("\0") if entry.startswith(_SUBMODULE_MODE)}


def _state_files(git: Path, own: Path) -> Iterator[tuple[str, _Version, int]]:
    """The name, version and parent's descriptor of each ref, reflog and index file. No link is followed.

    `own` is the worktree's git folder, relative to `git`.
    """
    for folder, subfolders, names, parent in os.fwalk(git):
        place = Path(folder).relative_to(git)
        is_top = place in (Path(), own)
        if is_top or place in own.parents:
            subfolders[:] = [
                name
                for name in subfolders
                if (is_top and name in _STATE_FOLDERS) or own.is_relative_to(place / name)
            ]
            if not is_top:
                continue
        for name in names:
            if _STATE_FILE.fullmatch(name) if is_top else not name.endswith(".lock"):
                with suppress(FileNotFoundError):
                    status = os.lstat(name, dir_fd=parent)
                    if stat.S_ISREG(status.st_mode):
                        yield str(place / name), _version(status), parent


def _copy(parent: int, name: str, target: Path) -> None:
    with os.fdopen(os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent), "rb") as source:
        with target.open("wb") as copy:
            shutil.copyfileobj(source, copy)
            copy.flush()
            os.fsync(copy.fileno())
        # Git compares the index's time with those of the files in it, to tell which it must read again.
        status = os.fstat(source.fileno())
        os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))


def _versions(git: Path, own: Path) -> dict[str, _Version]:
    return {name: version for name, version, _ in _state_files(git, own)}


def _version(status: os.stat_result) -> _Version:
    return status.st_ino, status.st_size, status.st_ctime_ns


def _version_at(path: Path) -> _Version | None:
    try:
        return _version(path.lstat())
    except (FileNotFoundError, NotADirectoryError):
        return None
