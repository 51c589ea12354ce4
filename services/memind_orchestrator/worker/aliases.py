"""Maps workspace aliases and patterns to folders, and checks that agents may be given those folders."""

import glob
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import pairwise, takewhile
from pathlib import Path
from typing import NamedTuple

from memind_orchestrator.worker.assignment import job_failure
from memind_orchestrator.worker.settings import WorkspaceSettings
from memind_orchestrator.worker.workspace import storage_id
from memind_schemas.errors import SETTING_PREFIX
from memind_schemas.workspaces import match, wildcard_text


class Workspace(NamedTuple):
    folder: Path
    """With every link resolved. For a pattern, one part of it holds the `*`."""
    settings: WorkspaceSettings


class Workspaces:
    def __init__(self, entries: Mapping[str, Workspace]) -> None:
        self._entries = entries

    def locate(self, alias: str) -> Workspace:
        """Raises JobEnded if this worker has no such workspace."""
        entry = match(self._entries, alias)
        if entry is None or (text := wildcard_text(entry, alias) or "").startswith("."):
            raise job_failure(
                "unknown_workspace", f'workspace "{alias}" is not in this worker\'s [workspaces]'
            )
        folder, settings = self._entries[entry]
        folder = _fill(folder, text) if text else folder
        # The checks made at start-up still hold as long as the path has no link in it.
        if not _is_real_folder(folder):
            raise job_failure("workspace_unavailable", f'workspace "{alias}" is missing, or is behind a link')
        return Workspace(folder, settings)

    def folders(self) -> Iterator[Path]:
        """Every workspace that exists now."""
        for entry, (folder, _) in self._entries.items():
            if "*" in entry:
                pattern = "*".join(map(glob.escape, str(folder).split("*")))
                yield from filter(_is_real_folder, map(Path, glob.iglob(pattern)))  # noqa: PTH207
            elif _is_real_folder(folder):
                yield folder

    def storages(self) -> dict[str, str]:
        """The storage id of each entry whose folder exists. A pattern has that of the folder above its `*`."""
        ids = {}
        for entry, (folder, settings) in self._entries.items():
            with suppress(OSError):
                ids[entry] = settings.storage or storage_id(_fixed_part(folder) if "*" in entry else folder)
        return ids


def data_directories() -> list[Path]:
    """Everywhere that the orchestrator may keep its tokens and databases on this machine."""
    shares = [os.environ.get("XDG_DATA_HOME"), "~/.local/share"]
    places = [os.environ.get(f"{SETTING_PREFIX}DATA_DIR"), *(f"{s}/memind-orchestrator" for s in shares if s)]
    return [Path(place).expanduser().resolve() for place in places if place]


def overlap(one: Path, other: Path) -> bool:
    """Whether one is, or could be, inside the other. A part with a `*` stands for every name it matches."""
    return all(_may_be_equal(*parts) for parts in zip(one.parts, other.parts, strict=False))


def check_folder(entry: str, path: Path, root: Path, off_limits: Iterable[Path]) -> Path:
    """Return `path` with its links resolved. Raises ValueError if it is unsafe to give to an agent."""
    if str(path).count("*") != entry.count("*"):
        raise ValueError(f"{path} must have one * if the alias has one, and none otherwise")
    fixed = _fixed_part(path)
    real, rest = Path(os.path.realpath(fixed)), path.relative_to(fixed)
    if not real.is_relative_to(root) or ".." in rest.parts:
        raise ValueError(f"{path} leads to {real / rest}, outside the root {root}")
    if not real.is_dir():
        raise ValueError(f"{fixed} is not a directory; create it first")
    for other in off_limits:
        if overlap(real / rest, other):
            raise ValueError(f"{real / rest} overlaps {other}, which its agents must not reach")
    return real / rest


def overlapping_entries(folders: Mapping[str, Path]) -> Iterator[tuple[str, str]]:
    """Pairs of entries that would let two jobs into one folder at a time."""
    patterns = [entry for entry in folders if "*" in entry]
    aliases = sorted((entry for entry in folders if "*" not in entry), key=lambda alias: folders[alias].parts)
    for outer, inner in pairwise(aliases):  # sorting puts a folder next to those inside it
        if overlap(folders[outer], folders[inner]):
            yield inner, outer
    for index, pattern in enumerate(patterns):
        for other in (*patterns[:index], *aliases):
            # An entry may repeat part of a pattern, to give those workspaces settings of their own.
            repeats = _repeats(other, pattern, folders) or _repeats(pattern, other, folders)
            if overlap(folders[pattern], folders[other]) and not repeats:
                yield other, pattern


def _repeats(entry: str, pattern: str, folders: Mapping[str, Path]) -> bool:
    text = wildcard_text(pattern, entry)
    return text is not None and _fill(folders[pattern], text) == folders[entry]


def _fill(pattern: Path, text: str) -> Path:
    return Path(str(pattern).replace("*", text))


def _fixed_part(path: Path) -> Path:
    return Path(*takewhile(lambda part: "*" not in part, path.parts))


def _is_real_folder(path: Path) -> bool:
    return os.path.realpath(path) == str(path) and path.is_dir()


def _may_be_equal(one: str, other: str) -> bool:
    if "*" in one and "*" in other:
        (start, _, end), (other_start, _, other_end) = one.partition("*"), other.partition("*")
        starts_agree = start.startswith(other_start) or other_start.startswith(start)
        return starts_agree and (end.endswith(other_end) or other_end.endswith(end))
    texts = wildcard_text(one, other), wildcard_text(other, one)
    return one == other or any(text and not text.startswith(".") for text in texts)
