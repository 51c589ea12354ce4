"""Reads Portal's events from JetStream into the backlog, and acknowledges each only after its commit."""

import asyncio
import math
import secrets
from contextlib import suppress
from functools import partial

from nats.aio.client import Client as Nats
from nats.aio.msg import Msg
from nats.js import JetStreamContext
from nats.js.api import DiscardPolicy, RetentionPolicy, StreamConfig, StreamInfo
from nats.js.errors import APIError, NotFoundError

from memind_orchestrator.broker import streams
from memind_orchestrator.broker.connection import outages_as_refusals
from memind_orchestrator.broker.pull_consumer import FETCH_SIZE, PullConsumer
from memind_orchestrator.broker.reconnecting import ReconnectingConnection
from memind_orchestrator.engine.backlog import Backlog, QueuedCommand
from memind_orchestrator.engine.intake import decode_portal_event
from memind_orchestrator.probes import HealthResponder
from memind_orchestrator.runtime.process import log, now
from memind_orchestrator.runtime.retry import retry_forever
from memind_orchestrator.settings import ServerSettings
from memind_schemas.codec import decode_reply
from memind_schemas.errors import TRANSIENT, Refusal
from memind_schemas.subjects import INGEST_STREAM, INGEST_SUBJECT

CAPACITY = 5_000_000

_CONSUMER = "engine"
_FETCH_SECONDS = 1.0
_CURRENT_SECONDS = 5.0

_PROBE_HEADER = "Memind-Probe"
"""Marks the empty message with which an idle engine checks that the stream can be written and read."""


class Ingest:
    """Consumes the ingest stream one batch at a time, and starts over after a broker outage."""

    def __init__(
        self, core: ReconnectingConnection, jetstream: ReconnectingConnection, backlog: Backlog
    ) -> None:
        self._core = core
        self._streams = jetstream
        self._backlog = backlog

    async def run(self) -> None:
        await retry_forever("ingest", self._consume)

    async def _consume(self) -> None:
        with outages_as_refusals():
            connection = await self._streams.connected()
            jetstream = connection.jetstream()
            stream = await _declare(jetstream, self._streams.settings)
            async with PullConsumer(connection, INGEST_STREAM, _CONSUMER) as consumer:
                try:
                    await self._ingest_and_probe(connection, consumer)
                except streams.StorageFailure as failure:
                    log.warning("stream_failed", stream=INGEST_STREAM, cause=failure.message)
                    await self._drain_and_delete(connection, consumer, stream)
                    raise

    async def _ingest_and_probe(self, connection: Nats, consumer: PullConsumer) -> None:
        # Events that queued during an outage are the evidence of that outage, so do not report healthy until
        # they are in the log.
        jetstream = connection.jetstream()
        last_queued = (await jetstream.stream_info(INGEST_STREAM)).state.last_seq
        while await _has_unacknowledged(jetstream, last_queued):
            if not await self._ingest_next(consumer):
                await _read_oldest(connection)
        await _probe(connection)
        async with HealthResponder(self._core, "ingest") as health:
            while True:
                if messages := await self._ingest_next(consumer):
                    health.report(caught_up=_is_current(messages[-1]))
                else:
                    await _has_unacknowledged(jetstream)  # raises if the consumer has been deleted
                    await _probe(connection)

    async def _drain_and_delete(self, connection: Nats, consumer: PullConsumer, stream: StreamInfo) -> None:
        """Close the stream to Portal, ingest what can still be read, and delete it."""
        jetstream = connection.jetstream()
        with suppress(APIError):  # the same failure may prevent it
            await jetstream.update_stream(stream.config, max_msg_size=1)
        with suppress(streams.StorageFailure):
            while await _has_unacknowledged(jetstream):
                if not await self._ingest_next(consumer):
                    await _read_oldest(connection)
        await streams.delete(connection, stream)

    async def _ingest_next(self, consumer: PullConsumer) -> list[Msg]:
        """Ingest one batch of messages, and return it."""
        messages, events = await consumer.fetch(_FETCH_SECONDS), []
        for message in messages:
            if not message.data and _PROBE_HEADER in (message.headers or ()):
                await self._streams.send(message.reply)
            else:
                events.append(message)
        answered = asyncio.Semaphore(0)
        for message in events:
            on_reply = partial(self._acknowledge, message, answered)
            delivery = "-".join(message.reply.split(".")[-4:-1:2])  # its sequence and time in the stream
            command = QueuedCommand(
                decode_portal_event(message.data, delivery), "service", len(message.data), on_reply
            )
            await self._backlog.add_when_there_is_room(command)
        for _ in events:
            await answered.acquire()
        return messages

    async def _acknowledge(self, message: Msg, answered: asyncio.Semaphore, reply: bytes) -> None:
        """Acknowledge an event that was recorded or logged as refused. JetStream redelivers any other."""
        answered.release()
        if not _may_be_uncommitted(reply):
            await self._streams.send(message.reply)


