"""What a command that is too slow for the engine's loop is decided against: the log at one position."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from memind_domain.handlers.unit_of_work import StreamsNotLoaded
from memind_domain.log.fold import fold
from memind_domain.log.stream import Stream
from memind_domain.plan import catalogue, state
from memind_domain.plan.freeze.draft import LibraryChecks
from memind_domain.plan.state import Plan
from memind_schemas.base import Event
from memind_schemas.stored import RecordedEvent


class OptimisticUnitOfWork:
    """It changes at most one stream, and notes all that it read, so the writer can tell if that has moved."""

    def __init__(
        self,
        streams: Mapping[str, Stream[Any] | None],
        position: int,
        actor: str,
        now: datetime,
        checks: LibraryChecks,
    ) -> None:
        self._streams = streams
        self.position = position
        self.actor = actor
        self.now = now
        self.checks = checks
        self.read_sequences: dict[str, int] = {}
        self.changed: str | None = None
        self.events: tuple[Event, ...] = ()

    @property
    def catalogue(self) -> catalogue.Catalogue:
        return catalogue.state_of(self.find(catalogue.STREAM))

    def plan(self, plan_id: str) -> Stream[Plan]:
        return state.existing(self.find(state.stream_of(plan_id)))

    def find(self, name: str) -> Stream[Any] | None:
        if name not in self._streams:
            raise StreamsNotLoaded(name)
        stream = self._streams[name]
        self.read_sequences[name] = stream.sequence if stream else 0
        return stream

    def record(self, name: str, *events: Event) -> Stream[Any] | None:
        """The stream as it will be, but for its position: that is known only at the commit."""
        stream = self.find(name)
        for event in events:
            sequence = stream.sequence + 1 if stream else 1
            stream = fold(stream, RecordedEvent(self.position, name, sequence, self.now, event))
        if events:
            self.changed, self.events = name, events
        return stream
