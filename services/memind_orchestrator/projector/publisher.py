"""Publishes a read model's changes to JetStream: at least once, and in order for each key."""

import asyncio
import time
from uuid import UUID

import nats.js.errors
from nats.aio.client import Client as Nats
from nats.js.api import StreamInfo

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

BATCH = 1000
CHECK_SECONDS = 1.0

LOG_HASH = "Memind-Log-Hash"
"""On a batch's last update: the log's hash at its position. It tells this history from one that was lost."""


class _Positioned(Record):
    position: int


class Publisher:
    """It reads the read model from a mark of its own, so a broker outage delays nothing but the stream."""

    def __init__(
        self,
        settings: ProjectorSettings,
        database: Database,
        link: ReconnectingConnection,
        projection: PublishedProjection,
        holder: UUID,
    ) -> None:
        self._settings = settings
        self._database = database
        self._broker = link
        self._projection = projection
        self._holder = holder
        self.changed = asyncio.Event()

    async def run(self) -> None:
        await retry_forever("publishing", self._publish_on_one_connection)

    async def _publish_on_one_connection(self) -> None:
        """A new connection may lead to a broker that has lost messages, so each begins with a check."""
        connection = await self._broker.connected()
        async with self._database.connection() as db:
            mark = await checkpoints.published(db, self._projection.name)
        try:
            if await self._is_ahead_of_the_log(connection):
                log.warning("stream_ahead_of_log")
                await streams.delete_projection_stream(connection)
            while True:
                mark = await self._confirmed(connection, mark)
                next_check = time.monotonic() + CHECK_SECONDS
                while time.monotonic() < next_check:
                    mark = await self._publish_next(connection, mark)
        except OUTAGES as error:
            raise unavailable(error) from None

    async def _publish_next(self, connection: Nats, mark: PublishCheckpoint) -> PublishCheckpoint:
        name = self._projection.name
        self.changed.clear()
        async with self._database.connection() as db:
            updates = await self._projection.updates(db, mark.position, BATCH)
            log_hash = await reading.hash_at(db, updates[-1].position) if updates else None
        if updates:
            messages = [(projection_subject(name, update.key), encode(update)) for update in updates]
            sequence = await streams.publish(connection, messages, {LOG_HASH: log_hash or ""})
            mark = PublishCheckpoint(updates[-1].position, mark.stream_id, sequence)
            async with self._database.connection() as db:
                await checkpoints.save_published(db, name, self._holder, mark)
        if len(updates) < BATCH:
            await wait_for_event(self.changed, CHECK_SECONDS)
        return mark

    async def _is_ahead_of_the_log(self, connection: Nats) -> bool:
        """After a restore, the stream tells of events that the log has lost, or has since put others in place of."""
        subjects = projection_subject(self._projection.name)
        if (last := await streams.last_message(connection, self._settings, subjects)) is None:
            return False
        async with self._database.connection() as db:
            log_hash = await reading.hash_at(db, decoder(_Positioned).decode(last.data or b"").position)
        return log_hash is None or (last.headers or {}).get(LOG_HASH, log_hash) != log_hash

    async def _confirmed(self, connection: Nats, mark: PublishCheckpoint) -> PublishCheckpoint:
        """`mark`, if the stream still holds what it says. Otherwise the start: publish it all again."""
        stream = await streams.ensure_projection_stream(connection, self._settings)
        if streams.identity(stream) == mark.stream_id:
            if await self._holds(connection, stream, mark):
                return mark
            # JetStream will give the lost messages' numbers to others. Only a new stream tells subscribers.
            log.warning("stream_lost_messages", sequence=mark.sequence)
            await streams.delete_projection_stream(connection)
            stream = await streams.ensure_projection_stream(connection, self._settings)
        return PublishCheckpoint(0, streams.identity(stream), 0)

    async def _holds(self, connection: Nats, stream: StreamInfo, mark: PublishCheckpoint) -> bool:
        if mark.sequence < max(stream.state.first_seq, 1):
            return True  # nothing was published, or it has aged out
        try:
            message = await connection.jetstream().get_msg(PROJECTION_STREAM, mark.sequence)
        except nats.js.errors.NotFoundError:
            stream = await streams.ensure_projection_stream(connection, self._settings)
            return mark.sequence <= stream.state.last_seq  # it aged out this instant
        ours = (message.subject or "").startswith(projection_subject(self._projection.name).rstrip("*"))
        return ours and b'"position":%d,' % mark.position in (message.data or b"")
