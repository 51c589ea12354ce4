"""Keeps symbolic links from leading out of a working copy and into the real workspace, or the reverse."""

import os
from dataclasses import dataclass

from memind_orchestrator.worker.workspace import paths

MAX_HOPS = 40  # As in Linux.


@dataclass(frozen=True)
class Links:
    """Translates link targets between a workspace and its copy, both given as real absolute paths."""

    source: str
    copy: str

    def redirected(self, path: str, target: str) -> str | None:
        """If the link would lead from the copy to the real workspace, the same place in the copy."""
        if paths.is_within(os.path.normpath(target), self.source) and target.startswith(self.source):
            return self.copy + target.removeprefix(self.source)
        relative = os.path.normpath(os.path.join(paths.parent(path), target))
        if not os.path.isabs(relative) and not paths.is_within(relative, ".."):
            return None
        real = os.path.realpath(os.path.join(self.source, paths.parent(path), target))
        return self.copy + real.removeprefix(self.source) if paths.is_within(real, self.source) else None

    def for_workspace(self, target: str) -> str:
        """The target to apply for a link that was found in the copy."""
        return self.source + target.removeprefix(self.copy) if paths.is_within(target, self.copy) else target

    def leaves_workspace(self, path: str) -> bool:
        """Whether the copy's link at `path` leads outside, by itself or through other links."""
        resolved: list[str] = []
        pending = path.split("/")[::-1]
        hops = 0
        while pending and hops <= MAX_HOPS:
            name = pending.pop()
            if name == "..":
                if not resolved:
                    return True
                resolved.pop()
            elif name not in ("", "."):
                try:
                    # No part of `resolved` is a link, so this stays inside the copy.
                    target = self.for_workspace(os.readlink("/".join([self.copy, *resolved, name])))
                except OSError:
                    resolved.append(name)
                    continue
                hops += 1
                if os.path.isabs(target):
                    if not paths.is_within(target, self.source):
                        return True
                    resolved, target = [], target.removeprefix(self.source)
                pending += target.split("/")[::-1]
        return False
