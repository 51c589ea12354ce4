"""Loads the tools that a worker's file names: those of its Python modules, and of its MCP servers."""

import importlib
import importlib.util
import sys
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from memind_orchestrator.worker.config import WorkerConfig
from memind_orchestrator.worker.plan_settings import PlanSettings
from memind_orchestrator.worker.steps.tools import ServedTool
from memind_schemas.codec import decode, encode
from memind_schemas.errors import Refusal, SetupError
from memind_schemas.fields import Label
from memind_schemas.plan.steps import TOOL_PREFIX


class Toolbox(NamedTuple):
    """All the tools that a worker serves."""

    from_python: list[ServedTool]
    """Written by the operator, whose `@tool` arguments declare what each may do."""
    from_mcp: list[ServedTool]
    """Listed by MCP servers, and granted nothing but what the operator declares."""
    undeclared: set[str]
    """The names of those whose server has no `tools` table, so that only the catalogue says what they may do."""
    left_out: list[str]
    """The names of the servers' tools that are not served."""


@asynccontextmanager
async def open_toolbox(config: WorkerConfig) -> AsyncIterator[Toolbox]:
    file, settings = config.file, config.plans
    assert settings is not None
    toolbox = Toolbox(list(dict.fromkeys(_python_tools(file, settings))), [], set(), [])
    async with AsyncExitStack() as servers:
        for name, server in settings.mcp.items():
            # The MCP SDK is slow to import, and many workers have no server.
            from memind_orchestrator.worker.steps.mcp_servers import open_server

            try:
                served, left_out = await servers.enter_async_context(open_server(name, server, config))
            except SetupError as error:
                raise SetupError(f"{file}: plans.mcp.{name}: {error}") from None
            toolbox.from_mcp.extend(served)
            toolbox.left_out.extend(left_out)
            if server.tools is None:
                toolbox.undeclared.update(tool.definition.name for tool in served)
        _check_names(file, [tool.definition.name for tool in (*toolbox.from_python, *toolbox.from_mcp)])
        yield toolbox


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


def _check_names(file: Path, names: list[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise SetupError(f"{file}: plans: {count} tools are named {name!r}; rename all but one")
        try:
            decode(encode(TOOL_PREFIX + name), Label)
        except Refusal as refusal:
            raise SetupError(f"{file}: plans: the tool name {name!r}: {refusal.message}") from None
