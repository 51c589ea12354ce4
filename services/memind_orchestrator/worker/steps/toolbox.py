"""Loads the tools that a worker's file names: those of its Python modules, and of its MCP servers."""

import asyncio
import importlib
import importlib.util
import os
import sys
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from memind_orchestrator.worker.plan_settings import McpServer, PlanSettings
from memind_orchestrator.worker.steps.tools import ServedTool
from memind_schemas.codec import decode, encode
from memind_schemas.errors import Refusal, SetupError
from memind_schemas.fields import Label
from memind_schemas.plan.steps import TOOL_PREFIX, NodeFailure

_LAUNCH_SECONDS = 60


class Toolbox(NamedTuple):
    """All the tools that a worker serves."""

    from_python: list[ServedTool]
    """Written by the operator, whose `@tool` arguments declare what each may do."""
    from_mcp: list[ServedTool]
    """Listed by MCP servers, and untrusted until the operator says otherwise in the catalogue."""


@asynccontextmanager
async def open_toolbox(file: Path, settings: PlanSettings) -> AsyncIterator[Toolbox]:
    from_python, from_mcp = list(dict.fromkeys(_python_tools(file, settings))), []
    async with AsyncExitStack() as servers:
        for name, server in settings.mcp.items():
            try:
                async with asyncio.timeout(_LAUNCH_SECONDS):
                    from_mcp += await _launch(name, server, servers)
            except (NodeFailure, TimeoutError) as error:
                cause = error.result.message if isinstance(error, NodeFailure) else "it did not answer"
                raise SetupError(f"{file}: plans.mcp.{name}: {cause}") from None
        _check_names(file, [tool.definition.name for tool in (*from_python, *from_mcp)])
        yield Toolbox(from_python, from_mcp)


def _python_tools(file: Path, settings: PlanSettings) -> Iterator[ServedTool]:
    sources: list[Path | str] = [*settings.tool_files, *settings.tool_modules]
    for source in sources:
        try:
            module = _run_file(source) if isinstance(source, Path) else importlib.import_module(source)
        except Exception as error:
            raise SetupError(
                f"{file}: plans: cannot load {source}: {type(error).__name__}: {error}"
            ) from None
        if not (tools := [each for each in vars(module).values() if isinstance(each, ServedTool)]):
            raise SetupError(f"{file}: plans: {source} has no tool; decorate a function with @tool()")
        yield from tools


def _run_file(path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(f"memind_tools_{len(sys.modules)}", path)
    if spec is None or spec.loader is None:
        raise ImportError("it is not a .py file")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


async def _launch(name: str, server: McpServer, servers: AsyncExitStack) -> list[ServedTool]:
    from mcp import StdioServerParameters

    from memind_orchestrator.worker.steps.mcp_tools import mcp_tools

    env = server.env | {variable: os.environ[variable] for variable in server.secret_env}
    address = server.url or StdioServerParameters(
        command=server.program or "", args=list(server.args), env=env, cwd=server.cwd
    )
    return await servers.enter_async_context(mcp_tools(address, f"{name}."))


def _check_names(file: Path, names: list[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise SetupError(f"{file}: plans: {count} tools are named {name!r}; rename all but one")
        try:
            decode(encode(TOOL_PREFIX + name), Label)
        except Refusal as refusal:
            raise SetupError(f"{file}: plans: the tool name {name!r}: {refusal.message}") from None
