"""The interface between the engine and a command's handler."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

from memind_domain.handlers.unit_of_work import UnitOfWork
from memind_domain.log.stream import Stream
from memind_schemas.base import Record

RequestT = TypeVar("RequestT")


class JobFilter(NamedTuple):
    """The wake key of a claim: the jobs that it could lease."""

    executors: tuple[str, ...]
    workspaces: tuple[str, ...]
    """Aliases and patterns."""


class DeferredReply(Record):
    """A reply that is built after the commit, from streams that are too large to keep in memory."""

    stream_names: list[str]
    build: Callable[[Mapping[str, Stream[Any]]], Record]


class LongPoll(Record):
    """A reply that the engine holds back for up to `wait_ms`, while it waits for a change.

    The command is handled again when the stream `wake_key` changes, or when a job that matches it is offered.
    `reply` is sent if the time runs out.
    """

    reply: Record
    wake_key: str | JobFilter
    wait_ms: int
    identity: object = None
    """A newer long poll with the same identity ends this one."""


@dataclass(frozen=True)
class Handler(Generic[RequestT]):
    """How the engine handles one type of command."""

    decide: Callable[[RequestT, UnitOfWork], Record]
    """Records events and returns the reply. A raised `Refusal` discards them; a returned `Failure` keeps them."""
    stream_names: Callable[[RequestT], Iterable[str]] = lambda request: ()
    """The streams that `decide` is expected to read, so that the engine loads a whole batch's in one query."""


Handlers = dict[type, Handler[Any]]
