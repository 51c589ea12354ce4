"""Sends the engine a command under the lease that an HTTP request names. Only the engine knows if a lease is live."""

from typing import Any

from aiohttp import web

from memind_orchestrator.broker import internal
from memind_orchestrator.broker.reconnecting import ReconnectingConnection
from memind_schemas.codec import decode_parameters, decode_reply, encode
from memind_schemas.commands import Command, ReplyT
from memind_schemas.errors import Refusal
from memind_schemas.execution import LEASE_HEADER
from memind_schemas.roles import Caller


async def send_under_lease(
    broker: ReconnectingConnection,
    caller: Caller,
    command: Command[Any, ReplyT],
    request: web.Request,
    **fields: Any,
) -> ReplyT:
    if LEASE_HEADER not in request.headers:
        raise Refusal("invalid_request", f"{LEASE_HEADER}: send the job's lease token in this header")
    lease: dict[str, Any] = {
        "jobId": request.match_info["jobId"],
        "leaseToken": request.headers[LEASE_HEADER],
    }
    body = encode(decode_parameters({**lease, **fields}, command.request))
    reply = await broker.send_request(internal.intake_subject(caller.subject_token, command.name), body, 5)
    return decode_reply(reply, command.reply)
