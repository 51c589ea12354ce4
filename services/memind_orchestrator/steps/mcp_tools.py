"""Serves the tools of an MCP server."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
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

from memind_orchestrator.steps.tools import ServedTool, output_fields
from memind_orchestrator.steps.validators import violations
from memind_schemas.plan.catalogue import Tool
from memind_schemas.plan.steps import CallTool, NodeFailure
from memind_schemas.plan.values import Json


@asynccontextmanager
async def mcp_tools(
    server: mcp.StdioServerParameters | str, prefix: str = ""
) -> AsyncIterator[list[ServedTool]]:
    """`server` is a command to launch, or the URL of a Streamable HTTP endpoint."""
    # Results are validated here instead, by a validator that cannot stall or fetch.
    async with mcp.Client(server, validate_tool_results=False) as client:
        page = await client.list_tools()
        listed = list(page.tools)
        while page.next_cursor:
            page = await client.list_tools(cursor=page.next_cursor)
            listed += page.tools
        yield [ServedTool(_describe(tool, prefix), partial(_invoke, client, tool)) for tool in listed]


def _describe(tool: mcp.Tool, prefix: str) -> Tool:
    """A server's hints about itself grant nothing: replay safety, trust and authority are the operator's."""
    return Tool(
        name=prefix + tool.name,
        description=tool.description or "",
        arguments=tool.input_schema,
        returns="json" if tool.output_schema else "text",
        outputs=output_fields(tool.output_schema or {}),
        untrusted=True,
    )


async def _invoke(client: mcp.Client, tool: mcp.Tool, call: CallTool, idempotency_key: str) -> Json:
    meta: Json = {"idempotencyKey": idempotency_key}
    result = await client.call_tool(tool.name, call.args, meta=meta)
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
