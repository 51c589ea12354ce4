"""One batch of the writer: decides commands in order, for a bounded time and up to a bounded number of bytes."""

import time
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from typing import Any

from memind_domain.handlers import HANDLERS
from memind_domain.handlers.engine_state import EngineState
from memind_domain.handlers.erasure import AppendTombstones
from memind_domain.handlers.handler import DeferredReply, LongPoll
from memind_domain.handlers.unit_of_work import ClockReading, StreamsNotLoaded, UnitOfWork
from memind_domain.log import chain
from memind_orchestrator.engine.backlog import INTERNAL_ERROR, Preloaded, QueuedCommand, Streams
from memind_orchestrator.engine.long_polls import LongPolls
from memind_orchestrator.runtime.process import log
from memind_orchestrator.store.rows import EventRow, to_rows
from memind_schemas.codec import encode
from memind_schemas.errors import Refusal
from memind_schemas.stored import RecordedEvent
from memind_schemas.workers import Worker

MAX_DECIDING_SECONDS = 0.04
MAX_BATCH_BYTES = 2 * 2**20
"""Of events and replies together."""

LoadStreams = Callable[[set[str]], Awaitable[Streams]]
"""Loads small streams by name. It leaves out those that are too large, or unreadable."""

LastSequences = Callable[[Collection[str]], Awaitable[Mapping[str, int]]]


