"""Creates, identifies and deletes JetStream streams, and publishes to them in bulk."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress

import msgspec
import nats.js.errors
from nats.aio.client import Client as Nats
from nats.aio.msg import Msg
from nats.js import JetStreamContext
from nats.js.api import RawStreamMsg, StreamConfig, StreamInfo

from memind_orchestrator.broker.stream_info import identity, is_clustered
from memind_orchestrator.runtime.process import log
from memind_orchestrator.settings import ProjectorSettings, ServerSettings
from memind_schemas.base import Record
from memind_schemas.codec import decoder
from memind_schemas.errors import SETTING_PREFIX, Refusal, SetupError
from memind_schemas.subjects import PROJECTION_PREFIX, PROJECTION_STREAM

_ACK_SECONDS = 10

MAX_CONSUMERS = 100_000
"""Each subscription is a consumer. Newer servers allow only 1,000 unless the stream names a number."""

# JetStream's error codes.
_NO_ROOM = 10047
_NAME_IN_USE = 10058
_NOT_CLUSTERED = 10074
_STORE_FAILED = 10077

_NEEDS_A_CLUSTER = (
    f"{SETTING_PREFIX}STREAM_REPLICAS: above 1 it needs a cluster, and this NATS server is alone"
)


class StorageFailure(Refusal):
    """JetStream cannot write or read a stream's files. That can outlast its cause, so the stream is made anew."""

    def __init__(self, cause: str) -> None:
        super().__init__("unavailable", f"JetStream's storage failed: {cause}")


class _ApiError(Record):
    err_code: int = msgspec.field(default=0, name="err_code")
    description: str = ""


class _Ack(Record):
    seq: int = 0
    error: _ApiError | None = None


async def ensure_projection_stream(connection: Nats, settings: ProjectorSettings) -> StreamInfo:
    """Create the projection stream if it is missing, and apply the configured age and number of messages."""
    config = StreamConfig(
        PROJECTION_STREAM,
        secrets.token_hex(8),
        [f"{PROJECTION_PREFIX}.>"],
        max_bytes=settings.stream_max_bytes,
        max_consumers=MAX_CONSUMERS,
    )
    limits = {"max_age": settings.stream_max_age_hours * 3600, "max_msgs": settings.stream_max_messages}
    return await declare(connection.jetstream(), config, settings, **limits)


async def update_if_allowed(jetstream: JetStreamContext, stream: StreamInfo, **wanted: int) -> None:
    """Change each option that the server lets us change. The stream works without them.

    A server refuses a `max_bytes` that it has no room for, and NATS 2.9 never changes `max_consumers`.
    """
    for name, value in wanted.items():
        if getattr(stream.config, name) != value:
            try:
                stream = await jetstream.update_stream(stream.config, **{name: value})
            except nats.js.errors.APIError as error:
                log.info(
                    "stream_option_kept", stream=stream.config.name, option=name, cause=error.description
                )


async def declare(
    jetstream: JetStreamContext, config: StreamConfig, settings: ServerSettings, **wanted: float
) -> StreamInfo:
    """Create the stream if it is missing. Otherwise update only its replicas and the `wanted` options."""
    assert config.name
    if settings.stream_replicas:
        wanted["num_replicas"] = settings.stream_replicas
    try:
        stream = await jetstream.stream_info(config.name)
    except nats.js.errors.NotFoundError:
        try:
            return await jetstream.add_stream(config, **wanted)
        except nats.js.errors.APIError as error:
            if error.err_code == _NOT_CLUSTERED:
                raise SetupError(_NEEDS_A_CLUSTER) from None
            if error.err_code == _NO_ROOM:
                remedy = f"raise its max_file_store, or lower {SETTING_PREFIX}STREAM_MAX_BYTES"
                raise Refusal("unavailable", f"JetStream has no room for {config.name}; {remedy}") from None
            if error.err_code != _NAME_IN_USE:
                raise
            return await jetstream.stream_info(config.name)  # another process has just created it
    # A server outside a cluster would accept the update, but still keep only one copy.
    if wanted.get("num_replicas", 1) > (stream.config.num_replicas or 1) and not is_clustered(stream):
        raise SetupError(_NEEDS_A_CLUSTER)
    if any(getattr(stream.config, name) != value for name, value in wanted.items()):
        return await jetstream.update_stream(stream.config, **wanted)
    return stream


