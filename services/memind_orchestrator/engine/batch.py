"""One batch: commands decided in order against memory, and all that they leave to commit and to answer."""

from collections.abc import Iterator
from typing import Any

from memind_domain.handlers import HANDLERS
from memind_domain.handlers.engine_state import EngineState
from memind_domain.handlers.handler import ANY_JOB, DeferredReply, LongPoll
from memind_domain.handlers.unit_of_work import ClockReading, StreamsNotLoaded, UnitOfWork
from memind_domain.log import chain
from memind_domain.scheduling import hold
from memind_orchestrator.engine import loader
from memind_orchestrator.engine.backlog import QueuedCommand
from memind_orchestrator.engine.long_polls import LongPolls
from memind_orchestrator.runtime.process import log
from memind_orchestrator.store.rows import EventRow, to_rows
from memind_orchestrator.store.writing import Head
from memind_projections.projection import Connection
from memind_schemas.codec import encode
from memind_schemas.errors import Refusal
from memind_schemas.workers import Worker

INTERNAL_ERROR = encode(
    Refusal("internal_error", "the command failed, and changed nothing; see the engine's log").failure
)

_MAY_FREE_WORK = (ANY_JOB, hold.KIND, "execution/")


class Batch:
    def __init__(
        self, db: Connection, engine: EngineState, room: LongPolls, head: Head, moment: ClockReading
    ) -> None:
        self._db = db
        self._engine = engine
        self._room = room
        self._head = head
        self._moment = moment
        self._time_ms = chain.epoch_ms(moment.now)
        self.rows: list[EventRow] = []
        self.replies: list[tuple[QueuedCommand, bytes | DeferredReply]] = []
        self.heartbeats: list[Worker] = []
        self.was_open: dict[str, bool] = {}
        """For each stream that changed, whether it was open before."""

    async def decide(self, commands: list[QueuedCommand]) -> None:
        """Empties `commands` as it goes: if the database fails half-way, the rest are still there."""
        engine = self._engine
        named = (HANDLERS[type(pending.request)].stream_names(pending.request) for pending in commands)
        await self._recall({name for names in named for name in names if not engine.is_loaded(name)})
        commands.reverse()
        while commands:
            try:
                self._decide(commands[-1])
            except StreamsNotLoaded as missing:
                await self._recall(set(missing.stream_names))
                if all(map(engine.is_loaded, missing.stream_names)):
                    continue
                self.replies.append((commands[-1], INTERNAL_ERROR))
            commands.pop()

    def topics(self) -> Iterator[str]:
        """What has changed that a waiting command could care about."""
        at_work = (name for name, was_open in self.was_open.items() if was_open or name in self._engine.open)
        if any(name.startswith(_MAY_FREE_WORK) for name in at_work):
            yield ANY_JOB
        yield from self.was_open

    async def _recall(self, names: set[str]) -> None:
        self._engine.loaded.update(await loader.read(self._db, names, self._head.position))

    def _decide(self, pending: QueuedCommand) -> None:
        """Whatever goes wrong, the command fails alone."""
        uow = UnitOfWork(self._engine, self._moment, pending.actor, pending.traceparent)
        try:
            decided: Any = HANDLERS[type(pending.request)].decide(pending.request, uow)
            kind = type(decided)
            reply = (
                decided if kind is DeferredReply else encode(decided.reply if kind is LongPoll else decided)
            )
            previous = self.rows[-1].hash if self.rows else self._head.hash
            self.rows += to_rows(uow.events, pending.actor, self._time_ms, previous)
        except Refusal as refusal:
            return self.replies.append((pending, encode(refusal.failure)))
        except StreamsNotLoaded:
            raise
        except Exception:
            log.exception("command_failed", command=type(pending.request).__name__)
            return self.replies.append((pending, INTERNAL_ERROR))

        for name in uow.changed:
            self.was_open.setdefault(name, name in self._engine.open)
        uow.apply()
        if uow.heartbeat:
            self.heartbeats.append(uow.heartbeat)
        if kind is LongPoll:
            if displaced := self._room.displace(decided.identity):
                self.replies.append((displaced, reply))
            if self._room.seat(pending, decided, self._moment.clock):
                return None
        return self.replies.append((pending, reply))
