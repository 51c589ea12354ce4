"""Finds the git repositories anywhere in a live workspace, and makes git ignore one."""

import os
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from memind_orchestrator.worker.workspace import files, paths, repositories

DISABLED_SUFFIX = ".disabled"
_CLOCK_TICK_NS = 2 * 10**9
"""A folder that changed this recently could change again and keep its time, on the coarsest file systems."""


class _Listing(NamedTuple):
    version: tuple[int, int] | None
    """None if it must be read again, whatever its time."""
    subfolders: list[str]
    markers: list[str]


class RepositoryScan:
    """A repository is known by its *marker*: the `HEAD` of a git folder, or a `.git` that is a file or a link.

    A later scan lists only the folders that have changed, so it costs one `lstat` for each of the others.
    """

    def __init__(self, workspace: Path) -> None:
        self._workspace = workspace
        self._listings: dict[str, _Listing] = {}

    def markers(self) -> set[str]:
        listings, pending = {}, [""]
        for folder in pending:
            with suppress(OSError):  # It has gone, or is not ours to read.
                listings[folder] = listing = self._listing(folder)
                pending += listing.subfolders
        self._listings = listings
        return {marker for listing in listings.values() for marker in listing.markers}

    def disable(self, marker: str) -> None:
        """Rename the marker. Nothing is deleted, because the owner may have made the repository meanwhile."""
        name = paths.split(marker)[1]
        with files.open_tree(self._workspace) as tree, suppress(FileNotFoundError):
            folder, disabled = tree.parent_of(marker), name + DISABLED_SUFFIX
            while files.status_of(folder, disabled):
                disabled += "~"
            os.rename(name, disabled, src_dir_fd=folder, dst_dir_fd=folder)

    def _listing(self, folder: str) -> _Listing:
        location = f"{self._workspace}/{folder}"
        status = os.lstat(location)
        version = status.st_ino, status.st_ctime_ns
        if (known := self._listings.get(folder)) and known.version == version:
            return known
        is_recent = time.time_ns() - status.st_ctime_ns < _CLOCK_TICK_NS
        with files.closing(os.open(location, files.FOLDER_FLAGS)) as fd:
            names, subfolders = files.list_folder(fd)
        markers = [name for name in names if paths.is_git(name)]
        if repositories.is_git_folder(set(names), set(subfolders)):
            markers, subfolders = [*markers, "HEAD"], []
        return _Listing(
            None if is_recent else version,
            [paths.join(folder, name) for name in subfolders],
            [paths.join(folder, name) for name in markers],
        )
