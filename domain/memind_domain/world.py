"""What commands are decided against, and one command's provisional view of it."""

from datetime import datetime
from typing import Any

from memind_domain import routing
from memind_domain.fold import fold
from memind_domain.stream import Stream
from memind_schemas.base import Event
from memind_schemas.stored import Recorded


class World:
    """The streams in the engine's memory, as of `position`. `None` is a stream known to be empty."""

    def __init__(self, position: int) -> None:
        self.position = position
        self.streams: dict[str, Stream[Any] | None] = {routing.STREAM: None}

    def absorb(self, turn: "Turn") -> None:
        self.streams.update(turn.changed)
        self.position = turn.position

    def forget_closed(self) -> None:
        self.streams = {routing.STREAM: self.streams[routing.STREAM]}


class Turn:
    """The events of one command. The world is untouched until it absorbs them, so a failure costs nothing."""

    __slots__ = ("changed", "events", "now", "position", "world")

    def __init__(self, world: World, now: datetime) -> None:
        self.world = world
        self.now = now
        self.position = world.position
        self.events: list[Recorded] = []
        self.changed: dict[str, Stream[Any]] = {}

    @property
    def routing(self) -> routing.Routing:
        return routing.state_of(self.find(routing.STREAM))

    def find(self, name: str) -> Stream[Any] | None:
        """A stream that was never loaded is a `KeyError`: it must not be mistaken for an empty one."""
        return self.changed.get(name) or self.world.streams[name]

    def begin(self, name: str, event: Event) -> Stream[Any]:
        """Open a stream that cannot exist yet, because its name derives from one that is new."""
        return self._append(name, None, event)

    def record(self, name: str, *events: Event) -> Stream[Any]:
        stream = self.find(name)
        for event in events:
            stream = self._append(name, stream, event)
        assert stream is not None
        return stream

    def _append(self, name: str, stream: Stream[Any] | None, event: Event) -> Stream[Any]:
        self.position += 1
        recorded = Recorded(self.position, name, stream.sequence + 1 if stream else 1, self.now, event)
        self.events.append(recorded)
        self.changed[name] = stream = fold(stream, recorded)
        return stream
