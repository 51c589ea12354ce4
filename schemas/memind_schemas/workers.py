"""The worker protocol, and holds on workspaces in which an agent may still be running."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import UNSET, Meta, UnsetType

from memind_schemas.base import Event, Record, Request
from memind_schemas.execution import ArtifactRef, Artifacts, Subject
from memind_schemas.fields import Count, Id, Label, Sha256, WaitMs
from memind_schemas.plan.steps import Step, StepResult

MAX_PROGRESS_REPORTS = 100
"""The limit for one attempt."""
MAX_PROGRESS_CHARACTERS = 1000
MAX_JOBS_PER_CLAIM = 256

Executors = Annotated[tuple[Label, ...], Meta(max_length=2048)]
Workspaces = Annotated[tuple[Label, ...], Meta(max_length=4096)]
Outcome = Literal["succeeded", "failed", "cancelled", "timed_out"]


class Lease(Request):
    """Identifies a worker's lease on a job."""

    job_id: Id
    lease_token: Label


class Heartbeat(Request):
    """Report that a worker is alive, and renew its leases."""

    worker_id: Id
    executors: Executors
    leases: Annotated[tuple[Lease, ...], Meta(max_length=4096)] = ()
    workspaces: Workspaces | None = None
    """The workspaces that the worker serves. Leave it out to serve all."""


class HeartbeatReply(Record):
    cancel: list[str]
    """Jobs that the worker should stop, and then report as complete."""
    lost: list[str]
    """Jobs whose leases were not renewed."""
    next_heartbeat_ms: int
    """An idle worker must send its next heartbeat within this time to stay healthy."""
    position: int


class ClaimJobs(Request):
    """Lease up to `limit` jobs, waiting up to `waitMs` for the first. Repeating a `claimId` returns the same jobs."""

    worker_id: Id
    claim_id: Id
    executors: Executors
    limit: Annotated[int, Meta(ge=1, le=1000)] = 1
    wait_ms: WaitMs = 0
    workspaces: Workspaces | None = None


class JobRequest(Record):
    """Everything that a worker needs to carry out a job."""

    job_id: str
    run_id: str
    idempotency_key: str
    executor: str
    workspace: str
    subject: Subject
    task_type: str
    instruction: str
    input_artifacts: tuple[ArtifactRef, ...]
    timeout_ms: int
    cancel_grace_ms: int
    max_attempts: int
    version: Literal["executor-job-request-v1"] = "executor-job-request-v1"
    step: Step | UnsetType = UNSET
    """For a job that is a step of a plan: the step to run, instead of an instruction."""
    traceparent: str | None = None


class ClaimedJob(Record):
    job_id: str
    attempt: int
    lease_token: str
    lease_ms: int
    request: JobRequest


class ClaimReply(Record):
    jobs: list[ClaimedJob]
    position: int


class StartJob(Lease):
    """Ask to start a leased job. A worker must not launch the agent until this succeeds."""

    fenced: bool | None = None
    """Whether the agent is guaranteed to stop before the lease expires.

    By default, true except for `goosed` and tools.
    """


class ReportProgress(Lease):
    """Report a job's progress. A report whose `serial` is not above the previous one is treated as a repeat."""

    serial: Count
    stage: Label = "working"
    percent: Annotated[int, Meta(ge=0, le=100)] | None = None
    message: Annotated[str, Meta(max_length=MAX_PROGRESS_CHARACTERS)] = ""
    """Stored in the event's private body, and not shown anywhere else."""


class CompleteJob(Lease):
    """Report the outcome of an attempt."""

    outcome: Outcome
    retryable: bool = False
    error_code: Label | None = None
    artifacts: Artifacts = ()
    confirmed_stopped: bool = True
    """Send false if the agent may still be writing. Its workspace is then held."""
    result: StepResult | UnsetType = UNSET
    """The result of a plan's step. A step that ends without a result counts as interrupted."""


class AttachArtifact(Lease):
    artifact: ArtifactRef


class FindInput(Lease):
    sha256: Sha256


class ReleaseWorkspace(Request):
    """Release a held workspace. Send it only once the job's agent is known to have stopped."""

    workspace: Label
    job_id: Id
    attempt: Count | None = None
    """A worker sends its attempt number, so that a delayed request cannot release the hold of a later attempt."""


class ReleaseReply(Record):
    released: bool
    """False when there was no such hold."""
    position: int


class Worker(Record):
    worker_id: str
    executors: tuple[str, ...]
    workspaces: tuple[str, ...] | None
    jobs: tuple[str, ...]
    last_seen_at: datetime
    healthy_until: datetime


class WorkerStatus(Worker):
    healthy: bool


class WorkspaceHeld(Event):
    TYPE = "workspace_held"

    workspace: str
    job_id: str


class WorkspaceReleased(Event):
    TYPE = "workspace_released"


class WorkspaceHold(Record):
    """A workspace in which no job may start, because an earlier job's agent may still be running there."""

    workspace: str
    job_id: str
    since: datetime


class Fleet(Record):
    """The known workers and the held workspaces."""

    workers: list[WorkerStatus]
    held_workspaces: list[WorkspaceHold]


HoldEvent = WorkspaceHeld | WorkspaceReleased
