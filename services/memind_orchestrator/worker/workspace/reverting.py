"""Undoes some of an agent's changes in its working copy. The change set, which is already captured, keeps them."""

import os
import shutil
import stat
import time
from collections.abc import Iterable
from pathlib import Path
from threading import Event

from memind_orchestrator.worker.workspace import files, paths
from memind_orchestrator.worker.workspace.change_set import Change
from memind_orchestrator.worker.workspace.errors import raise_if_set, translate_os_errors
from memind_orchestrator.worker.workspace.versions import is_folder


def revert(changes: Iterable[Change], workspace: Path, copy: Path, stop: Event | None = None) -> None:
    """Make each changed path of `copy` what it is in `workspace`. No link is followed."""
    for change in changes:
        raise_if_set(stop)
        folder, name = paths.split(change.path)
        with (
            translate_os_errors(f"put {change.path!r} back in the working copy"),
            files.open_tree(workspace) as source,
            files.closing(os.open(copy, files.FOLDER_FLAGS)) as root,
        ):
            with files.folder_if_present(root, folder) as parent:
                if parent is not None:
                    files.remove(parent, name, stop)
            if change.old and not is_folder(change.old):
                with files.closing(_make_folder(root, folder)) as parent:
                    _copy(source.parent_of(change.path), parent, name)


def _make_folder(root: int, path: str) -> int:
    """Open the folder at `path`, after making it in place of whatever else is there."""
    if path:
        above, name = paths.split(path)
        with files.closing(_make_folder(root, above)) as parent:
            status = files.status_of(parent, name)
            if not (status and stat.S_ISDIR(status.st_mode)):
                files.remove(parent, name)
                os.mkdir(name, dir_fd=parent)
    return files.open_folder(root, path)


def _copy(source: int, target: int, name: str) -> None:
    mode = os.lstat(name, dir_fd=source).st_mode
    if stat.S_ISLNK(mode):
        os.symlink(os.readlink(name, dir_fd=source), name, dir_fd=target)
        return
    with (
        os.fdopen(files.open_regular(source, name), "rb") as original,
        os.fdopen(os.open(name, files.CREATE_FLAGS, mode & files.PERMISSIONS, dir_fd=target), "wb") as copy,
    ):
        shutil.copyfileobj(original, copy)
    # Python would reuse the bytecode of the agent's version, if that had the same size and the same second.
    next_second = int(time.time()) + 1
    os.utime(name, (next_second, next_second), dir_fd=target, follow_symlinks=False)
