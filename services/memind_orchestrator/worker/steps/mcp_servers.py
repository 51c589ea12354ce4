"""Sets up one of the MCP servers that a worker's file names, and finds out which tools it has."""

import asyncio
import tempfile
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import aclosing, asynccontextmanager, contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import mcp

from memind_orchestrator.worker.aliases import Workspaces
from memind_orchestrator.worker.config import WorkerConfig
from memind_orchestrator.worker.isolation.sandbox import Sandbox
from memind_orchestrator.worker.plan_settings import McpServer
from memind_orchestrator.worker.steps.mcp_connections import (
    CONNECT_SECONDS,
    Connections,
    Endpoint,
    RemoteServer,
    UnconfinedServer,
)
from memind_orchestrator.worker.steps.mcp_tools import catalogue_name, list_tools, serve_tools
from memind_orchestrator.worker.steps.server_sandbox import SandboxedServer, ServerLauncher
from memind_orchestrator.worker.steps.tools import ServedTool
from memind_schemas.errors import SetupError
from memind_schemas.plan.steps import NodeFailure

_MAX_WORKSPACES_TRIED = 8
_SANDBOX_ADVICE = (
    "The server runs in a sandbox: name its folder as {workspace}, and give it what else it needs "
    "with read_only and network, or set sandbox = false"
)


class ServerTools(NamedTuple):
    served: list[ServedTool]
    left_out: list[str]
    """The catalogue names of the server's other tools."""


@asynccontextmanager
async def open_server(name: str, server: McpServer, config: WorkerConfig) -> AsyncIterator[ServerTools]:
    """Raises SetupError. On exit, every launch of the server has ended."""
    sandbox = Sandbox(True, config.private_directories, config.copies.dir / "etc")
    endpoint_for = await asyncio.to_thread(_endpoints, server, config, sandbox)
    try:
        async with aclosing(Connections(server, endpoint_for)) as connections:
            try:
                async with asyncio.timeout(CONNECT_SECONDS):
                    if server.is_per_workspace:
                        listed = await _list_in_some_folder(server, endpoint_for, config)
                    else:
                        listed = await list_tools(connections, config.file.parent)
            except TimeoutError:
                raise SetupError(f"it did not list its tools within {CONNECT_SECONDS} s") from None
            except NodeFailure as failure:
                advice = f"\n{_SANDBOX_ADVICE}" if server.is_sandboxed else ""
                raise SetupError(failure.result.message + advice) from None
            served = list(serve_tools(name, server, connections, listed))
            names = {catalogue_name(name, tool.name) for tool in listed}
            yield ServerTools(served, sorted(names - {tool.definition.name for tool in served}))
    finally:
        await sandbox.supervisors.close()


def _endpoints(server: McpServer, config: WorkerConfig, sandbox: Sandbox) -> Callable[[Path], Endpoint]:
    if url := server.url:
        return lambda workspace: RemoteServer(url)
    if server.is_sandboxed:
        return partial(SandboxedServer, ServerLauncher(server, config, sandbox))
    return partial(UnconfinedServer, server)


async def _list_in_some_folder(
    server: McpServer, endpoint_for: Callable[[Path], Endpoint], config: WorkerConfig
) -> list[mcp.Tool]:
    """Launch the server in an empty repository or, if it will not start there, in one workspace after another."""
    with _empty_repository() as empty:
        for workspace in (empty, *islice(Workspaces(config.workspaces).folders(), _MAX_WORKSPACES_TRIED)):
            async with aclosing(Connections(server, endpoint_for)) as connections:
                try:
                    return await list_tools(connections, workspace)
                except NodeFailure as failure:
                    last_failure = failure
    raise last_failure


@contextmanager
def _empty_repository() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="memind-server-") as temporary:
        git = Path(temporary).resolve() / ".git"
        for folder in ("objects", "refs"):
            (git / folder).mkdir(parents=True)
        (git / "HEAD").write_text("ref: refs/heads/main\n")
        yield git.parent
