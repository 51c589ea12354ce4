"""One batch: commands decided in order against memory, and all that they leave to commit and to answer."""

from collections.abc import Iterator
from typing import Any

from memind_domain import chain, hold
from memind_domain.deciders import DECIDERS
from memind_domain.deciders.decider import ANY_JOB, Later, Unless
from memind_domain.turn import Moment, NotRecalled, Turn
from memind_domain.world import World
from memind_orchestrator.engine import memory
from memind_orchestrator.engine.backlog import Pending
from memind_orchestrator.engine.waiting import WaitingRoom
from memind_orchestrator.process import log
from memind_orchestrator.store.rows import Row, seal
from memind_orchestrator.store.writing import Head
from memind_projections.projection import Connection
from memind_schemas.codec import encode
from memind_schemas.errors import Refusal
from memind_schemas.workers import Worker

BUG = encode(
    Refusal("internal_error", "the command failed, and changed nothing; see the engine's log").failure
)

_MAY_FREE_WORK = (ANY_JOB, hold.KIND, "execution/")


class Batch:
    def __init__(self, db: Connection, world: World, room: WaitingRoom, head: Head, moment: Moment) -> None:
        self._db = db
        self._world = world
        self._room = room
        self._head = head
        self._moment = moment
        self._time_ms = chain.epoch_ms(moment.now)
        self.rows: list[Row] = []
        self.replies: list[tuple[Pending, bytes | Later]] = []
        self.heartbeats: list[Worker] = []
        self.was_open: dict[str, bool] = {}
        """For each stream that changed, whether it was open before."""

    async def decide(self, commands: list[Pending]) -> None:
        """Empties `commands` as it goes: if the database fails half-way, the rest are still there."""
        world = self._world
        named = (DECIDERS[type(pending.request)].names(pending.request) for pending in commands)
        await self._recall({name for names in named for name in names if not world.knows(name)})
        commands.reverse()
        while commands:
            try:
                self._decide(commands[-1])
            except NotRecalled as missing:
                await self._recall(set(missing.names))
                if all(map(world.knows, missing.names)):
                    continue
                self.replies.append((commands[-1], BUG))
            commands.pop()

    def topics(self) -> Iterator[str]:
        """What has changed that a waiting command could care about."""
        at_work = (name for name, was_open in self.was_open.items() if was_open or name in self._world.open)
        if any(name.startswith(_MAY_FREE_WORK) for name in at_work):
            yield ANY_JOB
        yield from self.was_open

    async def _recall(self, names: set[str]) -> None:
        self._world.recalled.update(await memory.read(self._db, names, self._head.position))

    def _decide(self, pending: Pending) -> None:
        """Whatever goes wrong, the command fails alone."""
        turn = Turn(self._world, self._moment, pending.actor, pending.traceparent)
        try:
            decided: Any = DECIDERS[type(pending.request)].decide(pending.request, turn)
            kind = type(decided)
            reply = decided if kind is Later else encode(decided.reply if kind is Unless else decided)
            previous = self.rows[-1].hash if self.rows else self._head.hash
            self.rows += seal(turn.events, pending.actor, self._time_ms, previous)
        except Refusal as refusal:
            return self.replies.append((pending, encode(refusal.failure)))
        except NotRecalled:
            raise
        except Exception:
            log.exception("command_failed", command=type(pending.request).__name__)
            return self.replies.append((pending, BUG))

        for name in turn.changed:
            self.was_open.setdefault(name, name in self._world.open)
        turn.settle()
        if turn.heartbeat:
            self.heartbeats.append(turn.heartbeat)
        if kind is Unless:
            if displaced := self._room.displace(decided.identity):
                self.replies.append((displaced, reply))
            if self._room.seat(pending, decided, self._moment.clock):
                return None
        return self.replies.append((pending, reply))
