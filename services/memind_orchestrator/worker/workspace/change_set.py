"""All that an agent changed in a working copy, with the contents as they were when the agent stopped."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from memind_orchestrator.worker.workspace import files, paths
from memind_orchestrator.worker.workspace.blobs import BlobFile, Span
from memind_orchestrator.worker.workspace.patterns import Matcher
from memind_orchestrator.worker.workspace.policy import Reason
from memind_orchestrator.worker.workspace.versions import Version, digest_of, is_folder

MAX_TEXT_BYTES = 16 * 1024 * 1024


@dataclass(slots=True)
class Change:
    """One path that differs. `old` is None if it was added, and `new` is None if it was deleted."""

    path: str
    old: Version | None
    new: Version | None
    ignored: bool = False
    original: Span | None = None
    captured: Span | None = None

    @property
    def status(self) -> Literal["added", "modified", "deleted"]:
        return "added" if self.old is None else "deleted" if self.new is None else "modified"

    @property
    def is_only_folder(self) -> bool:
        return all(version is None or is_folder(version) for version in (self.old, self.new))


@dataclass
class ChangeSet:
    """Its contents can be read until the working copy is reset."""

    workspace: Path
    originals: BlobFile
    captured: BlobFile
    changes: list[Change] = field(default_factory=list)
    """What would be applied, sorted by path."""
    withheld: dict[str, Reason] = field(default_factory=dict)
    """The changed paths that would not be applied. A new folder stands for all that is in it."""

    @property
    def is_empty_or_ignored(self) -> bool:
        return all(change.ignored for change in self.without_implied_folders())

    def without_implied_folders(self) -> list[Change]:
        """The changes, except folders that came or went along with what is in them."""
        changed = [*(change.path for change in self.changes), *self.withheld]
        parents = {paths.parent(path) for path in changed}
        return [
            change
            for change in self.changes
            if not (change.is_only_folder and change.status != "modified" and change.path in parents)
        ]

    def matching(self, patterns: Iterable[str]) -> list[Change]:
        """The changes to files and links that match these gitignore patterns, except those that git ignores."""
        matcher = Matcher.of(patterns)
        return [
            change
            for change in self.changes
            if not (change.ignored or change.is_only_folder) and matcher.matches(change.path, is_folder=False)
        ]

    def old_text(self, change: Change) -> bytes | None:
        """The text that the agent started from. None if it is binary, too large, or no longer to be had."""
        if change.old is None or is_folder(change.old):
            return b""
        if change.original:
            content: bytes | None = self.originals.read(change.original)
        else:
            with files.closing(os.open(self.workspace, files.FOLDER_FLAGS)) as root:
                content = files.read_small_file(root, change.path, MAX_TEXT_BYTES)
        return _as_text(content) if content is not None and digest_of(content) == change.old.digest else None

    def new_text(self, change: Change) -> bytes | None:
        """The text that the agent left. None if it is binary or too large."""
        if change.captured is None:
            return b""
        return (
            _as_text(self.captured.read(change.captured)) if change.captured.size <= MAX_TEXT_BYTES else None
        )


def _as_text(content: bytes) -> bytes | None:
    return None if b"\0" in content else content
