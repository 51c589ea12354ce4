"""Keeps the log's latest head in JetStream, where it survives the loss of the database and of every engine."""

import msgspec
from nats.aio.client import Client as Nats
from nats.js.api import StreamConfig

from memind_orchestrator.broker import streams
from memind_orchestrator.settings import ServerSettings
from memind_schemas.codec import decoder, encode
from memind_schemas.restore import Mark

STREAM = "MEMIND_LOG_HEAD"
_SUBJECT = "memind.log.head"


async def read(connection: Nats, settings: ServerSettings) -> Mark | None:
    """Return the stored mark, if there is one. This creates the stream if it is missing."""
    jetstream = connection.jetstream()
    config = StreamConfig(STREAM, subjects=[_SUBJECT], max_msgs=1, max_bytes=4096)
    if not (await streams.declare(jetstream, config, settings)).state.messages:
        return None
    message = await jetstream.get_last_msg(STREAM, _SUBJECT)
    try:
        mark: Mark = decoder(Mark).decode(message.data or b"")
    except msgspec.DecodeError:
        return None
    return mark


async def write(connection: Nats, mark: Mark) -> None:
    await connection.jetstream().publish(_SUBJECT, encode(mark))
