"""The unit of work, through which a handler reads streams and records events."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any, NamedTuple

from memind_domain import routing
from memind_domain.canary import guard
from memind_domain.evidence.wiring import PortalProcess
from memind_domain.handlers.engine_state import EngineState
from memind_domain.log.fold import fold
from memind_domain.log.stream import EventT, StateT, Stream, StreamName
from memind_domain.plan import catalogue
from memind_domain.routing import Routing, gates
from memind_schemas.base import Event
from memind_schemas.erasure import Erased
from memind_schemas.stored import RecordedEvent
from memind_schemas.workers import Worker


class ClockReading(NamedTuple):
    """The time at which a batch of commands is handled."""

    now: datetime
    clock: float
    """Seconds on a monotonic clock, for timing leases."""


class StreamsNotLoaded(Exception):
    """The command needs streams that are not in memory. The engine loads them and runs its handler again."""

    def __init__(self, *names: str) -> None:
        self.stream_names = names


class UnitOfWork:
    """One command's new events, and the stream states that result from them.

    Reads see the command's own events. The engine state does not change until `apply`, so a command that
    fails leaves no trace. A read of a stream that is not in memory raises `StreamsNotLoaded`.
    """

    __slots__ = (
        "actor",
        "changed",
        "clock",
        "engine",
        "events",
        "heartbeat",
        "now",
        "portal_process",
        "position",
        "traceparent",
    )

    def __init__(
        self, engine: EngineState, reading: ClockReading, actor: str, traceparent: str | None = None
    ) -> None:
        self.engine = engine
        self.now, self.clock = reading
        self.actor = actor
        self.traceparent = traceparent
        self.position = engine.position
        self.events: list[RecordedEvent] = []
        self.changed: dict[str, Stream[Any]] = {}
        self.heartbeat: Worker | None = None
        """A heartbeat is not an event. `apply` stores it, and renews the leases of its `jobs`."""
        self.portal_process: PortalProcess | None = None

    @property
    def routing(self) -> Routing:
        return routing.state_of(self.find_any(routing.STREAM))

    @property
    def catalogue(self) -> catalogue.Catalogue:
        return catalogue.state_of(self.find_any(catalogue.STREAM))

    @property
    def guards(self) -> guard.Guards:
        return guard.state_of(self.find_any(guard.STREAM))

    def closed_gates(
        self, gate_input: gates.GateInput, executors: Iterable[str], closed_by_request: gates.ClosedGates
    ) -> list[gates.ClosedGate]:
        """Check every gate for a new run that needs a worker for each of `executors`."""
        state = self.routing
        load = self.engine.admissions.load(gate_input, self.now)
        return [
            *gates.closed_by_config(state, gate_input),
            *gates.closed_by_guard(self.guards, gate_input),
            *closed_by_request,
            *gates.closed_by_workers(self.engine.workers, executors, gate_input.workspace, self.now),
            *gates.closed_by_capacity(state, gate_input, load),
        ]

    def require(self, *names: str) -> None:
        """Have all of these streams loaded in one query, instead of one query as each is read."""
        if missing := [name for name in names if not self.engine.is_loaded(name)]:
            raise StreamsNotLoaded(*missing)

    def find_any(self, name: str) -> Stream[Any] | None:
        """Read a stream whose kind is not known in advance."""
        if stream := self.changed.get(name) or self.engine.open.get(name):
            return stream
        if not self.engine.is_loaded(name):
            raise StreamsNotLoaded(name)
        return self.engine.loaded.get(name)

    def find(self, name: StreamName[StateT, Any]) -> Stream[StateT | Erased] | None:
        """Read a stream that may not exist, or may have been erased."""
        return self.find_any(name)

    def find_permanent(self, name: StreamName[StateT, Any]) -> Stream[StateT] | None:
        """Read a stream that may not exist, but whose kind is never erased."""
        return self.find_any(name)

    def find_open(self, name: StreamName[StateT, Any]) -> Stream[StateT] | None:
        """Read a stream if it was open before this command. This never causes a load."""
        return self.engine.open.get(name)

    def get(self, name: StreamName[StateT, Any]) -> Stream[StateT]:
        """Read a stream that is known to exist and not to be erased."""
        stream = self.find_any(name)
        assert stream is not None
        return stream

    def create(self, name: StreamName[StateT, EventT], event: EventT) -> Stream[StateT]:
        """Record the first event of a stream that cannot exist yet. This never causes a load."""
        return self._append(name, None, event)

    def record(self, name: StreamName[StateT, EventT], *events: EventT) -> Stream[StateT]:
        """Append events to a stream, and return its new state."""
        stream = self.find_any(name)
        for event in events:
            stream = self._append(name, stream, event)
        assert stream is not None
        return stream

    def erase(self, name: str, tombstone: Erased) -> None:
        """Append a tombstone to a stream of any kind. The database then erases the stream's earlier bodies."""
        self._append(name, self.find_any(name), tombstone)

    def apply(self) -> None:
        """Make this command's changes part of the engine state."""
        engine = self.engine
        for name, stream in self.changed.items():
            engine.put_stream(name, stream, self.clock)
        engine.position = self.position
        if self.portal_process:
            engine.portals.put(self.portal_process, save=not self.events)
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
