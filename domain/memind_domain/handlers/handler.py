"""What the engine needs to know about a command."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from memind_domain.handlers.unit_of_work import UnitOfWork
from memind_domain.log.stream import Stream
from memind_schemas.base import Record

T = TypeVar("T")

ANY_JOB = "job/"
"""The topic of a reply that a change to any job or hold could better. Other topics are streams' names."""


class DeferredReply(Record):
    """A reply that needs bulky streams. They are read after the commit, and never kept."""

    stream_names: list[str]
    build: Callable[[Mapping[str, Stream[Any]]], Record]


class LongPoll(Record):
    """A reply that may be held back for `wait_ms`: the command is decided again whenever `topic` changes."""

    reply: Record
    wake_key: str
    wait_ms: int
    identity: object = None
    """A newer command of the same identity ends this one's wait."""


@dataclass(frozen=True)
class Handler(Generic[T]):
    decide: Callable[[T, UnitOfWork], Record]
    """Records events and returns the reply. A raised `Refusal` drops them; a returned `Failure` keeps them."""
    stream_names: Callable[[T], Iterable[str]] = lambda request: ()
    """The streams that it will need, so that a whole batch's are loaded in one query."""


Handlers = dict[type, Handler[Any]]
