"""The engine's main loop: decide a batch of commands, append its events in one statement, then reply."""

import secrets
import time
from collections.abc import Callable
from functools import partial

from memind_domain.handlers.engine_state import EngineState
from memind_domain.handlers.handler import DeferredReply
from memind_domain.handlers.timers import due_commands
from memind_domain.handlers.unit_of_work import ClockReading
from memind_orchestrator.engine import loader
from memind_orchestrator.engine.backlog import OUTCOME_UNKNOWN, Backlog, QueuedCommand
from memind_orchestrator.engine.batch import MAX_BATCH_BYTES, Batch
from memind_orchestrator.engine.long_polls import LongPolls
from memind_orchestrator.engine.slow_commands import SlowCommandPool, Work
from memind_orchestrator.runtime import process
from memind_orchestrator.store import liveness, reading, writing
from memind_orchestrator.store.database import Database
from memind_projections.projection import Connection
from memind_schemas.stored import RecordedEvent

_RENEW_SECONDS = writing.LEASE.total_seconds() / 4
"""An idle writer commits an empty batch this often, to renew the leader's lease."""

_DOWNTIME_SECONDS = 2 * _RENEW_SECONDS
"""A longer gap between two batches means that the engine was down or frozen."""

_TIMERS_PER_BATCH = 256


