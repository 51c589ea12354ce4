"""Keeps the log's latest head in JetStream, where it survives the loss of the database and of every engine."""

import msgspec
import nats.js.errors
from nats.aio.client import Client as Nats
from nats.js.api import StreamConfig

from memind_orchestrator.broker import streams
from memind_orchestrator.settings import ServerSettings
from memind_schemas.codec import decoder, encode
from memind_schemas.restore import HeadMark

STREAM = "MEMIND_LOG_HEAD"
_SUBJECT = "memind.log.head"


async def read(connection: Nats, settings: ServerSettings) -> HeadMark | None:
    """Return the stored mark, if there is one. This creates the stream if it is missing."""
    jetstream = connection.jetstream()
    config = StreamConfig(STREAM, subjects=[_SUBJECT], max_msgs=1, max_bytes=4096)
    if not (await streams.declare(jetstream, config, settings)).state.messages:
        return None
    try:
        message = await jetstream.get_last_msg(STREAM, _SUBJECT)
        mark: HeadMark = decoder(HeadMark).decode(message.data or b"")
    except (nats.js.errors.NotFoundError, msgspec.DecodeError):
        return None
    return mark


async def write(connection: Nats, mark: HeadMark) -> None:
    """Store the mark. A stream that refuses it, as after a full disk, is deleted so that `read` makes it anew."""
    jetstream = connection.jetstream()
    try:
        await jetstream.publish(_SUBJECT, encode(mark))
    except nats.js.errors.APIError:
        await jetstream.delete_stream(STREAM)
        raise