async def last_message(connection: Nats, settings: ProjectorSettings, subject: str) -> RawStreamMsg | None:
    # NATS 2.9.10 crashes if it is asked for a message of a stream that it is still creating.
    if (await ensure_projection_stream(connection, settings)).state.messages:
        with suppress(nats.js.errors.NotFoundError):
            return await connection.jetstream().get_last_msg(PROJECTION_STREAM, subject)
    return None


async def delete(connection: Nats, stream: StreamInfo) -> None:
    """Delete the stream, unless another process has made it anew since `stream` was read."""
    assert stream.config.name
    jetstream = connection.jetstream()
    with suppress(nats.js.errors.NotFoundError):
        if identity(await jetstream.stream_info(stream.config.name)) == identity(stream):
            await jetstream.delete_stream(stream.config.name)


@asynccontextmanager
async def deleting_on_failure(connection: Nats, stream: StreamInfo) -> AsyncIterator[None]:
    """Delete the stream if the block raises `StorageFailure`. It must hold nothing that is kept only there."""
    try:
        yield
    except StorageFailure as failure:
        log.warning("stream_failed", stream=stream.config.name, cause=failure.message)
        await delete(connection, stream)
        raise


async def read(connection: Nats, name: str, sequence: int) -> RawStreamMsg | None:
    """Return a message, or None if it has aged out. Raises `StorageFailure` if it is lost or unreadable."""
    jetstream = connection.jetstream()
    try:
        return await jetstream.get_msg(name, sequence)
    except nats.js.errors.NotFoundError:
        if sequence < (await jetstream.stream_info(name)).state.first_seq:
            return None
        raise StorageFailure(f"message {sequence} of {name} cannot be read") from None


async def on_subject(connection: Nats, name: str, subject: str) -> AsyncIterator[RawStreamMsg]:
    """A stream's messages on one subject, oldest first. A stream that is missing has none."""
    jetstream, sequence = connection.jetstream(), 0
    with suppress(nats.js.errors.NotFoundError):
        while True:
            message = await jetstream.get_msg(name, sequence + 1, subject, next=True)
            assert message.seq
            sequence = message.seq
            yield message


async def publish(
    connection: Nats, messages: Sequence[tuple[str, bytes]], last_headers: dict[str, str] | None = None
) -> int:
    """Store the messages in order, and return the sequence number of the last.

    This replaces the library's `publish_async`, whose overhead per message would be most of a projector's work.
    """
    acks: list[bytes] = []
    complete = asyncio.Event()

    async def on_ack(ack: Msg) -> None:
        acks.append(ack.data)
        if len(acks) == len(messages):
            complete.set()

    inbox = connection.new_inbox()
    subscription = await connection.subscribe(inbox, cb=on_ack)
    try:
        async with asyncio.timeout(_ACK_SECONDS):
            for subject, body in messages[:-1]:
                await connection.publish(subject, body, inbox)
            await connection.publish(*messages[-1], inbox, last_headers)
            await complete.wait()
    finally:
        await subscription.unsubscribe()
    for body in acks:
        # An empty reply is the broker's "no responders": no stream covers the subject.
        ack: _Ack = decoder(_Ack).decode(body) if body else _Ack(error=_ApiError(description="no stream"))
        if ack.error:
            # A stream that is at one of its limits reports the same code, with "maximum … exceeded".
            if ack.error.err_code == _STORE_FAILED and not ack.error.description.startswith("maximum"):
                raise StorageFailure(ack.error.description)
            raise Refusal("unavailable", f"JetStream did not store a message: {ack.error.description}")
    return ack.seq
