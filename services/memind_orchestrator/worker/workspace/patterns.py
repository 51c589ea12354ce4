"""Matches paths against gitignore patterns: the operator's, and the workspace's own."""

import os
import re
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from pathspec import GitIgnoreSpec

from memind_orchestrator.worker.workspace import files, git_index, paths, repositories

MAX_IGNORE_FILE_BYTES = 1024 * 1024
LAST_STAR = re.compile(r"(^!?|/)(\*\*?)(/?) *$")


def literal_pattern(path: str) -> str:
    """The pattern that matches exactly this path of the workspace, and anything beneath it."""
    return "/" + re.sub(r"([\\*?\[\] ])", r"\\\1", os.path.normpath(path))


class PatternList:
    """A list of gitignore patterns. The constructor raises ValueError if a line is not a pattern."""

    def __init__(self, lines: Iterable[str]) -> None:
        spec = GitIgnoreSpec.from_lines(map(_spell_out_last_star, lines), backend="simple")
        self._last_first = [pattern for pattern in reversed(spec.patterns) if pattern.include is not None]

    def verdict(self, path: str, is_folder: bool) -> bool | None:
        """True or False by the last pattern that matches the path itself, or None if none does.

        Pathspec also counts a match of a folder above the path, and then differs from git on negations.
        """
        path += "/" * is_folder
        for pattern in self._last_first:
            if (found := pattern.match_file(path)) and found.match.end() == len(path):
                return pattern.include
        return None


def _spell_out_last_star(line: str) -> str:
    """Pathspec matches a final "*" or "**" without consuming the name, which `verdict` needs it to."""
    return LAST_STAR.sub(lambda star: f"{star[1]}{'**/' if star[2] == '**' else ''}?*{star[3]}", line)


class Matcher:
    """Matches as git does: whatever lies in a matching folder matches too."""

    def __init__(self, verdict: Callable[[str, bool], bool | None]) -> None:
        self._verdict = verdict
        self._folders: dict[str, bool | None] = {"": False}

    @classmethod
    def of(cls, patterns: Iterable[str]) -> "Matcher":
        return cls(PatternList(patterns).verdict)

    def matches(self, path: str, is_folder: bool) -> bool:
        if paths.parent(path) not in self._folders:
            for folder in reversed(list(paths.ancestors(path))):
                if folder not in self._folders:
                    self._folders[folder] = self._folders[paths.parent(folder)] or self._verdict(folder, True)
        return bool(self._folders[paths.parent(path)] or self._verdict(path, is_folder))


class IgnoreRules:
    """Which paths git ignores, by the rules in the real workspace. An agent's edits to those do not count."""

    def __init__(self, workspace: Path, root: int) -> None:
        """`root` is the workspace, open."""
        self._workspace = workspace
        self._root = root
        self._matcher = Matcher(self._last_rule_ignores)
        self._rules: dict[str, list[PatternList]] = {}
        self._git_folders: dict[str, Path | None] = {}
        self._tracked: dict[Path, set[bytes]] = {}

    def ignores(self, path: str, is_folder: bool, is_new: bool) -> bool:
        """A tracked file is never ignored. A new one is taken as untracked, which saves reading git's index."""
        if paths.is_git(path) or not self._matcher.matches(path, is_folder):
            return False
        return is_new or not self._is_tracked(path)

    def _last_rule_ignores(self, path: str, is_folder: bool) -> bool:
        for folder in [*paths.ancestors(path), ""]:
            relative = path.removeprefix(folder).lstrip("/")
            for rules in self._rules_in(folder):
                if (ignored := rules.verdict(relative, is_folder)) is not None:
                    return ignored
            if self._git_folder(folder):
                break
        return False

    def _is_tracked(self, path: str) -> bool:
        for folder in [*paths.ancestors(path), ""]:
            if git := self._git_folder(folder):
                if git not in self._tracked:
                    self._tracked[git] = git_index.tracked_paths(_read(git, "index", git_index.MAX_BYTES))
                return os.fsencode(path.removeprefix(folder).lstrip("/")) in self._tracked[git]
        return False

    def _git_folder(self, folder: str) -> Path | None:
        if folder not in self._git_folders:
            self._git_folders[folder] = repositories.git_folder(self._workspace / folder)
        return self._git_folders[folder]

    def _rules_in(self, folder: str) -> list[PatternList]:
        """The folder's rule files, strongest first."""
        if folder not in self._rules:
            texts = [
                files.read_small_file(self._root, paths.join(folder, ".gitignore"), MAX_IGNORE_FILE_BYTES)
            ]
            if git := self._git_folder(folder):
                texts.append(_read(repositories.common_folder(git), "info/exclude", MAX_IGNORE_FILE_BYTES))
            self._rules[folder] = [_parse(text) for text in texts if text]
        return self._rules[folder]


def _read(folder: Path, path: str, max_bytes: int) -> bytes:
    with suppress(OSError), files.closing(os.open(folder, files.FOLDER_FLAGS)) as fd:
        return files.read_small_file(fd, path, max_bytes) or b""
    return b""


@lru_cache(maxsize=64)
def _parse(text: bytes) -> PatternList:
    """Git skips a line that is not a pattern, and so does this."""
    valid = []
    for line in map(os.fsdecode, text.removeprefix(BOM_UTF8).splitlines()):
        with suppress(ValueError, re.error):
            PatternList([line])
            valid.append(line)
    return PatternList(valid)
