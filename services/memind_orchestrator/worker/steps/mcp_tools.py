"""Makes the tools of an MCP server available to plans."""

import asyncio
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import mcp
import msgspec
from mcp.types import (
    AudioContent,
    BlobResourceContents,
    CallToolResult,
    ContentBlock,
    EmbeddedResource,
    ImageContent,
    ResourceLink,
    TextContent,
    TextResourceContents,
)

from memind_orchestrator.evaluators.json_schema import schema_problem, violations
from memind_orchestrator.runtime.process import log
from memind_orchestrator.worker.plan_settings import McpServer, McpToolSettings
from memind_orchestrator.worker.steps.mcp_connections import Connection, Connections
from memind_orchestrator.worker.steps.tools import ServedTool, ToolCallContext, output_fields
from memind_schemas.errors import SetupError
from memind_schemas.plan.catalogue import MAX_TOOL_NAME_LENGTH, Tool
from memind_schemas.plan.steps import CallTool, NodeFailure
from memind_schemas.plan.values import Json, JsonObject, json_problem

_MAX_PAGES = 100
_CONNECTION_LOST = (mcp.ConnectionClosedError, mcp.SessionNotFoundError)
_NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_.:-]")


async def list_tools(connections: Connections, workspace: Path) -> list[mcp.Tool]:
    """Raises NodeFailure if the server cannot be reached."""
    async with connections.use(workspace) as connection:
        try:
            return await _all_pages(await connection.client())
        except Exception as error:
            raise connection.failure("the server did not list its tools", error) from None


async def _all_pages(client: mcp.Client) -> list[mcp.Tool]:
    tools: dict[str, mcp.Tool] = {}
    cursors: list[str | None] = [None]
    while True:
        page = await client.list_tools(cursor=cursors[-1])
        tools |= {tool.name: tool for tool in page.tools}
        if not page.next_cursor:
            break
        if page.next_cursor in cursors or len(cursors) == _MAX_PAGES:
            log.warning("mcp_tool_list_cut_short", cause="its cursor repeats or never ends", tools=len(tools))
            break
        cursors.append(page.next_cursor)
    return list(tools.values())


def catalogue_name(server_name: str, tool_name: str) -> str:
    return f"{server_name}.{_NOT_IN_A_NAME.sub('_', tool_name)}"


def serve_tools(
    server_name: str, server: McpServer, connections: Connections, listed: Iterable[mcp.Tool]
) -> Iterator[ServedTool]:
    """The tools to serve. One that the catalogue cannot hold is left out, so that the others still work."""
    offered = {tool.name: tool for tool in listed}
    chosen = dict.fromkeys(offered, McpToolSettings()) if server.tools is None else server.tools
    if unknown := chosen.keys() - offered.keys():
        raise SetupError(f"tools: the server has no {min(unknown)!r}; choose from {', '.join(offered)}")
    taken = {f"{server_name}.{name}": name for name in chosen}
    for own_name, declared in chosen.items():
        tool, name = offered[own_name], catalogue_name(server_name, own_name)
        if taken.setdefault(name, own_name) != own_name:
            problem: str | None = f"another tool is named {name}"
        else:
            problem = _problem(name, tool)
        if problem and server.tools is not None:
            raise SetupError(f"tools: {own_name!r} cannot be served: {problem}")
        if problem:
            log.warning("mcp_tool_left_out", server=server_name, tool=own_name[:200], cause=problem)
            continue
        yield ServedTool(_describe(name, tool, declared, server), partial(_invoke, connections, tool))


def _problem(name: str, tool: mcp.Tool) -> str | None:
    if len(name) > MAX_TOOL_NAME_LENGTH:
        return f"its name is over {MAX_TOOL_NAME_LENGTH} characters"
    if problem := json_problem([tool.description, tool.input_schema, tool.output_schema]):
        return f"its definition {problem}"
    problem = schema_problem(tool.input_schema) or schema_problem(tool.output_schema or {})
    return problem and f"its schema is invalid: {problem}"


def _describe(name: str, tool: mcp.Tool, declared: McpToolSettings, server: McpServer) -> Tool:
    """The tool's catalogue entry. The server's own hints are ignored: only the operator grants trust."""
    return Tool(
        name=name,
        description=tool.description or "",
        arguments=tool.input_schema,
        returns="artifact" if declared.artifact else "json" if tool.output_schema else "text",
        artifact_format=declared.artifact or "text",
        outputs=() if declared.artifact else output_fields(tool.output_schema or {}),
        authority=declared.authority,
        replay_safe=declared.replay_safe,
        declassifies=declared.declassifies,
        untrusted=declared.untrusted,
        timeout_ms=declared.timeout_ms,
        sandbox=server.tool_sandbox,
    )


