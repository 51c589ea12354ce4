"""A stream is the events of one run, job or other subject, named `<kind>/<key>`."""

from datetime import datetime
from typing import Generic, TypeVar

from memind_schemas.base import Record

StateT = TypeVar("StateT", covariant=True)


class Stream(Record, Generic[StateT]):
    """A stream's state, with where and when its events begin and end."""

    key: str
    state: StateT
    sequence: int
    first_position: int
    position: int
    created_at: datetime
    updated_at: datetime
