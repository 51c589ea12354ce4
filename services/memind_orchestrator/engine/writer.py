"""The engine's main loop: decide a batch of commands, append its events in one statement, then reply."""

import secrets
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from functools import partial
from typing import Any

from memind_domain.handlers import HANDLERS
from memind_domain.handlers.engine_state import EngineState
from memind_domain.handlers.handler import ANY_JOB, DeferredReply, LongPoll
from memind_domain.handlers.jobs import CheckJob
from memind_domain.handlers.unit_of_work import ClockReading, StreamsNotLoaded, UnitOfWork
from memind_domain.log import chain
from memind_domain.log.stream import Stream
from memind_domain.plan.execution import state as execution
from memind_domain.scheduling import hold
from memind_orchestrator.engine import loader
from memind_orchestrator.engine.backlog import IN_DOUBT, INTERNAL_ERROR, Backlog, QueuedCommand
from memind_orchestrator.engine.long_polls import LongPolls
from memind_orchestrator.engine.slow_commands import SlowCommandPool
from memind_orchestrator.runtime import process
from memind_orchestrator.runtime.process import log
from memind_orchestrator.store import liveness, writing
from memind_orchestrator.store.database import Database
from memind_orchestrator.store.rows import EventRow, to_rows
from memind_projections.projection import Connection
from memind_schemas.codec import encode
from memind_schemas.errors import Refusal
from memind_schemas.stored import RecordedEvent
from memind_schemas.workers import Worker

_RENEW_SECONDS = writing.LEASE.total_seconds() / 4
"""An idle writer commits an empty batch this often, to renew the leader's lease."""

_DOWNTIME_SECONDS = 2 * _RENEW_SECONDS
"""A longer gap between two batches means that the engine was down or frozen."""

_TIMERS_PER_BATCH = 256

_MAY_UNBLOCK_CLAIMS = (ANY_JOB, hold.KIND.prefix, execution.KIND.prefix)
"""Prefixes of the streams whose changes can make a job claimable."""

LoadStreams = Callable[[set[str]], Awaitable[Mapping[str, Stream[Any] | None]]]
"""Loads streams by name. An empty stream is None, and an unreadable one is left out."""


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
        self.engine = EngineState(head.position, lambda: secrets.token_hex(16))

    def committed_position(self) -> int:
        return self._head.position

    async def load(self) -> None:
        await loader.load_state(self._database, self.engine, self._renew_lease)

    async def run(
        self,
        slow_commands: SlowCommandPool,
        keep_running: Callable[[], bool],
        on_commit: Callable[[int, list[RecordedEvent]], None],
    ) -> None:
        """Commit batches from the backlog. `on_commit` gets each one's number of commands and its events."""
        while keep_running():
            commands = await slow_commands.divert(await self._backlog.take(self._seconds_until_due()))
            events = await self.commit(commands)
            on_commit(len(commands), events)

    async def drain(self, slow_commands: SlowCommandPool) -> None:
        """Commit what is left in the backlog, once intake has stopped."""
        while self._backlog:
            await self.commit(await slow_commands.divert(await self._backlog.take(0)))

    async def refuse_remaining(self) -> None:
        """Tell the senders of parked and queued commands to send them again, to the next leader."""
        unanswered = self._long_polls.wake_all()
        while self._backlog:
            unanswered += await self._backlog.take(0)
        for command in unanswered:
            await command.send_reply(IN_DOUBT)

    async def commit(self, commands: list[QueuedCommand]) -> list[RecordedEvent]:
        """Decide the commands, then the timers that are due, then the long polls that they wake.

        Replies are sent only after the events are committed. If anything fails, every reply is `IN_DOUBT`.
        """
        batch = None
        try:
            async with self._database.connection() as db:
                started = self._start_batch()
                load = partial(loader.load_streams, db, through=self._head.position)
                batch = Batch(self.engine, self._long_polls, load, self._head.hash, started)
                await batch.decide(commands)
                due = self.engine.scheduler.take_due(*started, _TIMERS_PER_BATCH)
                await batch.decide([QueuedCommand(CheckJob(job_id), "engine", 0) for job_id in due])
                commands = self._long_polls.wake(batch.wake_keys(), started.clock)
                await batch.decide(commands)
                await self._append(db, batch, started)
                replies = await self._build_replies(db, batch)
        except BaseException:
            # `decide` has removed the commands that it finished from `commands`.
            for command in commands + [command for command, _ in (batch.replies if batch else ())]:
                await command.send_reply(IN_DOUBT)
            raise
        self.engine.loaded.clear()
        for (command, _), reply in zip(batch.replies, replies, strict=True):
            await command.send_reply(reply)
        return batch.events

    def _seconds_until_due(self) -> float:
        """How long to wait for a command: until a timer is due, a long poll ends, or the lease needs renewing."""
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
        return ClockReading(process.now(), clock)

    async def _append(self, db: Connection, batch: "Batch", started: ClockReading) -> None:
        # Even a reply without events needs the append, which proves that this engine is still the leader.
        # Skip it only if there is nothing to reply and the lease was renewed recently.
        if not (batch.rows or batch.replies) and started.clock - self._last_append_at < _RENEW_SECONDS / 3:
            return
        self._last_append_at = started.clock
        if batch.heartbeats:
            await liveness.save_workers(db, batch.heartbeats)
        self._head = await writing.append(
            db, self._head, started.now, batch.rows, batch.opened_streams(), batch.closed_streams()
        )

    async def _build_replies(self, db: Connection, batch: "Batch") -> list[bytes]:
        """Encode the deferred replies, loading the streams that they need in one query."""
        deferred = (reply for _, reply in batch.replies if isinstance(reply, DeferredReply))
        names = {name for reply in deferred for name in reply.stream_names}
        found = await loader.load_streams(db, names, self._head.position)
        streams = {name: stream for name, stream in found.items() if stream}

        def build(reply: DeferredReply) -> bytes:
            try:
                return encode(reply.build(streams))
            except Exception:
                log.exception("reply_failed")
                return INTERNAL_ERROR

        return [build(reply) if isinstance(reply, DeferredReply) else reply for _, reply in batch.replies]

    async def _renew_lease(self) -> None:
        async with self._database.connection() as db:
            await writing.append(db, self._head, process.now(), [], [], [])


