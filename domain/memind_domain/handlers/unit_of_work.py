"""One command's provisional view of the world."""

from datetime import datetime
from typing import Any, NamedTuple

from memind_domain.handlers.engine_state import EngineState
from memind_domain.log.fold import fold
from memind_domain.log.stream import Stream
from memind_domain.plan import catalogue
from memind_domain.routing import state as routing
from memind_schemas.base import Event
from memind_schemas.stored import RecordedEvent
from memind_schemas.workers import Worker


class ClockReading(NamedTuple):
    now: datetime
    clock: float
    """Seconds on a clock that never jumps, for leases."""


class StreamsNotLoaded(Exception):
    """The command needs these streams. The engine loads them, and decides it again."""

    def __init__(self, *names: str) -> None:
        self.stream_names = names


class UnitOfWork:
    """The events of one command. The world is untouched until `apply`, so a failure costs nothing."""

    __slots__ = (
        "actor",
        "changed",
        "clock",
        "engine",
        "events",
        "heartbeat",
        "now",
        "position",
        "traceparent",
    )

    def __init__(
        self, engine: EngineState, moment: ClockReading, actor: str, traceparent: str | None = None
    ) -> None:
        self.engine = engine
        self.now, self.clock = moment
        self.actor = actor
        self.traceparent = traceparent
        self.position = engine.position
        self.events: list[RecordedEvent] = []
        self.changed: dict[str, Stream[Any]] = {}
        self.heartbeat: Worker | None = None
        """Liveness is not history: it renews the worker and the leases of its `jobs`, and is no event."""

    @property
    def routing(self) -> routing.Routing:
        return routing.state_of(self.find(routing.STREAM))

    @property
    def catalogue(self) -> catalogue.Catalogue:
        return catalogue.state_of(self.find(catalogue.STREAM))

    def require(self, *names: str) -> None:
        """Say it for many streams at once, and they are loaded in one query."""
        if missing := [name for name in names if not self.engine.is_loaded(name)]:
            raise StreamsNotLoaded(*missing)

    def find(self, name: str) -> Stream[Any] | None:
        if stream := self.changed.get(name) or self.engine.open.get(name):
            return stream
        if not self.engine.is_loaded(name):
            raise StreamsNotLoaded(name)
        return self.engine.loaded.get(name)

    def get(self, name: str) -> Stream[Any]:
        """A stream that is sure to exist."""
        stream = self.find(name)
        assert stream is not None
        return stream

    def create(self, name: str, event: Event) -> Stream[Any]:
        """Open a stream that cannot exist yet, because its name derives from something that happens once."""
        return self._append(name, None, event)

    def record(self, name: str, *events: Event) -> Stream[Any]:
        stream = self.find(name)
        for event in events:
            stream = self._append(name, stream, event)
        assert stream is not None
        return stream

    def apply(self) -> None:
        engine = self.engine
        for name, stream in self.changed.items():
            engine.put_stream(name, stream, self.clock)
        engine.position = self.position
        if self.heartbeat:
            engine.update_workers([self.heartbeat], self.now)
            for job_id in self.heartbeat.jobs:
                engine.scheduler.renew(job_id, self.clock)

    def _append(self, name: str, stream: Stream[Any] | None, event: Event) -> Stream[Any]:
        self.position += 1
        recorded = RecordedEvent(self.position, name, stream.sequence + 1 if stream else 1, self.now, event)
        self.events.append(recorded)
        self.changed[name] = stream = fold(stream, recorded)
        return stream
