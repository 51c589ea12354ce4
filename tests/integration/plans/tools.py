"""The tools that the tests' workers serve. Each call leaves a line in the workspace's `calls`."""

import os
import time
from pathlib import Path

from memind_orchestrator.tools import Claim, tool


def _work(workspace: Path, name: str, until: str | None) -> str:
    with (workspace / "calls").open("a") as calls:
        print(name, file=calls)
    while until and not (workspace / until).exists():
        time.sleep(0.01)
    return name


@tool()
def act(workspace: Path, name: str, until: str | None = None) -> str:
    return _work(workspace, name, until)


@tool(replay_safe=True)
def look(workspace: Path, name: str, until: str | None = None) -> str:
    return _work(workspace, name, until)


@tool(replay_safe=True)
def flaky(workspace: Path, name: str) -> str:
    """Fails until the workspace has a file named `go`."""
    is_up = (workspace / "go").exists()
    _work(workspace, name, None)
    if not is_up:
        raise ConnectionError("refused")
    return name


@tool(timeout_ms=200)
def dawdle(workspace: Path, name: str, until: str) -> str:
    return _work(workspace, name, until)


@tool()
def leak() -> str:
    raise ValueError(os.environ["MEMIND_ORCHESTRATOR_WORKER_TOKEN"])


@tool(replay_safe=True)
def large(size: int) -> str:
    return "x" * size


@tool(authority=[Claim("files", "{path}", "update")])
def write(workspace: Path, path: str, text: str) -> str:
    (workspace / path).write_text(text)
    return path


@tool(authority=[Claim("files", "{path}", "read")], replay_safe=True, artifact="markdown")
def load(workspace: Path, path: str) -> str:
    return (workspace / path).read_text()
