"""Executor jobs: a job's snapshot and its events."""

from datetime import datetime
from typing import Literal

from msgspec import UNSET, UnsetType

from memind_schemas.base import Event, Record
from memind_schemas.execution import ArtifactRef, Gate
from memind_schemas.results import AttemptUsage, CheckResult, Usage

JobStatus = Literal[
    "queued", "leased", "running", "retryable", "succeeded", "failed", "timed_out", "cancelled", "blocked"
]
StopCause = Literal["cancel_requested", "emergency_stop", "timeout"]


class StepRef(Record, omit_defaults=True):
    """The step of a plan run that a job carries out."""

    node: str
    frame: int
    attempt: int
    agent: bool = False
    """The node is a coding agent's, so its job has working copies, checks, retries and a commit."""


class Dispatch(Record):
    """The executor and workspace that a job was sent to, and its limits."""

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
    apply: bool = True
    """False for a proposal."""
    allow_no_changes: bool = False
    max_tokens: int | None = None
    max_cost_usd: float | None = None
    allow_test_changes: bool | UnsetType = UNSET

    @property
    def runs_agent(self) -> bool:
        """Whether an adapter carries it out: it is a code run's job, or an agent node's."""
        return not self.step or self.step.agent


class Progress(Record):
    """A worker's progress report on a job."""

    serial: int
    stage: str
    percent: int | None


class JobSnapshot(Record):
    """The current state of a job."""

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
    committed: bool = False
    """Its changes have been applied to the workspace, or will be. It cannot be cancelled or retried."""
    usage: Usage | None = None
    """The sum of `attemptUsage`. Null if no attempt has reported any."""
    attempt_usage: tuple[AttemptUsage, ...] = ()


class PrivateText(Record):
    """Text that is stored in an event's private body."""

    text: str


class JobBlocked(Event):
    """A job was recorded but will never run. It marks the point where an active run would have dispatched one."""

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
    """How many bytes the job adds to the reply to a claim."""


class JobLeased(Event):
    """A worker leased the job for one attempt. `private` holds the lease token."""

    TYPE = "executor_job_leased"

    attempt: int
    worker_id: str
    claim_id: str
    lease_ms: int
    private: PrivateText | UnsetType = UNSET


class JobStarted(Event):
    TYPE = "executor_job_started"

    fenced: bool
    """Whether the agent is guaranteed to have stopped by the time the lease expires."""
    working_copy: bool = False
    isolated: bool = False


class JobProgressed(Event):
    """A worker reported progress. `private` holds the agent's message."""

    TYPE = "executor_job_progressed"

    progress: Progress
    private: PrivateText | UnsetType = UNSET
    usage: Usage | UnsetType = UNSET


class ArtifactAttached(Event):
    TYPE = "executor_job_artifact_attached"

    artifact: ArtifactRef


class JobStopRequested(Event):
    TYPE = "executor_job_stop_requested"

    cause: StopCause


class JobRequeued(Event):
    """The delay before a retry has passed, and the job can be claimed again."""

    TYPE = "executor_job_requeued"


class UnstartedLeaseExpired(Event):
    """A lease expired before its attempt started. The job is queued again, and the attempt is not spent."""

    TYPE = "executor_job_unstarted_lease_expired"


class AttemptReported(Event):
    """The public figures of an attempt's report. Its summary and file names are in a `ReportStored` event."""

    TYPE = "executor_job_reported"

    files_changed_count: int
    usage: Usage | None


class ChangesChecked(Event):
    TYPE = "executor_job_checked"

    checks: tuple[CheckResult, ...]


class ChangesDiscarded(Event):
    """An attempt on a working copy ends without a commit, so none of its changes reach the workspace."""

    TYPE = "executor_job_discarded"

    attempt: int


class JobCommitted(Event):
    """The attempt's changes will be applied. From here on the job is never cancelled, timed out or retried."""

    TYPE = "executor_job_committed"

    artifacts: tuple[ArtifactRef, ...]
    storage: str | None
    """The id of the storage that holds the journal. Null if the worker did not give one."""
    apply_timeout_ms: int


class RecoveryRequested(Event):
    """A committed job's lease expired. Any worker on its storage may now finish the journal."""

    TYPE = "executor_job_recovery_requested"


class ChangesApplied(Event):
    TYPE = "executor_job_applied"

    worker_id: str
    complete: bool
    conflict_count: int


class JobSuspended(Event):
    """Its run is in doubt. The job is not offered, and neither a timer nor a gate ends it."""

    TYPE = "executor_job_suspended"


class JobResumed(Event):
    TYPE = "executor_job_resumed"


class LostCommitReported(Event):
    """A worker applied an attempt whose commit the restored log lacks."""

    TYPE = "executor_job_lost_commit_reported"

    worker_id: str
    attempt: int
    complete: bool


class AttemptEnded(Event, kw_only=True):
    """The fields shared by the events that end an attempt."""

    reason: str | None = None
    by_worker: bool = False
    """True if the worker reported the outcome, and false if the engine decided it."""
    artifacts: tuple[ArtifactRef, ...] = ()
    closed_gates: tuple[Gate, ...] = ()
    confirmed_stopped: bool = True
    """False if the agent may still be running. Absent in older events, where a hold shows it."""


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
    | JobSuspended
    | JobResumed
    | LostCommitReported
    | UnstartedLeaseExpired
    | AttemptReported
    | ChangesChecked
    | ChangesDiscarded
    | JobCommitted
    | RecoveryRequested
    | ChangesApplied
    | JobEnd
)
