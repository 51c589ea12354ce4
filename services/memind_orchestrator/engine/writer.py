"""Group commit: decide whatever is waiting, append it in one statement, then answer."""

import secrets
import time

from memind_domain.handlers.engine_state import EngineState
from memind_domain.handlers.handler import DeferredReply
from memind_domain.handlers.jobs import CheckJob
from memind_domain.handlers.unit_of_work import ClockReading
from memind_orchestrator.engine import loader
from memind_orchestrator.engine.backlog import QueuedCommand
from memind_orchestrator.engine.batch import INTERNAL_ERROR, Batch
from memind_orchestrator.engine.long_polls import LongPolls
from memind_orchestrator.runtime import process
from memind_orchestrator.runtime.process import log
from memind_orchestrator.store import liveness, writing
from memind_orchestrator.store.database import Database
from memind_orchestrator.store.rows import EventRow
from memind_projections.projection import Connection
from memind_schemas.codec import encode
from memind_schemas.errors import Refusal

IN_DOUBT = encode(Refusal("unavailable", "the command may not have been committed; send it again").failure)

_RENEW_SECONDS = writing.LEASE.total_seconds() / 4
_DOWNTIME_SECONDS = 2 * _RENEW_SECONDS
_TIMERS_PER_BATCH = 256


class Writer:
    """One epoch's memory of the log. After any error from `commit` it is stale, and must be dropped."""

    def __init__(self, database: Database, head: writing.Head) -> None:
        self._database = database
        self._head = head
        self._last_batch_at = self._appended_at = 0.0
        self.engine = EngineState(head.position, lambda: secrets.token_hex(16))
        self.room = LongPolls()

    @property
    def position(self) -> int:
        """The last that is committed."""
        return self._head.position

    async def load(self) -> None:
        await loader.load(self._database, self.engine, self._renew_lease)

    def patience(self) -> float:
        """How long the next batch can wait for a command: until a timer is due, or the lease needs renewing."""
        clock = time.monotonic()
        return min(
            _RENEW_SECONDS,
            self.engine.scheduler.seconds_until_due(process.now(), clock),
            self.room.earliest - clock,
        )

    async def commit(self, commands: list[QueuedCommand]) -> list[EventRow]:
        batch = None
        try:
            async with self._database.connection() as db:
                moment = self._begin()
                batch = Batch(db, self.engine, self.room, self._head, moment)
                await batch.decide(commands)
                due = self.engine.scheduler.take_due(*moment, _TIMERS_PER_BATCH)
                await batch.decide([QueuedCommand(CheckJob(job_id), "engine", 0) for job_id in due])
                await batch.decide(commands := self.room.call(batch.topics(), moment.clock))
                await self._append(db, batch, moment)
                replies = await self._finish(db, batch)
        except BaseException:
            for pending in commands + [pending for pending, _ in (batch.replies if batch else ())]:
                await pending.answer(IN_DOUBT)
            raise
        self.engine.loaded.clear()
        for (pending, _), reply in zip(batch.replies, replies, strict=True):
            await pending.answer(reply)
        return batch.rows

    def _begin(self) -> ClockReading:
        clock = time.monotonic()
        if clock - self._last_batch_at > _DOWNTIME_SECONDS:
            self.engine.scheduler.renew_all(clock)
        self._last_batch_at = clock
        return ClockReading(process.now(), clock)

    async def _append(self, db: Connection, batch: Batch, moment: ClockReading) -> None:
        if not (batch.rows or batch.replies) and moment.clock - self._appended_at < _RENEW_SECONDS / 3:
            return  # every command took a seat in the waiting room, so nothing is claimed that needs proof
        self._appended_at = moment.clock
        if batch.heartbeats:
            await liveness.save_workers(db, batch.heartbeats)
        is_open = self.engine.open
        opened = [name for name, was_open in batch.was_open.items() if name in is_open and not was_open]
        closed = [name for name, was_open in batch.was_open.items() if was_open and name not in is_open]
        self._head = await writing.append(db, self._head, moment.now, batch.rows, opened, closed)

    async def _finish(self, db: Connection, batch: Batch) -> list[bytes]:
        """The replies, with those that waited for the commit filled in from one query."""
        names = {
            name
            for _, reply in batch.replies
            if isinstance(reply, DeferredReply)
            for name in reply.stream_names
        }
        found = await loader.read(db, names, self._head.position)
        streams = {name: stream for name, stream in found.items() if stream}

        def build(later: DeferredReply) -> bytes:
            try:
                return encode(later.build(streams))
            except Exception:
                log.exception("reply_failed")
                return INTERNAL_ERROR

        return [build(reply) if isinstance(reply, DeferredReply) else reply for _, reply in batch.replies]

    async def _renew_lease(self) -> None:
        async with self._database.connection() as db:
            await writing.append(db, self._head, process.now(), [], [], [])
