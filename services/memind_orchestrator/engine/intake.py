"""From a NATS message to a decoded, authorised command in the backlog."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from uuid import uuid4

from nats.aio.msg import Msg

from memind_domain.handlers.portal import RefusePortalEvent
from memind_orchestrator.broker import internal
from memind_orchestrator.broker.reconnecting import ReconnectingConnection
from memind_orchestrator.engine.backlog import Backlog, QueuedCommand, SendReply, discard_reply
from memind_orchestrator.engine.metrics import EngineMetrics
from memind_schemas.base import Record, Request
from memind_schemas.codec import decode, encode
from memind_schemas.commands import COMMANDS, RECORD_PORTAL_EVENT
from memind_schemas.errors import Refusal
from memind_schemas.fields import Id
from memind_schemas.roles import Caller, check_role
from memind_schemas.subjects import inbox_prefix

# The broker rewrites a reply subject from another account to `_R_.…`. No other is ours to publish to.
_REPLY_PREFIXES = ("_R_.", f"{inbox_prefix(internal.CORE_USER)}.")


class _Identified(Record):
    event_id: Id


@asynccontextmanager
async def listening(
    urgent: ReconnectingConnection, ordinary: ReconnectingConnection, backlog: Backlog, meter: EngineMetrics
) -> AsyncIterator[None]:
    """A flood queues in the broker, on its connection. Heartbeats would wait there too, so they have their own."""
    async with AsyncExitStack() as subscriptions:
        for command in COMMANDS.values():
            link, subject = urgent if command.urgent else ordinary, internal.intake_subject("*", command.name)
            await subscriptions.enter_async_context(
                link.listening(subject, partial(receive, link, backlog, meter))
            )
        yield


async def receive(link: ReconnectingConnection, backlog: Backlog, meter: EngineMetrics, message: Msg) -> None:
    _, _, sender, name = message.subject.split(".", 3)
    caller = Caller.from_subject_token(sender)
    heard = message.reply.startswith(_REPLY_PREFIXES)
    answer: SendReply = partial(link.send, message.reply) if heard else discard_reply
    try:
        command = COMMANDS[name]
        answer, traceparent = meter.timing(name, answer, message.headers)
        check_role(caller.role, command.role)
        if command is RECORD_PORTAL_EVENT:
            request = portal_event(message.data)
        else:
            request = decode(message.data, command.request)
        backlog.add(
            QueuedCommand(request, caller.actor, len(message.data), answer, traceparent),
            urgent=command.urgent,
        )
    except Refusal as refusal:
        await answer(encode(refusal.failure))


def portal_event(body: bytes, delivery: str | None = None) -> Request:
    """The event or, if it is bad, the command to note that: a hole in the evidence must show."""
    try:
        return decode(body, RECORD_PORTAL_EVENT.request)
    except Refusal as refusal:
        problem = refusal.failure.error
    with suppress(Refusal):
        event_id = decode(body, _Identified).event_id
        return RefusePortalEvent(f"event/{event_id}", event_id, problem)
    return RefusePortalEvent(f"delivery/{delivery or uuid4()}", None, problem)
