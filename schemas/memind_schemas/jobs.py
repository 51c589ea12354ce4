"""Executor jobs: a job's snapshot and its events."""

from datetime import datetime
from typing import Literal

from memind_schemas.base import Event, Record

JobStatus = Literal[
    "queued", "leased", "running", "retryable", "succeeded", "failed", "timed_out", "cancelled", "blocked"
]


class JobSnapshot(Record):
    job_id: str
    run_id: str
    status: JobStatus
    reason: str | None
    attempt: int
    idempotency_key: str
    created_at: datetime
    updated_at: datetime
    revision: int
    position: int
    version: Literal["executor-job-state-v1"] = "executor-job-state-v1"


class JobBlocked(Event):
    """A job was recorded and will never run: it marks where an active run would have dispatched."""

    TYPE = "executor_job_blocked"

    run_id: str
    idempotency_key: str
    reason: str


JobEvent = JobBlocked
