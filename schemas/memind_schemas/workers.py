"""The workers' protocol, and the hold on a workspace where an agent may still be at work."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import UNSET, Meta, UnsetType

from memind_schemas.base import Event, Record, Request
from memind_schemas.execution import ArtifactRef, Artifacts, Subject
from memind_schemas.fields import Count, Id, Label, Sha256, WaitMs
from memind_schemas.plan.steps import Step, StepResult

MAX_PROGRESS_REPORTS = 100
"""For each attempt."""
MAX_PROGRESS_CHARACTERS = 1000
MAX_JOBS_PER_CLAIM = 256

Executors = Annotated[tuple[Label, ...], Meta(max_length=2048)]
Workspaces = Annotated[tuple[Label, ...], Meta(max_length=4096)]
Outcome = Literal["succeeded", "failed", "cancelled", "timed_out"]


class Lease(Request):
    job_id: Id
    lease_token: Label


class Heartbeat(Request):
    """Say that a worker is alive, and renew its leases."""

    worker_id: Id
    executors: Executors
    leases: Annotated[tuple[Lease, ...], Meta(max_length=4096)] = ()
    workspaces: Workspaces | None = None
    """Absent means all."""


class HeartbeatReply(Record):
    cancel: list[str]
    """Jobs to stop, and then to complete."""
    lost: list[str]
    """Jobs whose leases were not renewed."""
    next_heartbeat_ms: int
    """The longest that an idle worker should wait, to stay healthy."""
    position: int


class ClaimJobs(Request):
    """Lease up to `limit` jobs, waiting up to `waitMs` for the first. A `claimId` gives the same jobs again."""

    worker_id: Id
    claim_id: Id
    executors: Executors
    limit: Annotated[int, Meta(ge=1, le=1000)] = 1
    wait_ms: WaitMs = 0
    workspaces: Workspaces | None = None


class JobRequest(Record):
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
    """What to do, in place of an instruction, when the job is a step of a plan."""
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
    """Ask to launch a leased job. A worker launches nothing until this is acknowledged."""

    fenced: bool | None = None
    """Whether the agent dies before the lease can expire. Unless told, all but `goosed` and tools are taken to."""


class ReportProgress(Lease):
    """A report whose `serial` is not above the last one's is a repeat."""

    serial: Count
    stage: Label = "working"
    percent: Annotated[int, Meta(ge=0, le=100)] | None = None
    message: Annotated[str, Meta(max_length=MAX_PROGRESS_CHARACTERS)] = ""
    """Private: it is kept in the log and shown nowhere else."""


class CompleteJob(Lease):
    """End an attempt."""

    outcome: Outcome
    retryable: bool = False
    error_code: Label | None = None
    artifacts: Artifacts = ()
    confirmed_stopped: bool = True
    """False when the agent may still be writing, which keeps its workspace held."""
    result: StepResult | UnsetType = UNSET
    """What came of a plan's step. A step that ends without one is taken to have been cut short."""


class AttachArtifact(Lease):
    artifact: ArtifactRef


class FindInput(Lease):
    sha256: Sha256


class ReleaseWorkspace(Request):
    """End the hold on a workspace, knowing that the job's agent has stopped."""

    workspace: Label
    job_id: Id
    attempt: Count | None = None
    """A worker names its own, so that a late word cannot end the hold of a later attempt."""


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
    workspace: str
    job_id: str
    since: datetime


class Fleet(Record):
    workers: list[WorkerStatus]
    held_workspaces: list[WorkspaceHold]


HoldEvent = WorkspaceHeld | WorkspaceReleased
