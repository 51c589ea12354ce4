"""Relays commands to the engine. The api decides nothing, so a command behaves the same over HTTP and NATS."""

from collections.abc import Mapping
from typing import Any

from aiohttp import web
from msgspec import Raw

from memind_orchestrator.api import responses
from memind_orchestrator.api.access import require_role
from memind_orchestrator.broker import internal
from memind_orchestrator.broker.reconnecting import ReconnectingConnection
from memind_orchestrator.runtime import tracing
from memind_schemas.base import Record
from memind_schemas.codec import check_size, decode, decode_reply, encode, long_poll_seconds
from memind_schemas.commands import Command
from memind_schemas.errors import Refusal

ENGINE_TIMEOUT_SECONDS = 4.0
"""A command sent to an engine that has just died gets no reply. After this long a standby leads, so a retry works."""


class _Outcome(Record):
    created: bool = False


async def relay(
    broker: ReconnectingConnection,
    command: Command[Any, Any],
    request: web.Request,
) -> web.Response:
    caller = require_role(request, command.role)
    if request.query:
        raise Refusal("invalid_request", "a command takes no query string; put its fields in the JSON body")
    check_size(request.content_length or 0, command.request)
    body = await _read_body(request, command) or b"{}"
    if request.match_info:
        body = _with_path_fields(body, request.match_info)
    check_size(len(body), command.request)
    seconds = ENGINE_TIMEOUT_SECONDS + long_poll_seconds(body, command.request)
    try:
        reply = await broker.send_request(
            internal.intake_subject(caller.subject_token, command.name), body, seconds, tracing.headers()
        )
    except Refusal as outage:
        raise Refusal("unavailable", f"no engine answered ({outage.message}); send it again") from None
    return responses.json(reply, 201 if decode_reply(reply, _Outcome).created else 200)


async def _read_body(request: web.Request, command: Command[Any, Any]) -> bytes:
    """Read the body up to this command's own limit, which may be above the server's."""
    body = bytearray()
    async for chunk in request.content.iter_any():
        body += chunk
        check_size(len(body), command.request)
    return bytes(body)


def _with_path_fields(body: bytes, path: Mapping[str, str]) -> bytes:
    """Merge the route's path parameters into the JSON body."""
    fields = decode(body, dict[str, Raw])
    for name, value in path.items():
        if name in fields and decode(bytes(fields[name]), object) != value:
            raise Refusal("invalid_request", f"{name}: the body and the path disagree")
    return encode({**fields, **path})
