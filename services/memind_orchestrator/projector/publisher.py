"""Publishes a read model's changes to JetStream: at least once, and in order for each key."""

import asyncio
import time
from uuid import UUID

import nats.js.errors
from nats.aio.client import Client as Nats
from nats.js.api import RawStreamMsg, StreamInfo

from memind_orchestrator.broker import streams
from memind_orchestrator.broker.connection import OUTAGES, unavailable
from memind_orchestrator.broker.reconnecting import ReconnectingConnection
from memind_orchestrator.runtime.process import log, wait_for_event
from memind_orchestrator.runtime.retry import retry_forever
from memind_orchestrator.settings import ProjectorSettings
from memind_orchestrator.store import checkpoints, reading
from memind_orchestrator.store.checkpoints import PublishCheckpoint
from memind_orchestrator.store.database import Database
from memind_projections.projection import PublishedProjection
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
    ) -> None:
        self._settings = settings
        self._database = database
        self._broker = broker
        self._projection = projection
        self._holder = holder
        self.changed = asyncio.Event()

    async def run(self) -> None:
        await retry_forever("publishing", self._publish_on_one_connection)

    async def _publish_on_one_connection(self) -> None:
        """Check the stream before publishing, because the broker may have lost messages since the last connection."""
        connection = await self._broker.connected()
        async with self._database.connection() as db:
            checkpoint = await checkpoints.published(db, self._projection.name)
        try:
            if await self._is_ahead_of_the_log(connection):
                log.warning("stream_ahead_of_log")
                await streams.delete_projection_stream(connection)
            while True:
                checkpoint = await self._verify_checkpoint(connection, checkpoint)
                next_check = time.monotonic() + CHECK_SECONDS
                while time.monotonic() < next_check:
                    checkpoint = await self._publish_next(connection, checkpoint)
        except OUTAGES as error:
            raise unavailable(error) from None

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

    async def _verify_checkpoint(self, connection: Nats, checkpoint: PublishCheckpoint) -> PublishCheckpoint:
        """Return `checkpoint` if the stream still matches it. Otherwise return one that republishes everything."""
        stream = await streams.ensure_projection_stream(connection, self._settings)
        if streams.identity(stream) == checkpoint.stream_id:
            if await self._stream_contains(connection, stream, checkpoint):
                return checkpoint
            # JetStream would reuse the lost sequence numbers, so recreate the stream to make subscribers restart.
            log.warning("stream_lost_messages", sequence=checkpoint.sequence)
            await streams.delete_projection_stream(connection)
            stream = await streams.ensure_projection_stream(connection, self._settings)
        return PublishCheckpoint(0, streams.identity(stream), 0)

    async def _stream_contains(
        self, connection: Nats, stream: StreamInfo, checkpoint: PublishCheckpoint
    ) -> bool:
        if checkpoint.sequence < max(stream.state.first_seq, 1):
            return True  # nothing was published, or it has aged out
        try:
            message = await connection.jetstream().get_msg(PROJECTION_STREAM, checkpoint.sequence)
        except nats.js.errors.NotFoundError:
            stream = await streams.ensure_projection_stream(connection, self._settings)
            return checkpoint.sequence <= stream.state.last_seq  # it has just aged out
        ours = (message.subject or "").startswith(projection_subject(self._projection.name).rstrip("*"))
        return ours and _position_of(message) == checkpoint.position


def _position_of(message: RawStreamMsg) -> int:
    update: _Positioned = decoder(_Positioned).decode(message.data or b"")
    return update.position
