"""Deletion, which in an append-only log is erasure: a tombstone, and blanks where the bodies were."""

from typing import Annotated

from msgspec import Meta

from memind_schemas.base import Event, Record, Request
from memind_schemas.fields import Id


class DeleteRun(Request):
    """Erase a run that has ended, with its jobs, their events and their artifacts."""

    run_id: Id


class DeleteReply(Record):
    deleted: bool
    """False for a repeat."""
    position: int


class PurgeRuns(Request):
    """Erase runs that ended more than `olderThanDays` ago, oldest first. Without `apply`, only count them."""

    older_than_days: Annotated[float, Meta(ge=0, le=36_500)]
    apply: bool = False


class PurgeReply(Record):
    applied: bool
    matched: int
    """How many runs were old enough, before this call."""
    deleted: int
    run_ids: list[str]
    """The runs that this call erased, or would have: at most 500. Call again for the rest."""
    position: int


class Erased(Event):
    """A tombstone: the last event of its stream. Every row before it in that stream is blank, and names it."""

    TYPE = "stream_erased"

    cause: str
    facts: dict[str, str]
    """What outlives the content: an outcome, or who approved which digest."""
