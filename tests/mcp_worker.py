"""A worker's MCP servers, opened from a real worker's file and called as its steps call them."""

import json
import subprocess
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from memind_orchestrator.worker.config import load_config
from memind_orchestrator.worker.steps.runner import StepRunner
from memind_orchestrator.worker.steps.toolbox import Toolbox, open_toolbox
from memind_orchestrator.worker.steps.tools import ToolCallContext
from memind_schemas.plan.steps import CallTool, Step


def git(folder, *arguments):
    done = subprocess.run(["git", "-C", folder, *arguments], check=True, capture_output=True, text=True)
    return done.stdout.strip()


def make_repository(folder):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "a.md").write_text(f"in {folder.name}\n")
    git(folder, "init", "-qb", "main")
    git(folder, "config", "user.name", "Ada")
    git(folder, "config", "user.email", "ada@example.com")
    git(folder, "add", ".")
    git(folder, "commit", "-qm", "First")


def server_table(name, **keys):
    return f"[plans.mcp.{name}]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())


def worker_file(folder, servers):
    """The file of a worker whose workspaces, `one` and `two`, are repositories in `folder`."""
    for alias in ("one", "two"):
        if not (folder / alias).exists():
            make_repository(folder / alias)
    (folder / "worker.toml").write_text(
        f'root = "."\nworkspaces.one = "one"\nworkspaces.two = "two"\n{servers}'
    )
    return folder / "worker.toml"


@dataclass
class McpWorker:
    folder: Path
    toolbox: Toolbox
    last_context: ToolCallContext | None = None

    @property
    def tools(self):
        return {tool.definition.name: tool.definition for tool in self.toolbox.from_mcp}

    async def call(self, name, /, *, workspace="one", timeout_ms=30_000, approved=None, **args):
        """`approved` holds the fields in which the approved definition differs from the worker's."""
        tool = replace(self.tools[name], **(approved or {}))
        task = CallTool(name, args, tool.arguments, tool.returns, sandbox=tool.sandbox)
        self.last_context = ToolCallContext("key", self.folder / workspace)
        step = Step(1, 1, "node", "key", timeout_ms, task)
        return await StepRunner(self.toolbox.from_mcp).run(step, self.last_context)


@asynccontextmanager
async def mcp_worker(folder, servers):
    async with open_toolbox(load_config(worker_file(folder, servers))) as toolbox:
        yield McpWorker(folder, toolbox)
