"""Deletion. The log is append-only, so deleting means appending a tombstone and erasing the earlier bodies."""

from typing import Annotated

from msgspec import Meta

from memind_schemas.base import Event, Record, Request
from memind_schemas.fields import Id


class DeleteRun(Request):
    """Erase a run that has ended, with its jobs, their events and their artifacts."""

    run_id: Id


class DeleteReply(Record):
    deleted: bool
    """False if it had already been deleted."""
    position: int


class PurgeRuns(Request):
    """Erase runs that ended more than `olderThanDays` ago, oldest first. Without `apply`, only count them."""

    older_than_days: Annotated[float, Meta(ge=0, le=36_500)]
    apply: bool = False


class PurgeReply(Record):
    applied: bool
    matched: int
    """How many runs were old enough before this call erased any."""
    deleted: int
    run_ids: list[str]
    """The runs that this call erased, or would erase with `apply`. At most 500; call again for the rest."""
    position: int


class Erased(Event):
    """A tombstone: the last event of its stream. Each earlier row of the stream has lost its body, and refers to it."""

    TYPE = "stream_erased"

    cause: str
    facts: dict[str, str]
    """The facts that are kept after erasure, such as the outcome, or who approved which digest."""
