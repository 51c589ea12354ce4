"""Makes the tools of an MCP server available to plans."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial

import mcp
from mcp.types import (
    AudioContent,
    BlobResourceContents,
    CallToolResult,
    EmbeddedResource,
    ImageContent,
    TextContent,
    TextResourceContents,
)

from memind_orchestrator.evaluators.json_schema import violations
from memind_orchestrator.worker.steps.tools import ServedTool, ToolCallContext, output_fields
from memind_schemas.plan.catalogue import Tool
from memind_schemas.plan.steps import CallTool, NodeFailure
from memind_schemas.plan.values import Json


@asynccontextmanager
async def mcp_tools(
    server: mcp.StdioServerParameters | str, prefix: str = ""
) -> AsyncIterator[list[ServedTool]]:
    """Connect to a server and yield its tools. `server` is a command to launch, or a Streamable HTTP URL."""
    connection = _Connection(server)
    try:
        client = await connection.client()
        page = await client.list_tools()
        listed = list(page.tools)
        while page.next_cursor:
            page = await client.list_tools(cursor=page.next_cursor)
            listed += page.tools
        yield [ServedTool(_describe(tool, prefix), partial(_invoke, connection, tool)) for tool in listed]
    finally:
        await connection.close()


class _Connection:
    """A connection to one MCP server, which reconnects or relaunches the server if it has died."""

    def __init__(self, server: mcp.StdioServerParameters | str) -> None:
        self.is_remote = isinstance(server, str)
        self._server = server
        self._task: asyncio.Task[None] | None = None
        self._opened: asyncio.Future[mcp.Client] | None = None
        self._closing = asyncio.Event()
        self._reconnecting = asyncio.Lock()

    async def client(self) -> mcp.Client:
        """Return a client whose server has just answered a request.

        Without this check, a call to a server that was already dead would look like a call that crashed it.
        """
        if opened := self._opened:
            with suppress(Exception):
                client = await asyncio.shield(opened)
                await client.session.list_tools()
                return client
        async with self._reconnecting:
            if self._opened is opened:
                await self.close()
                self._opened, self._closing = asyncio.Future(), asyncio.Event()
                self._task = asyncio.create_task(self._hold_open(self._opened, self._closing))
        assert self._opened is not None
        return await asyncio.shield(self._opened)

    async def close(self) -> None:
        if self._task and self._opened:
            self._closing.set()
            if not self._opened.done():
                self._task.cancel()
            await asyncio.wait([self._task])

    async def _hold_open(self, opened: asyncio.Future[mcp.Client], closing: asyncio.Event) -> None:
        """Keep the client open until `closing` is set. The SDK requires one task to both enter and exit it."""
        try:
            # `_invoke` validates results instead, with a validator that cannot hang or fetch a URL.
            async with mcp.Client(self._server, validate_tool_results=False) as client:
                opened.set_result(client)
                await closing.wait()
        except Exception as error:
            while isinstance(error, ExceptionGroup):
                error = error.exceptions[0]
            if not opened.done():
                opened.set_exception(NodeFailure.of("unavailable", error))


def _describe(tool: mcp.Tool, prefix: str) -> Tool:
    """The tool's catalogue entry. The server's own hints are ignored: only the operator grants trust."""
    return Tool(
        name=prefix + tool.name,
        description=tool.description or "",
        arguments=tool.input_schema,
        returns="json" if tool.output_schema else "text",
        outputs=output_fields(tool.output_schema or {}),
        untrusted=True,
    )


async def _call(
    connection: _Connection, name: str, call: CallTool, context: ToolCallContext
) -> CallToolResult:
    """Make the call, and track in `context` whether it is known to have stopped.

    It may still be running if it was cancelled, or if a remote server did not answer.
    """
    client = await connection.client()
    meta: Json = {"idempotencyKey": context.idempotency_key}
    context.activities.append(ended := asyncio.Future[None]())
    try:
        result = await client.call_tool(name, call.args, meta=meta)
    except Exception:
        if not connection.is_remote:
            ended.set_result(None)
        raise
    ended.set_result(None)
    return result


async def _invoke(connection: _Connection, tool: mcp.Tool, call: CallTool, context: ToolCallContext) -> Json:
    result = await _call(connection, tool.name, call, context)
    if result.is_error:
        raise NodeFailure("tool_error", _text(result) or "the tool failed, and did not say why")
    if call.returns in ("text", "artifact"):
        text = _text(result)
        if result.content and text is None:
            raise NodeFailure("output_schema_violation", "the tool returned no text; catalogue it as media")
        return text or ""
    if call.returns != "json":
        return _media(result)
    if result.structured_content is None:
        raise NodeFailure("output_schema_violation", "the tool returned no structure; catalogue it as text")
    if problems := violations(tool.output_schema or {}, result.structured_content):
        raise NodeFailure("output_schema_violation", "; ".join(problems))
    return result.structured_content


def _text(result: CallToolResult) -> str | None:
    parts = (block.resource if isinstance(block, EmbeddedResource) else block for block in result.content)
    texts = [part.text for part in parts if isinstance(part, TextContent | TextResourceContents)]
    return "\n".join(texts) if texts else None


def _media(result: CallToolResult) -> Json:
    for block in result.content:
        if isinstance(block, ImageContent | AudioContent):
            return {"mediaType": block.mime_type, "base64": block.data}
        if isinstance(block, EmbeddedResource) and isinstance(block.resource, BlobResourceContents):
            return {"mediaType": block.resource.mime_type, "base64": block.resource.blob}
    raise NodeFailure("output_schema_violation", "the tool returned no media; catalogue it as text")
