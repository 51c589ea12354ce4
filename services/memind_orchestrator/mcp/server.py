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
from memind_orchestrator.mcp.tools import TOOLS, AgentTool
from memind_orchestrator.settings import ClientSettings, load
from memind_schemas.codec import decode, encode
from memind_schemas.errors import SETTING_PREFIX, Refusal, SetupError
from memind_schemas.plan.definitions import DEFINITIONS

_INSTRUCTIONS = """\
Stage your work as a plan: a graph of steps without loops. A person reads and approves it, and only then does it run.
Start from list_templates or list_callable_tools, build the plan, and end with submit_plan.

A plan has one entry node. Node ids are [a-z0-9_]+. An edge's handle is always (on success), error, match or no_match
(from a branch), case_LABEL (from a select) or default. A node that N routes reach runs N times, unless it is a join.
{"$ref": {"node": ID, "path": FIELD}} stands for an earlier output, in a call's args or among a prompt's parts.
The entry's input and untrusted results may reach a call only through a tool that declassifies them.
A call must claim its tool's authority, and say replaySafe and onIndeterminate.
A structured predicate is {"path": "NODE.FIELD", "op": "eq", "value": ...}, or all, any or not of others.
A transform's steps are verbs such as artifact_grep, artifact_json_get and artifact_md_headings.

The definition of each kind of node, as JSON Schema:
"""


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
            instructions=_INSTRUCTIONS + _definitions(),
            on_list_tools=partial(_list, tools),
            on_call_tool=partial(_call, tools, client),
        )
        async with stdio_server() as (reading, writing):
            await server.run(reading, writing, server.create_initialization_options())


def _definitions() -> str:
    schemas, shared = msgspec.json.schema_components(DEFINITIONS.values())
    return encode({**dict(zip(DEFINITIONS, schemas, strict=True)), "$defs": shared}).decode()


async def _list(tools: dict[str, AgentTool], context: Any, parameters: Any) -> types.ListToolsResult:
    described = [
        types.Tool(
            name=name,
            description=tool.description,
            input_schema=schema_of(tool.arguments),
            annotations=types.ToolAnnotations(read_only_hint=tool.tier == "read"),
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
