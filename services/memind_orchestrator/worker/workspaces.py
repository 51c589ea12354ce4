"""Maps workspace aliases to the directories that agents may change."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from memind_orchestrator.worker.assignment import job_failure
from memind_schemas.errors import SETTING_PREFIX


def data_directories() -> list[Path]:
    """Everywhere that the orchestrator may keep its tokens and databases on this machine."""
    shares = [os.environ.get("XDG_DATA_HOME"), "~/.local/share"]
    places = [os.environ.get(f"{SETTING_PREFIX}DATA_DIR"), *(f"{s}/memind-orchestrator" for s in shares if s)]
    return [Path(place).expanduser().resolve() for place in places if place]


def overlap(one: Path, other: Path) -> bool:
    return one.is_relative_to(other) or other.is_relative_to(one)


def check_workspace(path: Path, root: Path, off_limits: Iterable[Path]) -> Path:
    """The directory that `path` really is, or a ValueError that says why no agent may have it."""
    real = Path(os.path.realpath(path))
    if not real.is_relative_to(root):
        raise ValueError(f"{path} leads to {real}, outside the root {root}")
    if not real.is_dir():
        raise ValueError(f"{path} is not a directory; create it first")
    for other in off_limits:
        if overlap(real, other):
            raise ValueError(f"{real} overlaps {other}, which its agents must not reach")
    return real


class Workspaces:
    def __init__(self, checked: Mapping[str, Path]) -> None:
        self._paths = {alias.lower(): path for alias, path in checked.items()}

    def locate(self, alias: str) -> Path:
        path = self._paths.get(alias.lower())
        if path is None:
            raise job_failure(
                "unknown_workspace", f'workspace "{alias}" is not in this worker\'s [workspaces]'
            )
        # Every check made at start-up still holds as long as no link has appeared on the way.
        if os.path.realpath(path) != str(path) or not path.is_dir():
            raise job_failure(
                "workspace_unavailable", f'workspace "{alias}" was removed or replaced by a link'
            )
        return path
