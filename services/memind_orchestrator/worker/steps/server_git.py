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
_OBJECT_FOLDERS = ("objects", "lfs")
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
        self._settings = [workspace / ".git" / "config", workspace / ".gitmodules"]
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
    """A server's own `.git`: copies of the refs, reflogs and index, the real objects, and the rest read-only."""

    def __init__(self, workspace: Path, folder: Path) -> None:
        self._real = real = workspace / ".git"
        self._folder = folder
        self._real_versions = _versions(real)
        (folder / "refs").mkdir(parents=True)
        for name in self._real_versions:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(real / name, folder / name)
        self._own_versions = _versions(folder)
        # `objects/info` can name other repositories to borrow objects from.
        (real / "objects" / "info").mkdir(exist_ok=True)
        self.binds = [Bind(folder, real, writable=True)]
        for path in [*real.iterdir(), real / "objects" / "info"]:
            if path.is_symlink():
                (folder / path.name).symlink_to(path.readlink())
            elif not (
                path.name in _STATE_FOLDERS or _STATE_FILE.fullmatch(path.name) or path.suffix == ".lock"
            ):
                self.binds.append(Bind(path, path, writable=path.name in _OBJECT_FOLDERS))

    def is_current(self) -> bool:
        return _versions(self._real) == self._real_versions

    def copy_back(self) -> None:
        """Apply the server's changes to the real folder, under git's own lock files. A conflict changes nothing."""
        versions: dict[str, _Version] = {}
        with ExitStack() as locks:
            written = []
            for name, version, parent in _state_files(self._folder):
                versions[name] = version
                if version != self._own_versions.get(name):
                    _copy(parent, Path(name).name, self._lock(name, locks))
                    written.append(name)
            deleted = sorted(self._own_versions.keys() - versions.keys() - {"HEAD"})
            for name in deleted:
                self._lock(name, locks)
            if "index" in written:
                self._refuse_new_submodules()
            # The index goes before the refs, so that a crash between them leaves a commit's changes staged.
            for name in sorted(written):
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

    def _refuse_new_submodules(self) -> None:
        """`git status` enters each submodule and obeys its configuration, which the server could have written."""
        if added := _submodules(self._real, "index.lock") - _submodules(self._real):
            message = (
                f"a tool may not add a submodule ({min(added)!r}), so the call's changes to git were dropped"
            )
            raise NodeFailure("tool_error", message)


def copy_identity(workspace: Path, home: Path) -> None:
    """Give the sandbox the name and address with which the worker's user commits in this workspace."""
    for key in ("user.name", "user.email"):
        if value := repositories.run_git(workspace / ".git", "config", "--default=", key).removesuffix("\n"):
            repositories.run_git(workspace / ".git", "config", f"--file={home / '.gitconfig'}", key, value)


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


def _state_files(git: Path) -> Iterator[tuple[str, _Version, int]]:
    """The name, version and parent's descriptor of each ref, reflog and index file. No link is followed."""
    for folder, subfolders, names, parent in os.fwalk(git):
        if is_top := Path(folder) == git:
            subfolders[:] = [name for name in subfolders if name in _STATE_FOLDERS]
        for name in names:
            if _STATE_FILE.fullmatch(name) if is_top else not name.endswith(".lock"):
                with suppress(FileNotFoundError):
                    status = os.lstat(name, dir_fd=parent)
                    if stat.S_ISREG(status.st_mode):
                        yield str(Path(folder, name).relative_to(git)), _version(status), parent


def _copy(parent: int, name: str, target: Path) -> None:
    with os.fdopen(os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent), "rb") as source:
        with target.open("wb") as copy:
            shutil.copyfileobj(source, copy)
            copy.flush()
            os.fsync(copy.fileno())
        # Git compares the index's time with those of the files in it, to tell which it must read again.
        status = os.fstat(source.fileno())
        os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))


def _versions(git: Path) -> dict[str, _Version]:
    return {name: version for name, version, _ in _state_files(git)}


def _version(status: os.stat_result) -> _Version:
    return status.st_ino, status.st_size, status.st_ctime_ns


def _version_at(path: Path) -> _Version | None:
    try:
        return _version(path.lstat())
    except (FileNotFoundError, NotADirectoryError):
        return None
