"""Publishes a read model's changes to JetStream: at least once, and in order for each key."""

import asyncio
import time
from uuid import UUID

from nats.aio.client import Client as Nats
from nats.js.api import RawStreamMsg, StreamInfo

from memind_orchestrator.broker import streams
from memind_orchestrator.broker.connection import outages_as_refusals
from memind_orchestrator.broker.reconnecting import ReconnectingConnection
from memind_orchestrator.broker.stream_info import identity
from memind_orchestrator.probes import HealthResponder
from memind_orchestrator.runtime.process import log, now, wait_for_event
from memind_orchestrator.runtime.retry import retry_forever
from memind_orchestrator.settings import ProjectorSettings
from memind_orchestrator.store import checkpoints, reading
from memind_orchestrator.store.checkpoints import PublishCheckpoint
from memind_orchestrator.store.database import Database
from memind_projections.projection import PublishedProjection
from memind_schemas import feeds
from memind_schemas.base import Record
from memind_schemas.codec import decoder, encode
from memind_schemas.subjects import PROJECTION_STREAM, projection_subject

BATCH_SIZE = 1000
CHECK_SECONDS = 1.0

LOG_HASH = "Memind-Log-Hash"
"""A header on each batch's last update: the log's hash at its position. It is used to detect a restore."""


class _Positioned(Record):
    position: int


class Publisher:
    """Reads changed rows from a read model and publishes them to the projection stream.

    It has its own checkpoint, so a broker outage delays the stream but not the read model.
    """

    def __init__(
        self,
        settings: ProjectorSettings,
        database: Database,
        broker: ReconnectingConnection,
        projection: PublishedProjection,
        holder: UUID,
        health: HealthResponder,
    ) -> None:
        self._settings = settings
        self._database = database
        self._broker = broker
        self._projection = projection
        self._holder = holder
        self._health = health
        self.changed = asyncio.Event()

    async def run(self) -> None:
        await retry_forever("publishing", self._publish_on_one_connection)

    async def _publish_on_one_connection(self) -> None:
        """Check the stream before publishing, because the broker may have lost messages since the last connection."""
        connection = await self._broker.connected()
        async with self._database.connection() as db:
            checkpoint = await checkpoints.published(db, self._projection.name)
        with outages_as_refusals():
            stream = await streams.ensure_projection_stream(connection, self._settings)
            await streams.update_if_allowed(
                connection.jetstream(),
                stream,
                max_bytes=self._settings.stream_max_bytes,
                max_consumers=streams.MAX_CONSUMERS,
            )
            if await self._is_ahead_of_the_log(connection):
                log.warning("stream_ahead_of_log")
                await streams.delete(connection, stream)
            async with self._health:
                while True:
                    checkpoint = await self._verify_and_publish(connection, checkpoint)

    async def _verify_and_publish(self, connection: Nats, checkpoint: PublishCheckpoint) -> PublishCheckpoint:
        stream = await streams.ensure_projection_stream(connection, self._settings)
        async with streams.deleting_on_failure(connection, stream):
            checkpoint = await self._verify_checkpoint(connection, stream, checkpoint)
            next_check = time.monotonic() + CHECK_SECONDS
            while time.monotonic() < next_check:
                checkpoint = await self._publish_next(connection, checkpoint)
        return checkpoint

    async def _publish_next(self, connection: Nats, checkpoint: PublishCheckpoint) -> PublishCheckpoint:
        name = self._projection.name
        self.changed.clear()
        async with self._database.connection() as db:
            updates = await self._projection.updates(db, checkpoint.position, BATCH_SIZE)
            log_hash = await reading.hash_at(db, updates[-1].position) if updates else None
        if updates:
            messages = [(projection_subject(name, update.key), encode(update)) for update in updates]
            sequence = await streams.publish(connection, messages, {LOG_HASH: log_hash or ""})
            checkpoint = PublishCheckpoint(updates[-1].position, checkpoint.stream_id, sequence)
            async with self._database.connection() as db:
                await checkpoints.save_published(db, name, self._holder, checkpoint)
        self._health.report(caught_up=len(updates) < BATCH_SIZE)
        if len(updates) < BATCH_SIZE:
            await wait_for_event(self.changed, CHECK_SECONDS)
        return checkpoint

    async def _is_ahead_of_the_log(self, connection: Nats) -> bool:
        """Whether the stream's last update comes from events that the log does not have, as after a restore."""
        subjects = projection_subject(self._projection.name)
        if (last := await streams.last_message(connection, self._settings, subjects)) is None:
            return False
        async with self._database.connection() as db:
            log_hash = await reading.hash_at(db, _position_of(last))
        return log_hash is None or (last.headers or {}).get(LOG_HASH, log_hash) != log_hash

    async def _verify_checkpoint(
        self, connection: Nats, stream: StreamInfo, checkpoint: PublishCheckpoint
    ) -> PublishCheckpoint:
        """Return `checkpoint`, or one that publishes everything again.

        Raises `StorageFailure` if the stream has lost the last update. JetStream would reuse the lost sequence
        numbers, so only a new stream makes subscribers start again.
        """
        from_the_start = PublishCheckpoint(0, identity(stream), 0)
        if checkpoint.stream_id != from_the_start.stream_id:
            return from_the_start
        last = None
        if checkpoint.sequence >= max(stream.state.first_seq, 1):
            last = await streams.read(connection, PROJECTION_STREAM, checkpoint.sequence)
        if last and not self._is_at(last, checkpoint):
            raise streams.StorageFailure(f"message {checkpoint.sequence} was lost, and its number reused")
        # A Portal that starts must find routing, however long ago it was set and however busy the other feeds are.
        if self._projection.name == feeds.ROUTING.name and (
            last is None or _is_halfway_to_expiry(last, stream)
        ):
            return from_the_start
        return checkpoint

    def _is_at(self, message: RawStreamMsg, checkpoint: PublishCheckpoint) -> bool:
        ours = (message.subject or "").startswith(projection_subject(self._projection.name).rstrip("*"))
        return ours and _position_of(message) == checkpoint.position


def _is_halfway_to_expiry(message: RawStreamMsg, stream: StreamInfo) -> bool:
    """Whether a message has used half of any limit that would drop it. Bytes are estimated from the mean size."""
    config, state = stream.config, stream.state
    newer = state.last_seq - (message.seq or 0)
    used_and_limit = (
        (newer, config.max_msgs),
        (newer * state.bytes / max(state.messages, 1), config.max_bytes),
        ((now() - message.time).total_seconds() if message.time else 0, config.max_age),
    )
    return any(0 < (limit or 0) < 2 * used for used, limit in used_and_limit)


def _position_of(message: RawStreamMsg) -> int:
    update: _Positioned = decoder(_Positioned).decode(message.data or b"")
    return update.position
