"""One command's provisional view of the world."""

from datetime import datetime
from typing import Any, NamedTuple

from memind_domain import routing
from memind_domain.fold import fold
from memind_domain.plan import catalogue
from memind_domain.stream import Stream
from memind_domain.world import World
from memind_schemas.base import Event
from memind_schemas.stored import Recorded
from memind_schemas.workers import Worker


class Moment(NamedTuple):
    now: datetime
    clock: float
    """Seconds on a clock that never jumps, for leases."""


class NotRecalled(Exception):
    """The command needs these streams. The engine loads them, and decides it again."""

    def __init__(self, *names: str) -> None:
        self.names = names


class Turn:
    """The events of one command. The world is untouched until `settle`, so a failure costs nothing."""

    __slots__ = (
        "actor",
        "changed",
        "clock",
        "events",
        "heartbeat",
        "now",
        "position",
        "traceparent",
        "world",
    )

    def __init__(self, world: World, moment: Moment, actor: str, traceparent: str | None = None) -> None:
        self.world = world
        self.now, self.clock = moment
        self.actor = actor
        self.traceparent = traceparent
        self.position = world.position
        self.events: list[Recorded] = []
        self.changed: dict[str, Stream[Any]] = {}
        self.heartbeat: Worker | None = None
        """Liveness is not history: it renews the worker and the leases of its `jobs`, and is no event."""

    @property
    def routing(self) -> routing.Routing:
        return routing.state_of(self.find(routing.STREAM))

    @property
    def catalogue(self) -> catalogue.Catalogue:
        return catalogue.state_of(self.find(catalogue.STREAM))

    def need(self, *names: str) -> None:
        """Say it for many streams at once, and they are loaded in one query."""
        if missing := [name for name in names if not self.world.knows(name)]:
            raise NotRecalled(*missing)

    def find(self, name: str) -> Stream[Any] | None:
        if stream := self.changed.get(name) or self.world.open.get(name):
            return stream
        if not self.world.knows(name):
            raise NotRecalled(name)
        return self.world.recalled.get(name)

    def get(self, name: str) -> Stream[Any]:
        """A stream that is sure to exist."""
        stream = self.find(name)
        assert stream is not None
        return stream

    def begin(self, name: str, event: Event) -> Stream[Any]:
        """Open a stream that cannot exist yet, because its name derives from something that happens once."""
        return self._append(name, None, event)

    def record(self, name: str, *events: Event) -> Stream[Any]:
        stream = self.find(name)
        for event in events:
            stream = self._append(name, stream, event)
        assert stream is not None
        return stream

    def settle(self) -> None:
        world = self.world
        for name, stream in self.changed.items():
            world.install(name, stream, self.clock)
        world.position = self.position
        if self.heartbeat:
            world.hear_from([self.heartbeat], self.now)
            for job_id in self.heartbeat.jobs:
                world.board.renew(job_id, self.clock)

    def _append(self, name: str, stream: Stream[Any] | None, event: Event) -> Stream[Any]:
        self.position += 1
        recorded = Recorded(self.position, name, stream.sequence + 1 if stream else 1, self.now, event)
        self.events.append(recorded)
        self.changed[name] = stream = fold(stream, recorded)
        return stream
