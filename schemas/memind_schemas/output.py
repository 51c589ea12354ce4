"""A job's live output: the batches that a worker sends, and the events that a follower receives."""

from typing import Annotated

from msgspec import Meta

from memind_schemas.base import Record, Request
from memind_schemas.fields import Count, Id
from memind_schemas.jobs import JobStatus
from memind_schemas.workers import Lease

APPEND_OUTPUT_PATH = "/v1/worker/jobs/{jobId}/output"
OUTPUT_PATH = "/v1/executor-jobs/{jobId}/output"

MAX_BATCH_BYTES = 64 * 1024


class CheckLease(Lease):
    """Ask which attempt a live lease belongs to. It records no event."""


class LeasedAttempt(Record):
    attempt: int


class OutputBatch(Request):
    """Add text to the live output of an attempt, under its live lease. Send one batch at a time."""

    offset: Count
    """How many UTF-8 bytes of the attempt's output come before `text`, counting any that were skipped."""
    text: Annotated[str, Meta(max_length=MAX_BATCH_BYTES)]
    """At most 64 KiB as UTF-8, and already redacted."""
    last: bool = False
    """True for the attempt's last batch, which may be empty."""


class FollowOutput(Request):
    """Stream a job's output as server-sent events, from its first attempt until the job ends."""

    job_id: Id
    cursor: str | None = None
    """The id of the event to resume after. The `Last-Event-ID` header overrides it."""
    follow: bool = True
    """If false, end the stream after the output so far."""


class OutputText(Record, tag_field="type", tag="text"):
    """The next part of an attempt's output. It may begin or end in the middle of a line."""

    attempt: int
    text: str
    cursor: str


class OutputGap(Record, tag_field="type", tag="gap"):
    """Some of an attempt's output is missing here."""

    attempt: int
    skipped_bytes: int | None
    """Null if the amount is unknown, because the end of the attempt's output never arrived."""
    cursor: str


class OutputEnd(Record, tag_field="type", tag="end"):
    """The stream's last event. With `follow=false`, the job may still be running."""

    status: JobStatus
    reason: str | None
    cursor: str


OutputEvent = OutputText | OutputGap | OutputEnd