class Batch:
    """Decides commands in order against the engine's state, and collects what to commit and what to reply."""

    def __init__(
        self,
        engine: EngineState,
        long_polls: LongPolls,
        load_streams: LoadStreams,
        head_hash: bytes,
        started: ClockReading,
    ) -> None:
        self._engine = engine
        self._long_polls = long_polls
        self._load_streams = load_streams
        self._head_hash = head_hash
        self._started = started
        self._time_ms = chain.epoch_ms(started.now)
        self._was_open: dict[str, bool] = {}
        """For each stream that the batch changed, whether it was open before."""
        self.events: list[RecordedEvent] = []
        self.rows: list[EventRow] = []
        self.replies: list[tuple[QueuedCommand, bytes | DeferredReply]] = []
        self.heartbeats: list[Worker] = []

    async def decide(self, commands: list[QueuedCommand]) -> None:
        """Decide each command, and remove it from `commands`. If loading fails, the undecided ones remain."""
        engine = self._engine
        needed = (HANDLERS[type(command.request)].stream_names(command.request) for command in commands)
        await self._load({name for names in needed for name in names if not engine.is_loaded(name)})
        commands.reverse()
        while commands:
            try:
                self._decide_one(commands[-1])
            except StreamsNotLoaded as missing:
                await self._load(set(missing.stream_names))
                if all(map(engine.is_loaded, missing.stream_names)):
                    continue  # decide the same command again
                self.replies.append((commands[-1], INTERNAL_ERROR))  # one of its streams is unreadable
            commands.pop()

    def wake_keys(self) -> Iterator[str]:
        """The keys of the long polls to decide again: each changed stream, and `ANY_JOB` if a claim may succeed."""
        is_open = self._engine.open
        active = (name for name, was_open in self._was_open.items() if was_open or name in is_open)
        if any(name.startswith(_MAY_UNBLOCK_CLAIMS) for name in active):
            yield ANY_JOB
        yield from self._was_open

    def opened_streams(self) -> list[str]:
        is_open = self._engine.open
        return [name for name, was_open in self._was_open.items() if name in is_open and not was_open]

    def closed_streams(self) -> list[str]:
        is_open = self._engine.open
        return [name for name, was_open in self._was_open.items() if was_open and name not in is_open]

    async def _load(self, names: set[str]) -> None:
        self._engine.loaded.update(await self._load_streams(names))

    def _decide_one(self, command: QueuedCommand) -> None:
        """The state changes only after the handler and all encoding have succeeded, so a command fails alone."""
        uow = UnitOfWork(self._engine, self._started, command.actor, command.traceparent)
        try:
            result: Any = HANDLERS[type(command.request)].decide(command.request, uow)
            kind = type(result)
            reply = result if kind is DeferredReply else encode(result.reply if kind is LongPoll else result)
            previous_hash = self.rows[-1].hash if self.rows else self._head_hash
            self.rows += to_rows(uow.events, command.actor, self._time_ms, previous_hash)
        except Refusal as refusal:
            self.replies.append((command, encode(refusal.failure)))
            return
        except StreamsNotLoaded:
            raise
        except Exception:
            log.exception("command_failed", command=type(command.request).__name__)
            self.replies.append((command, INTERNAL_ERROR))
            return

        for name in uow.changed:
            self._was_open.setdefault(name, name in self._engine.open)
        uow.apply()
        self.events += uow.events
        if uow.heartbeat:
            self.heartbeats.append(uow.heartbeat)
        if kind is LongPoll:
            if superseded := self._long_polls.remove_by_identity(result.identity):
                self.replies.append((superseded, reply))
            if self._long_polls.park(command, result, self._started.clock):
                return
        self.replies.append((command, reply))
