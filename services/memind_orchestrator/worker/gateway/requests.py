"""Decides which requests the gateway relays to a model."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from memind_orchestrator.worker.gateway.replies import ChatReply, MessagesReply, Reply, ResponsesReply
from memind_orchestrator.worker.model_endpoint import WireFormat


class Route(NamedTuple):
    wire_format: WireFormat
    path: str
    """What follows the provider's base URL."""
    reply: type[Reply] | None
    """None if the route runs no model, and so is free."""


ROUTES = {
    "/v1/chat/completions": Route("openai", "/chat/completions", ChatReply),
    "/v1/responses": Route("openai", "/responses", ResponsesReply),
    "/v1/messages": Route("anthropic", "/v1/messages", MessagesReply),
    "/v1/messages/count_tokens": Route("anthropic", "/v1/messages/count_tokens", None),
}

_AGENT_RUN_TOOLS = ("function", "custom", "local_shell", "apply_patch")
_AGENT_RUN_TOOL_PREFIXES = ("bash_", "computer_", "memory_", "text_editor_")
_REFUSED_FIELDS = (
    # Request fields that make the provider run tools.
    *("container", "mcp_servers", "plugins", "prompt", "search_parameters", "web_search_options"),
    # Fields that choose another model or server, at OpenRouter or a LiteLLM proxy.
    *("api_base", "base_url", "fallbacks", "models", "preset"),
    # The reply, and so its usage, would not come back through the gateway.
    "background",
)
_URL_FIELDS = ("url", "image_url", "file_url", "file_data", "document_url", "video_url")
_PART_FIELDS = ("content", "output", "source", "file", *_URL_FIELDS)


class RefusedRequest(Exception):
    """A request that is not relayed. The message goes to the agent and to the job's log."""


def check_request(content: bytes, model: str) -> dict[str, Any]:
    """Return the parsed body. Raises RefusedRequest unless it only asks `model` for inference."""
    try:
        body = msgspec.json.decode(content, type=dict[str, Any])
        urls = [*_urls([body.get("messages"), body.get("input"), body.get("system")])]
    except (ValueError, msgspec.DecodeError, RecursionError):
        raise RefusedRequest("the request is not a JSON object") from None
    if body.get("model") != model:
        raise RefusedRequest(f"the model {body.get('model')!r:.100} is not the configured one, {model!r}")
    for name in _REFUSED_FIELDS:
        if body.get(name) not in (None, False, []):
            raise RefusedRequest(f"the field {name!r} asks the provider for more than inference")
    tools = body.get("tools") or []
    for tool in tools if isinstance(tools, list) else [tools]:
        kind = str(tool.get("type") or "custom") if isinstance(tool, dict) else str(tool)
        if kind not in _AGENT_RUN_TOOLS and not kind.startswith(_AGENT_RUN_TOOL_PREFIXES):
            raise RefusedRequest(f"the provider itself would run the tool {kind!r:.100}")
    if urls:
        raise RefusedRequest(f"the provider itself would fetch {urls[0]!r:.100}; send the content instead")
    return body


def _urls(part: object) -> Iterator[str]:
    """The addresses of images and files in messages. Text, and the arguments of tool calls, are not searched."""
    if isinstance(part, list):
        for each in part:
            yield from _urls(each)
    elif isinstance(part, dict):
        for name, value in part.items():
            if not isinstance(value, str):
                if name in _PART_FIELDS:
                    yield from _urls(value)
            elif name in _URL_FIELDS and ":" in value[:100] and not value.startswith("data:"):
                yield value