async def _invoke(connections: Connections, tool: mcp.Tool, call: CallTool, context: ToolCallContext) -> Json:
    async with connections.use(context.workspace) as connection:
        result = await _call(connection, tool.name, call, context)
    if result.is_error:
        raise NodeFailure("tool_error", _text(result) or "the tool failed, and did not say why")
    if call.returns == "json":
        return _structure(result, tool)
    if call.returns not in ("text", "artifact"):
        return _media(result)
    text = _text(result)
    if result.content and text is None:
        raise NodeFailure("output_schema_violation", "the tool returned no text; catalogue it as media")
    return text or ""


async def _call(
    connection: Connection, name: str, call: CallTool, context: ToolCallContext
) -> CallToolResult:
    """Make the call, and track in `context` whether it is known to have stopped.

    It may still be running if a remote server did not answer, or if it was cancelled and its server cannot be killed.
    """
    endpoint = connection.endpoint
    meta: Json = {"idempotencyKey": context.idempotency_key}
    context.activities.append(ended := asyncio.Future[None]())

    def end_with_the_server() -> None:
        connection.retire()
        connection.lifetime.add_done_callback(lambda _: ended.set_result(None))

    try:
        client = await connection.client()
    except BaseException:
        if endpoint.can_be_killed:  # It runs from its launch, and only the end of a call would pause it.
            end_with_the_server()
        else:
            ended.set_result(None)
        raise
    try:
        await endpoint.before_call()
        answer = await _answer(client, name, call.args, meta)
        if isinstance(answer, CallToolResult) and _has_only_links(answer, call):
            answer.content = await _follow_links(client, answer.content)
        await endpoint.after_call()
    except asyncio.CancelledError:
        if endpoint.can_be_killed:
            end_with_the_server()
        raise
    except Exception as error:
        connection.retire()
        if endpoint.ends_with_connection:
            end_with_the_server()
            connection.close()
            await asyncio.wait([ended])
        raise connection.failure("the server failed during the call", error) from None
    # A remote server's error may have come from a proxy that gave up waiting.
    if isinstance(answer, CallToolResult) or endpoint.ends_with_connection:
        ended.set_result(None)
    if isinstance(answer, NodeFailure):
        raise answer
    return answer


async def _answer(
    client: mcp.Client, name: str, args: JsonObject, meta: Json
) -> CallToolResult | NodeFailure:
    """What the server answered, even if that is an error or malformed. Raises only if the connection is lost."""
    try:
        return await client.call_tool(name, args, meta=meta)
    except _CONNECTION_LOST:
        raise
    except Exception as error:
        return NodeFailure.of("tool_error", error)


def _has_only_links(result: CallToolResult, call: CallTool) -> bool:
    if result.is_error or (call.returns == "json" and result.structured_content is not None):
        return False
    return all(isinstance(block, ResourceLink) for block in result.content)


async def _follow_links(client: mcp.Client, links: Iterable[ContentBlock]) -> list[ContentBlock]:
    """Read each linked resource from the server. If the server will not give one, its URI is the data."""
    blocks: list[ContentBlock] = []
    for link in links:
        assert isinstance(link, ResourceLink)
        try:
            read = await client.read_resource(link.uri, cache_mode="bypass")
        except _CONNECTION_LOST:
            raise
        except mcp.MCPError:
            blocks.append(TextContent(text=link.uri))
        else:
            blocks += [EmbeddedResource(resource=resource) for resource in read.contents]
    return blocks


def _text(result: CallToolResult) -> str | None:
    parts = (block.resource if isinstance(block, EmbeddedResource) else block for block in result.content)
    texts = [part.text for part in parts if isinstance(part, TextContent | TextResourceContents)]
    if not any(texts) and result.structured_content is not None:
        return msgspec.json.encode(result.structured_content).decode()
    return "\n".join(texts) if texts else None


def _structure(result: CallToolResult, tool: mcp.Tool) -> Json:
    value = result.structured_content
    if value is None:
        with suppress(ValueError, RecursionError):
            value = msgspec.json.decode(_text(result) or "")
    if value is None:
        kind = "media" if result.content and _text(result) is None else "text"
        raise NodeFailure("output_schema_violation", f"the tool returned no JSON; catalogue it as {kind}")
    if problems := violations(tool.output_schema or {}, value):
        raise NodeFailure("output_schema_violation", "; ".join(problems))
    return value


def _media(result: CallToolResult) -> Json:
    for block in result.content:
        if isinstance(block, ImageContent | AudioContent):
            return {"mediaType": block.mime_type, "base64": block.data}
        if isinstance(block, EmbeddedResource) and isinstance(block.resource, BlobResourceContents):
            return {"mediaType": block.resource.mime_type, "base64": block.resource.blob}
    raise NodeFailure("output_schema_violation", "the tool returned no media; catalogue it as text")
