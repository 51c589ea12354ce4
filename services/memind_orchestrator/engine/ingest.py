"""Reads Portal's events from JetStream into the backlog, and acknowledges each only after its commit."""

import asyncio
import math
from functools import partial

from nats.aio.msg import Msg
from nats.js import JetStreamContext
from nats.js.api import DiscardPolicy, RetentionPolicy, StreamConfig
from nats.js.errors import NotFoundError

from memind_orchestrator.broker.connection import OUTAGES, unavailable
from memind_orchestrator.broker.pull_consumer import FETCH_SIZE, PullConsumer
from memind_orchestrator.broker.reconnecting import ReconnectingConnection
from memind_orchestrator.broker.streams import declare
from memind_orchestrator.engine.backlog import Backlog, QueuedCommand
from memind_orchestrator.engine.intake import decode_portal_event
from memind_orchestrator.probes import HealthResponder
from memind_orchestrator.runtime.retry import retry_forever
from memind_orchestrator.settings import ServerSettings
from memind_schemas.codec import decode_reply
from memind_schemas.errors import TRANSIENT, Refusal
from memind_schemas.subjects import INGEST_STREAM, INGEST_SUBJECT

CAPACITY = 5_000_000

_CONSUMER = "engine"
_FETCH_SECONDS = 1.0

# A work queue deletes a message once it is acknowledged. When it is full it rejects new messages, so that
# Portal knows that they were not stored.
_STREAM = StreamConfig(
    INGEST_STREAM,
    subjects=[INGEST_SUBJECT],
    retention=RetentionPolicy.WORK_QUEUE,
    discard=DiscardPolicy.NEW,
    max_msgs=CAPACITY,
)


class Ingest:
    """Consumes the ingest stream one batch at a time, and starts over after a broker outage."""

    def __init__(
        self, core: ReconnectingConnection, streams: ReconnectingConnection, backlog: Backlog
    ) -> None:
        self._core = core
        self._streams = streams
        self._backlog = backlog

    async def run(self) -> None:
        await retry_forever("ingest", self._consume)

    async def _consume(self) -> None:
        try:
            connection = await self._streams.connected()
            jetstream = connection.jetstream()
            await _declare(jetstream, self._streams.settings)
            async with PullConsumer(connection, INGEST_STREAM, _CONSUMER) as consumer:
                # Events that queued during an outage are the evidence of that outage, so do not report healthy
                # until they are in the log.
                last_queued = (await jetstream.stream_info(INGEST_STREAM)).state.last_seq
                while await _has_unacknowledged(jetstream, last_queued):
                    await self._ingest_next(jetstream, consumer)
                async with HealthResponder(self._core, "ingest") as health:
                    while True:
                        health.report(caught_up=await self._ingest_next(jetstream, consumer))
        except OUTAGES as error:
            raise unavailable(error) from None

    async def _ingest_next(self, jetstream: JetStreamContext, consumer: PullConsumer) -> bool:
        """Ingest one batch of messages. Returns whether the consumer has caught up."""
        if not (messages := await consumer.fetch(_FETCH_SECONDS)):
            # A fetch is also empty if the consumer has been deleted. This call then raises.
            return not await _has_unacknowledged(jetstream)
        answered = asyncio.Semaphore(0)
        for message in messages:
            on_reply = partial(self._acknowledge, message, answered)
            delivery = "-".join(message.reply.split(".")[-4:-1:2])  # its sequence and time in the stream
            command = QueuedCommand(
                decode_portal_event(message.data, delivery), "service", len(message.data), on_reply
            )
            await self._backlog.add_when_there_is_room(command)
        for _ in messages:
            await answered.acquire()
        return messages[-1].metadata.num_pending == 0

    async def _acknowledge(self, message: Msg, answered: asyncio.Semaphore, reply: bytes) -> None:
        """Acknowledge an event that was recorded or logged as refused. JetStream redelivers any other."""
        answered.release()
        if not _may_be_uncommitted(reply):
            await self._streams.send(message.reply)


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


async def _declare(jetstream: JetStreamContext, settings: ServerSettings) -> None:
    await declare(jetstream, _STREAM, settings)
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
