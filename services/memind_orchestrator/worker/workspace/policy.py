"""Decides which of an agent's changes may be applied."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from memind_orchestrator.worker.workspace import paths, repositories
from memind_orchestrator.worker.workspace.mirror import Mirror
from memind_orchestrator.worker.workspace.patterns import Matcher, PatternList

Reason = Literal["excluded", "git", "git_hook", "protected", "read_only", "reserved", "special_file"]


@dataclass(frozen=True)
class Policy:
    """The operator's rules for a change set. The constructor raises ValueError for a malformed pattern."""

    exclude: tuple[str, ...] = ()
    """Gitignore patterns of paths that are never applied."""
    protected: tuple[str, ...] = ()
    """Gitignore patterns of paths that the agent may not change."""
    writable_git: bool = False
    restore_line_endings: bool = True
    max_paths: int = 100_000
    max_bytes: int = 2 * 1024**3

    def __post_init__(self) -> None:
        PatternList((*self.exclude, *self.protected))


class WithholdingRules:
    """Says why a changed path of one working copy must not be applied."""

    def __init__(self, mirror: Mirror, policy: Policy) -> None:
        self._mirror = mirror
        self._policy = policy
        self._excluded = Matcher.of(policy.exclude)
        self._examined: set[Path] = set()
        self._examined_folders: set[str] = set()
        self._run_by_git: set[str] = set()

    def reason(self, path: str, is_folder: bool) -> Reason | None:
        mirror = self._mirror
        if any(paths.is_reserved(name) for name in path.split("/")):
            return "reserved"
        if any(paths.is_within(path, folder) for folder in mirror.options.read_only):
            return "read_only"
        if any(paths.is_within(path, dot_git) for dot_git in mirror.cloned_git):
            return "git"
        if not self._policy.writable_git:
            if paths.is_git(path):
                return "git"
            if self._git_would_run(path, is_folder):
                return "git_hook"
        return "excluded" if self._excluded.matches(path, is_folder) else None

    def _git_would_run(self, path: str, is_folder: bool) -> bool:
        self._examine_repositories_above(path)
        path = path.casefold()
        # A link in place of a folder on the way to the hooks could lead git to other hooks.
        return any(
            paths.is_within(path, run) or (not is_folder and paths.is_within(run, path))
            for run in self._run_by_git
        )

    def _examine_repositories_above(self, path: str) -> None:
        if paths.parent(path) in self._examined_folders:
            return
        self._examined_folders.add(paths.parent(path))
        source = self._mirror.source
        inner = [source / folder for folder in paths.ancestors(path) if folder in self._mirror.index]
        # The workspace may itself be a subfolder of a repository.
        for checkout in {*inner, source, *source.parents} - self._examined:
            self._examined.add(checkout)
            for run in repositories.paths_that_git_runs(checkout):
                if run.is_relative_to(source):
                    self._run_by_git.add("/".join(run.relative_to(source).parts).casefold())
