"""From a NATS message to a decoded, authorised command in the backlog."""

from functools import partial
from typing import cast

from nats.aio.msg import Msg

from memind_orchestrator.broker import internal
from memind_orchestrator.broker.link import Link
from memind_orchestrator.engine.backlog import Answer, Backlog, Pending
from memind_schemas.codec import decode, encode
from memind_schemas.commands import COMMANDS
from memind_schemas.errors import Refusal
from memind_schemas.roles import Role, check_role
from memind_schemas.subjects import inbox_prefix

SUBJECT = internal.intake("*", ">")

# The broker rewrites a reply subject from another account to `_R_.…`. No other is ours to publish to.
_REPLY_PREFIXES = ("_R_.", f"{inbox_prefix(internal.CORE_USER)}.")


async def receive(link: Link, backlog: Backlog, message: Msg) -> None:
    _, _, actor, name = message.subject.split(".", 3)
    answer: Answer = (
        partial(link.send, message.reply) if message.reply.startswith(_REPLY_PREFIXES) else unheard
    )
    try:
        command = COMMANDS.get(name)
        if command is None:
            raise Refusal("not_found", "there is no such command")
        check_role(cast(Role, actor), command.role)
        request = decode(message.data, command.request)
        backlog.add(Pending(request, actor, len(message.data), answer), urgent=command.urgent)
    except Refusal as refusal:
        await answer(encode(refusal.failure))


async def unheard(reply: bytes) -> None:
    """The answer to a command whose sender asked for none."""
