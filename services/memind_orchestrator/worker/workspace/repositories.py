"""What a working copy needs to know about the git repositories of the real workspace."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from memind_orchestrator.worker.workspace.errors import WorkspaceError

CONFIG_TIMEOUT_SECONDS = 10
# What a clone needs from the repository that worktrees share, and from one worktree's own git folder.
SHARED = ("config", "hooks", "info", "packed-refs", "refs", "reftable", "shallow")
PER_WORKTREE = ("HEAD", "*_HEAD", "MERGE_M*", "config.worktree", "index", "info", "refs", "sharedindex.*")
LOCATION_SETTINGS = re.compile(rb"^[ \t]*(worktree|bare)[ \t]*=.*\n?", re.MULTILINE | re.IGNORECASE)


def git_folder(checkout: Path) -> Path | None:
    """Where `checkout/.git` leads, whether it is a folder, a link, or a file that names a folder."""
    dot_git = checkout / ".git"
    named = _first_line(dot_git)
    folder = checkout / named.removeprefix("gitdir: ") if named.startswith("gitdir: ") else dot_git
    return Path(os.path.realpath(folder)) if os.path.isfile(folder / "HEAD") else None


def own_git_folder(checkout: Path) -> Path | None:
    """Like `git_folder`, but a repository outside `checkout` counts only if it names `checkout` as its worktree.

    Whatever can write in `checkout` can make its `.git` lead anywhere, but cannot make that repository agree.
    """
    git = git_folder(checkout)
    if git is None:
        return None
    common = common_folder(git)
    if git.is_relative_to(checkout):
        return git if common.is_relative_to(checkout) else None
    if git == common:  # a submodule
        worktree = git / run_git(git, "config", "--default=", "core.worktree").removesuffix("\n")
    else:
        worktree = (git / _first_line(git / "gitdir")).parent
    return git if Path(os.path.realpath(worktree)) == checkout else None


def is_git_folder(names: set[str], subfolders: set[str]) -> bool:
    """Whether git would take a folder with these files and subfolders for a repository, whatever its own name."""
    return "HEAD" in names and ("commondir" in names or {"objects", "refs"} <= names | subfolders)


def common_folder(git: Path) -> Path:
    """The folder with the objects, refs and configuration, which linked worktrees share."""
    return Path(os.path.realpath(git / _first_line(git / "commondir")))


def external_git_folder(checkout: Path, workspace: Path) -> Path | None:
    """Where the `.git` file or link of `checkout` leads, unless a plain copy of it would work in a copy."""
    git = git_folder(checkout)
    dot_git = checkout / ".git"
    target = (
        str(dot_git.readlink()) if dot_git.is_symlink() else _first_line(dot_git).removeprefix("gitdir: ")
    )
    return git if git and (os.path.isabs(target) or not git.is_relative_to(workspace)) else None


def build_clone(git: Path, clone: Path) -> list[Path]:
    """Makes `clone` a `.git` folder with the same state as `git`. Returns the object stores that it borrows."""
    common = common_folder(git)
    (clone / "objects" / "info").mkdir(parents=True)
    (clone / "refs").mkdir()
    own = [path for pattern in PER_WORKTREE for path in git.glob(pattern) if git != common or path.is_file()]
    for path in [*(common / name for name in SHARED), *own]:
        if path.is_dir():
            shutil.copytree(path, clone / path.name, ignore_dangling_symlinks=True, dirs_exist_ok=True)
        elif path.is_file():
            shutil.copy2(path, clone / path.name)
    for config in clone.glob("config*"):
        config.write_bytes(LOCATION_SETTINGS.sub(b"", config.read_bytes()))
    stores = [Path(os.path.realpath(common / "objects"))]
    (clone / "objects" / "info" / "alternates").write_bytes(bytes(stores[0]) + b"\n")
    for store in stores:
        borrowed = (Path(os.path.realpath(store / line)) for line in _lines(store / "info" / "alternates"))
        stores += [path for path in borrowed if path not in stores and (path / "pack").is_dir()]
    return stores


def paths_that_git_runs(checkout: Path) -> set[Path]:
    """The files and folders from which git, run in `checkout`, takes hooks, programs and configuration."""
    git = git_folder(checkout)
    if git is None:
        return set()
    hook_folders = [common_folder(git) / "hooks"]
    found = {git, common_folder(git)}
    for origin, key, value in _settings(git):
        found.add(origin)
        path = os.path.expanduser(value)
        if key == "core.hookspath":
            hook_folders.append(checkout / path)
        elif key == "core.fsmonitor" and "/" in value:
            found.add(checkout / path)
        elif key.startswith(("include.", "includeif.")):
            found.add(origin.parent / path)
    for folder in hook_folders:
        # Husky's hooks, in .husky/_, only run the scripts of the same names in .husky.
        found.add(folder.parent if folder.name == "_" else folder)
        with suppress(OSError), os.scandir(folder) as hooks:
            found.update(Path(hook) for hook in hooks if hook.is_symlink())
    return {Path(resolve(path)) for path in found for resolve in (os.path.normpath, os.path.realpath)}


def run_git(git: Path, *arguments: str, index: Path | None = None) -> str:
    """The output of a git command that runs no other program. Raises OSError or SubprocessError."""
    # An explicit --git-dir is read even when another user owns it. Reading the index would start an fsmonitor.
    argv = ["git", f"--git-dir={git}", *(["-c", "core.fsmonitor="] if index else []), *arguments]
    env = {name: os.environ[name] for name in ("PATH", "HOME", "XDG_CONFIG_HOME") if name in os.environ}
    env |= {"GIT_INDEX_FILE": str(index)} if index else {}
    done = subprocess.run(
        argv, cwd="/", env=env, input=b"", capture_output=True, timeout=CONFIG_TIMEOUT_SECONDS, check=True
    )
    return os.fsdecode(done.stdout)


def _settings(git: Path) -> Iterator[tuple[Path, str, str]]:
    """The file, key and value of each setting. `git config` only reads: no setting makes it run a program."""
    try:
        listing = run_git(git, "config", "--list", "--includes", "--show-origin", "--null")
    except (OSError, subprocess.SubprocessError) as error:
        cause = os.fsdecode(getattr(error, "stderr", None) or str(error)).strip()
        message = f"cannot ask git where {str(git)!r} keeps its hooks: {cause!r}"
        raise WorkspaceError("workspace_io_error", message) from error
    fields = listing.split("\0")
    for origin, setting in zip(fields[::2], fields[1::2], strict=False):
        key, _, value = setting.partition("\n")
        if value:
            yield Path("/", origin.removeprefix("file:")), key, value


def _lines(path: Path) -> list[str]:
    if not os.path.isfile(path):
        return []
    with path.open("rb") as file:
        return os.fsdecode(file.read(64 * 1024)).splitlines()


def _first_line(path: Path) -> str:
    return next(iter(_lines(path)), "").replace("\0", "")