class Batch:
    """Decides commands in order against the engine's state, and collects what to commit and what to reply.

    A batch is bounded, because an emergency stop has to wait for it. Commands that do not fit stay undecided.
    """

    def __init__(
        self,
        engine: EngineState,
        long_polls: LongPolls,
        load_streams: LoadStreams,
        last_sequences: LastSequences,
        head_hash: bytes,
        started: ClockReading,
    ) -> None:
        self._engine = engine
        self._long_polls = long_polls
        self._load_streams = load_streams
        self._last_sequences = last_sequences
        self._left_out: set[str] = set()
        """The streams that `load_streams` left out, even when a single command asked for them."""
        self._bytes = 0
        self._head_hash = head_hash
        self._started = started
        self._time_ms = chain.epoch_ms(started.now)
        self._was_open: dict[str, bool] = {}
        """For each stream that the batch changed, whether it was open before."""
        self.events: list[RecordedEvent] = []
        self.rows: list[EventRow] = []
        self.replies: list[tuple[QueuedCommand, bytes | DeferredReply]] = []
        self.heartbeats: list[Worker] = []
        self.undecided: list[QueuedCommand] = []
        self.not_loaded: list[tuple[QueuedCommand, set[str]]] = []
        """The commands that cannot be decided until these streams are loaded off the writer's loop."""

    async def decide(self, commands: list[QueuedCommand]) -> None:
        """Decide commands until the batch is full, but at least one. The rest are added to `undecided`."""
        engine, earlier, decided = self._engine, len(self.undecided), 0
        self.undecided += commands
        needed = (
            HANDLERS[type(each.request)].stream_names(each.request) for each in commands if not each.preloaded
        )
        await self._load({name for names in needed for name in names if not engine.is_loaded(name)})
        deadline = time.monotonic() + MAX_DECIDING_SECONDS
        try:
            for command in commands:
                if command.preloaded:
                    await self._decide_preloaded(command, command.preloaded)
                else:
                    try:
                        self._decide_one(command)
                    except StreamsNotLoaded as error:
                        if missing := await self._load_and_decide(command, error.stream_names):
                            self.not_loaded.append((command, missing))
                decided += 1
                if self._bytes >= MAX_BATCH_BYTES or time.monotonic() >= deadline:
                    break
        finally:
            del self.undecided[earlier : earlier + decided]

    async def offer_jobs(self) -> None:
        """Decide one parked claim for each job that has become claimable. The other claims stay parked."""
        engine, scheduler = self._engine, self._engine.scheduler
        offers, deadline = scheduler.queue.new_offers, time.monotonic() + MAX_DECIDING_SECONDS
        if self.heartbeats:  # a storage conflict may have ended
            offers |= scheduler.withheld_offers
            scheduler.withheld_offers.clear()
        while offers and self._long_polls.has_claims:
            (workspace, executor), _ = offers.popitem()
            if not any(scheduler.offers([executor], [workspace])):
                continue
            if engine.workers.storage_conflict(workspace, self._started.now):
                scheduler.withheld_offers[workspace, executor] = None
            elif claim := self._long_polls.wake_claim(workspace, executor):
                before = len(self.events), len(self.replies)
                await self.decide([claim])
                if (len(self.events), len(self.replies)) != before:
                    # The claim may have taken another job, or one of several.
                    offers[workspace, executor] = None
            if time.monotonic() >= deadline:
                return
        offers.clear()

    def unanswered(self) -> list[QueuedCommand]:
        """Every command that the batch was given, except those that it parked."""
        return [*(command for command, _ in (*self.replies, *self.not_loaded)), *self.undecided]

    def changed_streams(self) -> Iterable[str]:
        return self._was_open

    def opened_streams(self) -> list[str]:
        is_open = self._engine.open
        return [name for name, was_open in self._was_open.items() if name in is_open and not was_open]

    def closed_streams(self) -> list[str]:
        is_open = self._engine.open
        return [name for name, was_open in self._was_open.items() if was_open and name not in is_open]

    async def _load(self, names: set[str]) -> None:
        self._engine.loaded.update(await self._load_streams(names))

    async def _load_and_decide(self, command: QueuedCommand, names: Iterable[str]) -> set[str]:
        """Load streams and decide the command, as often as it needs more. Returns those that cannot be loaded."""
        while True:
            await self._load(set(names) - self._left_out)
            if missing := {name for name in names if not self._engine.is_loaded(name)}:
                self._left_out |= missing
                return missing
            try:
                self._decide_one(command)
            except StreamsNotLoaded as error:
                names = error.stream_names
            else:
                return set()

    async def _decide_preloaded(self, command: QueuedCommand, preloaded: Preloaded) -> None:
        """Decide a command with those of its streams that are still current. No other command sees them."""
        engine = self._engine
        offered = {name: stream for name, stream in preloaded.streams.items() if not engine.is_loaded(name)}
        sequences = await self._last_sequences(list(offered)) if offered else {}
        current = {
            name: each for name, each in offered.items() if sequences[name] == (each.sequence if each else 0)
        }
        engine.loaded.update(current)
        preloaded.missing.update(await self._load_and_decide(command, ()))
        for name in current.keys() - self._was_open:
            del engine.loaded[name]
        if preloaded.missing:
            self.replies.append((command, b""))
        elif type(command.request) is AppendTombstones:
            # A tombstone is small, but the database has its whole stream to erase.
            self._bytes += MAX_BATCH_BYTES

    def _decide_one(self, command: QueuedCommand) -> None:
        """The state changes only after the handler and all encoding have succeeded, so a command fails alone."""
        uow = UnitOfWork(self._engine, self._started, command.actor, command.traceparent)
        try:
            result: Any = HANDLERS[type(command.request)].decide(command.request, uow)
            kind = type(result)
            reply = result if kind is DeferredReply else encode(result.reply if kind is LongPoll else result)
            previous_hash = self.rows[-1].hash if self.rows else self._head_hash
            rows = to_rows(uow.events, command.actor, self._time_ms, previous_hash)
        except Refusal as refusal:
            self.replies.append((command, encode(refusal.failure)))
            return
        except StreamsNotLoaded:
            raise
        except Exception:
            log.exception("command_failed", command=type(command.request).__name__)
            self.replies.append((command, INTERNAL_ERROR))
            return

        self.rows += rows
        self._bytes += len(reply) if isinstance(reply, bytes) else 0
        for row in rows:
            self._bytes += len(row.body) + len(row.private or b"")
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
