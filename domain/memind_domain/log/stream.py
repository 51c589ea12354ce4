"""A stream is the events of one run, job or other entity. Its name is `<kind>/<key>`."""

from collections.abc import Callable
from datetime import datetime
from typing import Generic, TypeGuard, TypeVar

from memind_schemas.base import Event, Record

StateT = TypeVar("StateT")
StateT_co = TypeVar("StateT_co", covariant=True)
EventT = TypeVar("EventT", bound=Event)


class Stream(Record, Generic[StateT_co]):
    """A stream's folded state, with the positions and times of its first and latest events."""

    key: str
    state: StateT_co
    sequence: int
    """The number of events in the stream."""
    first_position: int
    position: int
    created_at: datetime
    updated_at: datetime


class StreamName(str, Generic[StateT, EventT]):
    """A stream's name, which tells mypy the types of the stream's state and events.

    It is never instantiated. At run time a name is a plain `str`, so the typing costs nothing.
    """


class StreamKind(Generic[StateT, EventT]):
    """A family of streams that share a name prefix and an `evolve` function."""

    def __init__(self, name: str, evolve: Callable[[StateT | None, EventT, datetime], StateT]) -> None:
        self.name = name
        self.prefix = f"{name}/"
        self.evolve = evolve

    def stream_of(self, key: str) -> StreamName[StateT, EventT]:
        return self.prefix + key  # type: ignore[return-value]


def keep_latest(state: EventT | None, event: EventT, time: datetime) -> EventT:
    """The `evolve` function of a stream whose state is its latest event."""
    return event


def has_state(stream: Stream[object] | None, state_type: type[StateT]) -> TypeGuard[Stream[StateT]]:
    """Whether the stream exists and its state has this type (and so is not a tombstone, for example)."""
    return stream is not None and isinstance(stream.state, state_type)
