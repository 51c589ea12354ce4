"""The tools that the storm's plans call. Like its agents, they append lines to a file in the workspace."""

import fcntl
import time
from pathlib import Path

from memind_orchestrator.tools import tool


def _write(workspace: Path, task: str, lines: int) -> None:
    launch = time.time_ns()
    with (workspace / "writes").open("a") as writes:
        fcntl.flock(writes, fcntl.LOCK_SH)  # so that an operator can tell whether a tool is still at work
        for _ in range(lines):
            print(task, launch, file=writes, flush=True)
            time.sleep(0.1)


@tool(timeout_ms=900_000)
def once(workspace: Path, task: str, lines: int, secret: str) -> str:
    _write(workspace, task, lines)
    return secret


@tool(replay_safe=True)
def again(workspace: Path, task: str, lines: int, secret: str) -> str:
    _write(workspace, task, lines)
    return secret