class Writer:
    """The only appender to the log, for one epoch. It owns the engine's state and the long polls.

    A batch changes the state before it is committed. So after any error the writer must be discarded.
    """

    def __init__(self, database: Database, head: writing.Head, backlog: Backlog) -> None:
        self._database = database
        self._head = head
        self._backlog = backlog
        self._long_polls = LongPolls()
        self._last_batch_at = self._last_append_at = 0.0
        self._last_batch_time = process.now()
        self.engine = EngineState(head.position, lambda: secrets.token_hex(16))
        self.loader = loader.StreamLoader(database, backlog, self.engine, self.committed_position)
        self._set_aside: list[tuple[QueuedCommand, Work]] = []
        """The commands that need more than the writer may load itself, for the pool of slow commands."""

    @property
    def head(self) -> writing.Head:
        return self._head

    def committed_position(self) -> int:
        return self._head.position

    async def load(self) -> None:
        await loader.load_state(self._database, self.engine, self._renew_lease)

    async def run(
        self,
        slow_commands: SlowCommandPool,
        keep_running: Callable[[], bool],
        on_commit: Callable[[list[RecordedEvent]], None],
    ) -> None:
        """Commit batches from the backlog. `on_commit` gets each one's events."""
        while keep_running():
            commands = await slow_commands.divert(await self._backlog.take(self._seconds_until_due()))
            on_commit(await self.commit(commands))
            while self._set_aside:
                await slow_commands.add(*self._set_aside.pop(0))

    async def drain(self, slow_commands: SlowCommandPool) -> None:
        """Commit what is left in the backlog, once intake has stopped."""
        while self._backlog:
            await self.commit(await slow_commands.divert(await self._backlog.take(0)))

    async def refuse_remaining(self) -> None:
        """Tell the senders of parked and queued commands to send them again, to the next leader."""
        unanswered = self._long_polls.wake_all() + [command for command, _ in self._set_aside]
        while self._backlog:
            unanswered += await self._backlog.take(0)
        for command in unanswered:
            await command.send_reply(OUTCOME_UNKNOWN)

    async def commit(self, commands: list[QueuedCommand]) -> list[RecordedEvent]:
        """Decide the commands, then the timers that are due, then the long polls that they wake.

        Those that do not fit in the batch go back to the backlog.
        Replies are sent only after the events are committed. If anything fails, every reply is `OUTCOME_UNKNOWN`.
        """
        batch = None
        try:
            async with self._database.connection() as db:
                started = self._start_batch()
                load = partial(loader.load_small_streams, db, through=self._head.position)
                sequences = partial(reading.last_sequences, db)
                batch = Batch(self.engine, self._long_polls, load, sequences, self._head.hash, started)
                await batch.decide(commands)
                due = due_commands(self.engine.scheduler, started, _TIMERS_PER_BATCH)
                await batch.decide([QueuedCommand(check, "engine", 0) for check in due])
                await batch.offer_jobs()
                await batch.decide(self._long_polls.wake(batch.changed_streams(), started.clock))
                await self._append(db, batch, started)
                replies = await self._build_replies(db, batch)
        except BaseException:
            for command in batch.unanswered() if batch else commands:
                await command.send_reply(OUTCOME_UNKNOWN)
            raise
        self.engine.loaded.clear()
        self._backlog.put_back(batch.undecided)
        for command, names in batch.not_loaded:
            self._set_aside.append((command, partial(self._load_and_submit, command, names)))
        for command, reply in replies:
            await command.send_reply(reply)
        return batch.events

    def _seconds_until_due(self) -> float:
        """How long to wait for a command: until a timer is due, a long poll ends, or the lease needs renewing."""
        if self.engine.scheduler.queue.new_offers:
            return 0
        clock = time.monotonic()
        return min(
            _RENEW_SECONDS,
            self.engine.scheduler.seconds_until_due(process.now(), clock),
            self._long_polls.next_deadline - clock,
        )

    def _start_batch(self) -> ClockReading:
        clock = time.monotonic()
        if clock - self._last_batch_at > _DOWNTIME_SECONDS:
            self.engine.scheduler.renew_all(clock)  # no worker could renew its job's lease meanwhile
        self._last_batch_at = clock
        now = process.now()
        if now < self._last_batch_time:
            self.engine.recheck_jobs()  # the clock went back, which ends their backoffs
        self._last_batch_time = now
        return ClockReading(now, clock)

    async def _append(self, db: Connection, batch: Batch, started: ClockReading) -> None:
        # Even a reply without events needs the append, which proves that this engine is still the leader.
        # Skip it only if there is nothing to reply and the lease was renewed recently.
        if not (batch.rows or batch.replies) and started.clock - self._last_append_at < _RENEW_SECONDS / 3:
            return
        self._last_append_at = started.clock
        if batch.heartbeats:
            await liveness.save_workers(db, batch.heartbeats)
        opened, closed = batch.opened_streams(), batch.closed_streams()
        portals = self.engine.portals.take_unsaved()
        self._head = await writing.append(db, self._head, started.now, batch.rows, opened, closed, portals)

    async def _build_replies(self, db: Connection, batch: Batch) -> list[tuple[QueuedCommand, bytes]]:
        """Encode the deferred replies whose streams fit in one page, and set the others aside."""
        deferred = (reply for _, reply in batch.replies if isinstance(reply, DeferredReply))
        names = {name for reply in deferred for name in reply.stream_names}
        streams = await loader.load_small_streams(db, names, self._head.position)
        replies, built_bytes = [], 0
        for command, reply in batch.replies:
            if not isinstance(reply, DeferredReply):
                replies.append((command, reply))
            elif built_bytes < MAX_BATCH_BYTES and all(name in streams for name in reply.stream_names):
                replies.append((command, loader.build_reply(reply, streams)))
                built_bytes += len(replies[-1][1])
            elif command.preloaded:
                # Its sender is a slow command already. Waiting for a second one could deadlock the pool.
                command.preloaded.deferred = reply
                replies.append((command, b""))
            else:
                self._set_aside.append((command, partial(self._load_and_build, reply)))
        return replies

    async def _load_and_build(self, reply: DeferredReply) -> bytes:
        async with self.loader.session() as session:
            return await session.build(reply)

    async def _load_and_submit(self, command: QueuedCommand, names: set[str]) -> bytes:
        async with self.loader.session() as session:
            await session.load(names)
            return await session.submit(command.request, command.actor, names, command.traceparent)

    async def _renew_lease(self) -> None:
        async with self._database.connection() as db:
            await writing.append(db, self._head, process.now(), [], [], [])
