"""Receives commands from NATS, checks the caller's role, decodes them and adds them to the backlog."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from uuid import uuid4

from nats.aio.msg import Msg

from memind_domain.handlers.portal import RefusePortalEvent, refusal_key
from memind_orchestrator.broker import internal
from memind_orchestrator.broker.reconnecting import ReconnectingConnection
from memind_orchestrator.engine.backlog import Backlog, QueuedCommand, SendReply, discard_reply
from memind_orchestrator.engine.metrics import EngineMetrics
from memind_schemas.base import Record, Request
from memind_schemas.codec import decode, decoded_size, encode
from memind_schemas.commands import COMMANDS, RECORD_PORTAL_EVENT
from memind_schemas.errors import Refusal
from memind_schemas.fields import Id
from memind_schemas.roles import Caller, check_role
from memind_schemas.subjects import inbox_prefix

# The broker rewrites a reply subject from another account to `_R_.…`. Reply only to those and to the services'
# own inboxes, so that a caller cannot make the engine publish elsewhere.
_REPLY_PREFIXES = ("_R_.", f"{inbox_prefix(internal.CORE_USER)}.")


class _Identified(Record):
    event_id: Id


@asynccontextmanager
async def listening(
    urgent: ReconnectingConnection, ordinary: ReconnectingConnection, backlog: Backlog, metrics: EngineMetrics
) -> AsyncIterator[None]:
    """Subscribe to every command for the duration of the block.

    A flood of commands queues in the broker, per connection. Urgent commands such as heartbeats use a separate
    connection, so that they do not wait behind it.
    """
    async with AsyncExitStack() as subscriptions:
        for command in COMMANDS.values():
            broker = urgent if command.urgent else ordinary
            subject = internal.intake_subject("*", command.name)
            await subscriptions.enter_async_context(
                broker.listening(subject, partial(receive, broker, backlog, metrics))
            )
        yield


async def receive(
    broker: ReconnectingConnection, backlog: Backlog, metrics: EngineMetrics, message: Msg
) -> None:
    _, _, sender, name = message.subject.split(".", 3)
    caller = Caller.from_subject_token(sender)
    may_reply = message.reply.startswith(_REPLY_PREFIXES)
    send_reply: SendReply = partial(broker.send, message.reply) if may_reply else discard_reply
    try:
        command = COMMANDS[name]
        send_reply, traceparent = metrics.instrument(name, send_reply, message.headers)
        check_role(caller.role, command.role)
        if command is RECORD_PORTAL_EVENT:
            request = decode_portal_event(message.data)
        else:
            request = decode(message.data, command.request)
        backlog.add(
            QueuedCommand(request, caller.actor, decoded_size(message.data), send_reply, traceparent),
            urgent=command.urgent,
        )
    except Refusal as refusal:
        await send_reply(encode(refusal.failure))


def decode_portal_event(body: bytes, delivery: str | None = None) -> Request:
    """Decode a Portal event. An invalid one becomes a command that logs its refusal, so that readiness sees it."""
    try:
        return decode(body, RECORD_PORTAL_EVENT.request)
    except Refusal as refusal:
        problem = refusal.failure.error
    with suppress(Refusal):
        event_id = decode(body, _Identified).event_id
        return RefusePortalEvent(refusal_key(event_id), event_id, problem)
    return RefusePortalEvent(f"delivery/{delivery or uuid4()}", None, problem)
