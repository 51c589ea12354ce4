"""Executor jobs: a job's snapshot and its events."""

from datetime import datetime
from typing import Literal

from msgspec import UNSET, UnsetType

from memind_schemas.base import Event, Record
from memind_schemas.execution import ArtifactRef, Gate

JobStatus = Literal[
    "queued", "leased", "running", "retryable", "succeeded", "failed", "timed_out", "cancelled", "blocked"
]
StopCause = Literal["cancel_requested", "emergency_stop", "timeout"]


class StepRef(Record):
    """The step of a plan run that a job carries out."""

    node: str
    frame: int
    attempt: int


class Dispatch(Record):
    """Where a job was sent, and on what terms."""

    executor: str
    tenant_id: str
    workspace: str
    timeout_ms: int
    queue_timeout_ms: int
    cancel_grace_ms: int
    max_attempts: int
    input_artifacts: tuple[ArtifactRef, ...] = ()
    version: Literal["executor-dispatch-decision-v1"] = "executor-dispatch-decision-v1"
    step: StepRef | UnsetType = UNSET


class Progress(Record):
    serial: int
    stage: str
    percent: int | None


class JobSnapshot(Record):
    job_id: str
    run_id: str
    status: JobStatus
    reason: str | None
    attempt: int
    idempotency_key: str
    dispatch: Dispatch | None
    """Null for a blocked job, which was never dispatched."""
    worker_id: str | None
    stop_requested: StopCause | None
    progress: Progress | None
    artifacts: tuple[ArtifactRef, ...]
    created_at: datetime
    updated_at: datetime
    revision: int
    position: int
    version: Literal["executor-job-state-v1"] = "executor-job-state-v1"


class PrivateText(Record):
    text: str


class JobBlocked(Event):
    """A job was recorded and will never run: it marks where an active run would have dispatched."""

    TYPE = "executor_job_blocked"

    run_id: str
    idempotency_key: str
    reason: str


class JobQueued(Event):
    TYPE = "executor_job_queued"

    run_id: str
    idempotency_key: str
    dispatch: Dispatch
    request_bytes: int
    """What the job adds to a claim's reply."""


class JobLeased(Event):
    """`private` is the lease token."""

    TYPE = "executor_job_leased"

    attempt: int
    worker_id: str
    claim_id: str
    lease_ms: int
    private: PrivateText | UnsetType = UNSET


class JobStarted(Event):
    TYPE = "executor_job_started"

    fenced: bool
    """Whether the agent is sure to be dead once the lease has expired."""


class JobProgressed(Event):
    """`private` is what the agent said."""

    TYPE = "executor_job_progressed"

    progress: Progress
    private: PrivateText | UnsetType = UNSET


class ArtifactAttached(Event):
    TYPE = "executor_job_artifact_attached"

    artifact: ArtifactRef


class JobStopRequested(Event):
    TYPE = "executor_job_stop_requested"

    cause: StopCause


class JobRequeued(Event):
    TYPE = "executor_job_requeued"


class AttemptEnded(Event, kw_only=True):
    reason: str | None = None
    by_worker: bool = False
    """The worker reported this end, as opposed to the engine imposing it."""
    artifacts: tuple[ArtifactRef, ...] = ()
    closed_gates: tuple[Gate, ...] = ()


class JobRetryScheduled(AttemptEnded):
    TYPE = "executor_job_retry_scheduled"

    not_before: datetime


class JobSucceeded(AttemptEnded):
    TYPE = "executor_job_succeeded"


class JobFailed(AttemptEnded):
    TYPE = "executor_job_failed"


class JobTimedOut(AttemptEnded):
    TYPE = "executor_job_timed_out"


class JobCancelled(AttemptEnded):
    TYPE = "executor_job_cancelled"


JobEnd = JobRetryScheduled | JobSucceeded | JobFailed | JobTimedOut | JobCancelled
JobEvent = (
    JobBlocked
    | JobQueued
    | JobLeased
    | JobStarted
    | JobProgressed
    | ArtifactAttached
    | JobStopRequested
    | JobRequeued
    | JobEnd
)