def _is_current(message: Msg) -> bool:
    """Whether no message waits behind this one, or it has only just been stored.

    The count is not enough: after a cluster has lost nodes, NATS 2.9's may never return to zero.
    """
    metadata = message.metadata
    return metadata.num_pending == 0 or abs((now() - metadata.timestamp).total_seconds()) < _CURRENT_SECONDS


async def _has_unacknowledged(jetstream: JetStreamContext, through: float = math.inf) -> bool:
    """Whether any message up to sequence `through` is still unacknowledged.

    This asks the consumer, because after a crash or an election NATS 2.9 keeps some acknowledged messages in
    the stream.
    """
    state = await jetstream.consumer_info(INGEST_STREAM, _CONSUMER)
    acknowledged = state.ack_floor.stream_seq if state.ack_floor else 0
    return bool(state.num_pending or state.num_ack_pending) and acknowledged < through


def _may_be_uncommitted(reply: bytes) -> bool:
    try:
        decode_reply(reply, object)
    except Refusal as refusal:
        return refusal.code in {*TRANSIENT, "internal_error"}
    return False


async def _probe(connection: Nats) -> None:
    """Write and read an empty message. Without this, only Portal would notice that the stream refuses messages."""
    sequence = await streams.publish(connection, [(INGEST_SUBJECT, b"")], {_PROBE_HEADER: "1"})
    await streams.read(connection, INGEST_STREAM, sequence)


async def _read_oldest(connection: Nats) -> None:
    """Raise `StorageFailure` if the stream's oldest message cannot be read."""
    if (state := (await connection.jetstream().stream_info(INGEST_STREAM)).state).messages:
        await streams.read(connection, INGEST_STREAM, state.first_seq)


async def _declare(jetstream: JetStreamContext, settings: ServerSettings) -> StreamInfo:
    # A work queue deletes a message once it is acknowledged. When it is full it rejects new messages, so that
    # Portal knows that they were not stored.
    config = StreamConfig(
        INGEST_STREAM,
        secrets.token_hex(8),
        [INGEST_SUBJECT],
        retention=RetentionPolicy.WORK_QUEUE,
        discard=DiscardPolicy.NEW,
        max_msgs=CAPACITY,
        max_bytes=settings.stream_max_bytes,
    )
    stream = await streams.declare(jetstream, config, settings, max_msg_size=-1)
    if stream.state.bytes <= settings.stream_max_bytes:  # a lower limit would drop events
        await streams.update_if_allowed(jetstream, stream, max_bytes=settings.stream_max_bytes)
    try:
        await jetstream.consumer_info(INGEST_STREAM, _CONSUMER)
    except NotFoundError:
        await jetstream.add_consumer(
            INGEST_STREAM,
            name=_CONSUMER,
            durable_name=_CONSUMER,
            filter_subject=INGEST_SUBJECT,
            ack_wait=5,
            max_ack_pending=20 * FETCH_SIZE,
        )
    return stream
