"""The projection streams, and the message that each carries."""

from dataclasses import dataclass
from typing import Generic, TypeVar

from memind_schemas.base import Record
from memind_schemas.jobs import JobSnapshot
from memind_schemas.runs import RunSnapshot

StateT = TypeVar("StateT")


class Update(Record, Generic[StateT]):
    key: str
    position: int
    revision: int
    """Rises for each key. An update may come twice: drop one whose revision is not higher."""
    state: StateT | None
    """What the matching GET returns, or null once deleted."""


@dataclass(frozen=True)
class Feed(Generic[StateT]):
    name: str
    state: type[StateT]


RUNS = Feed("runs", RunSnapshot)
JOBS = Feed("jobs", JobSnapshot)
