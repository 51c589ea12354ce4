"""The unit of work for commands that are too slow to handle on the writer's loop."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from memind_domain.handlers.unit_of_work import StreamsNotLoaded
from memind_domain.log.fold import fold
from memind_domain.log.stream import EventT, StateT, Stream, StreamName
from memind_domain.plan import catalogue, state
from memind_domain.plan.freeze.draft import LibraryChecks
from memind_domain.plan.review import ReviewPolicy
from memind_domain.plan.state import Plan
from memind_schemas.base import Event
from memind_schemas.erasure import Erased
from memind_schemas.stored import RecordedEvent


class OptimisticUnitOfWork:
    """A unit of work under optimistic concurrency. It reads the log as of `position`, and changes one stream.

    It notes the sequence of each stream that it reads. The writer appends its events only if none of those
    streams has changed since (see `AppendIfUnchanged`).
    """

    def __init__(
        self,
        streams: Mapping[str, Stream[Any] | None],
        position: int,
        actor: str,
        now: datetime,
        checks: LibraryChecks,
        review_policy: ReviewPolicy | None = None,
    ) -> None:
        self._streams = streams
        self.position = position
        self.actor = actor
        self.now = now
        self.checks = checks
        self.review_policy = review_policy or ReviewPolicy()
        self.read_sequences: dict[str, int] = {}
        self.changed: str | None = None
        self.events: tuple[Event, ...] = ()

    @property
    def catalogue(self) -> catalogue.Catalogue:
        return catalogue.state_of(self.find_permanent(catalogue.STREAM))

    def plan(self, plan_id: str) -> Stream[Plan]:
        return state.existing(self.find(state.stream_of(plan_id)))

    def find(self, name: StreamName[StateT, Any]) -> Stream[StateT | Erased] | None:
        """Read a stream that may not exist, or may have been erased."""
        return self._read(name)

    def find_permanent(self, name: StreamName[StateT, Any]) -> Stream[StateT] | None:
        """Read a stream that may not exist, but whose kind is never erased."""
        return self._read(name)

    def record(self, name: StreamName[StateT, EventT], *events: EventT) -> Stream[StateT] | None:
        """Append events, and return the new state. Its `position` is provisional until the commit."""
        stream = self._read(name)
        for event in events:
            sequence = stream.sequence + 1 if stream else 1
            stream = fold(stream, RecordedEvent(self.position, name, sequence, self.now, event))
        if events:
            self.changed, self.events = name, events
        return stream

    def _read(self, name: str) -> Stream[Any] | None:
        if name not in self._streams:
            raise StreamsNotLoaded(name)
        stream = self._streams[name]
        self.read_sequences[name] = stream.sequence if stream else 0
        return stream
