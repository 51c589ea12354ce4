"""Serves the agent's tools over standard input and output."""

from collections.abc import Collection
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from memind_orchestrator.client import Client
from memind_orchestrator.evaluators.json_schema import schema_of
from memind_orchestrator.mcp.guide import INSTRUCTIONS
from memind_orchestrator.mcp.tools import TOOLS, AgentTool
from memind_orchestrator.settings import ClientSettings, load
from memind_schemas.codec import decode, encode
from memind_schemas.errors import SETTING_PREFIX, Refusal, SetupError


async def serve(tiers: Collection[str], data_dir: Path | None) -> None:
    settings = load(ClientSettings, data_dir)
    if not (token := settings.token("agent")):  # Never fall back to the admin token, which can approve.
        raise SetupError(f"{SETTING_PREFIX}AGENT_TOKEN: is not set")
    if not (settings.url or settings.nats_url):
        raise SetupError(f"no deployment is known: run `memind-orchestrator up`, or set {SETTING_PREFIX}URL")
    tools = {name: tool for name, tool in TOOLS.items() if tool.tier in tiers}
    async with Client(token=token, url=settings.url, nats_url=settings.nats_url, role="agent") as client:
        server = Server(
            "memind-orchestrator",
            instructions=INSTRUCTIONS,
            on_list_tools=partial(_list, tools),
            on_call_tool=partial(_call, tools, client),
        )
        async with stdio_server() as (reading, writing):
            await server.run(reading, writing, server.create_initialization_options())


async def _list(tools: dict[str, AgentTool], context: Any, parameters: Any) -> types.ListToolsResult:
    described = [
        types.Tool(
            name=name,
            description=tool.description,
            input_schema=schema_of(tool.arguments),
            annotations=types.ToolAnnotations(
                read_only_hint=tool.tier == "read" or name.startswith(("list_", "describe_"))
            ),
        )
        for name, tool in tools.items()
    ]
    return types.ListToolsResult(tools=described)


async def _call(
    tools: dict[str, AgentTool], client: Client, context: Any, call: types.CallToolRequestParams
) -> types.CallToolResult:
    try:
        if (tool := tools.get(call.name)) is None:
            raise Refusal("not_found", f"there is no such tool; use one of {', '.join(tools)}")
        answer = encode(await tool.perform(client, decode(encode(call.arguments or {}), tool.arguments)))
    except Refusal as refusal:
        return types.CallToolResult(content=[types.TextContent(text=str(refusal))], is_error=True)
    text = types.TextContent(text=answer.decode())
    return types.CallToolResult(content=[text], structured_content=msgspec.json.decode(answer))
