"""The worker protocol, and holds on workspaces in which an agent may still be running."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import UNSET, Meta, UnsetType, field

from memind_schemas.base import Event, Record, Request
from memind_schemas.execution import ArtifactRef, Artifacts, Subject
from memind_schemas.fields import Count, Id, Label, Sha256, WaitMs, WorkspacePattern
from memind_schemas.plan.catalogue import ToolSandbox
from memind_schemas.plan.steps import Step, StepResult
from memind_schemas.results import MAX_LISTED_PATHS, AttemptReport, FilePath, Usage

MAX_PROGRESS_REPORTS = 100
"""The limit for one attempt."""
MAX_PROGRESS_CHARACTERS = 1000
MAX_JOBS_PER_CLAIM = 256

Executors = Annotated[tuple[Label, ...], Meta(max_length=2048)]
Workspaces = Annotated[tuple[WorkspacePattern, ...], Meta(max_length=4096)]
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
    storages: Annotated[dict[WorkspacePattern, Label], Meta(max_length=4096)] = field(default_factory=dict)
    """For each entry of `workspaces`, an id that is equal on all workers that see the same files."""


class UnappliedCommit(Record):
    """A committed attempt whose worker was lost before it had applied the journal."""

    job_id: str
    attempt: int
    workspace: str


class HeartbeatReply(Record):
    cancel: list[str]
    """Jobs that the worker should stop, and then report as complete."""
    lost: list[str]
    """Jobs whose leases were not renewed."""
    next_heartbeat_ms: int
    """An idle worker must send its next heartbeat within this time to stay healthy."""
    position: int
    unapplied: tuple[UnappliedCommit, ...] = ()
    """Journals on this worker's storage to finish, and then to report with `worker.applied`."""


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
    """For a job that is a step of a plan: the step to run, instead of an instruction.

    An agent node's job has it only if its instruction reads a stored output, and so has still to be resolved.
    """
    traceparent: str | None = None
    apply: bool = True
    allow_no_changes: bool = False
    max_tokens: int | None = None
    max_cost_usd: float | None = None
    usage: Usage | None = None
    """What earlier attempts used. It counts against the caps."""
    feedback: ArtifactRef | None = None
    """The output of the check that failed the previous attempt. Fetch it like an input."""
    allow_test_changes: bool | UnsetType = UNSET
    """Absent means false."""
    sandbox: ToolSandbox | UnsetType = UNSET
    """For an agent node: what was approved. A worker that confines it less must fail with `outside_authority`."""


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
    working_copy: bool = False
    """The agent works on a private copy, and its changes reach the workspace only after `worker.commit`."""
    isolated: bool = False
    """The agent can have no effect outside its copy, so Native may take over if the attempt is discarded."""
    metered: bool = False
    """The worker enforces `maxTokens` and `maxCostUsd`."""


class ReportProgress(Lease):
    """Report a job's progress. A report whose `serial` is not above the previous one is treated as a repeat."""

    serial: Count
    stage: Label = "working"
    percent: Annotated[int, Meta(ge=0, le=100)] | None = None
    message: Annotated[str, Meta(max_length=MAX_PROGRESS_CHARACTERS)] = ""
    """Stored in the event's private body, and not shown anywhere else."""
    usage: Usage | None = None
    """What this attempt has used so far."""


class CompleteJob(Lease):
    """Report the outcome of an attempt."""

    outcome: Outcome
    retryable: bool = False
    error_code: Label | None = None
    artifacts: Artifacts = ()
    confirmed_stopped: bool = True
    """Send false if the agent may still be writing. Unless it has a working copy, its workspace is then held."""
    result: StepResult | UnsetType = UNSET
    """The result of a plan's step. A step that ends without a result counts as interrupted."""
    report: AttemptReport | None = None


class CommitJob(Lease):
    """Ask to apply an attempt's changes. Once this is acknowledged, the job is never cancelled or retried."""

    artifacts: Artifacts = ()
    report: AttemptReport | None = None


class ReportApplied(Request):
    """End a committed job. Any worker that has finished its journal may, so this needs no lease."""

    worker_id: Id
    job_id: Id
    attempt: Count
    complete: bool
    """False when some changes could not be applied, which fails the job with `apply_incomplete`."""
    conflicts: Annotated[tuple[FilePath, ...], Meta(max_length=MAX_LISTED_PATHS)] = ()
    """Private: the paths that were not applied."""


class GetAttemptStatus(Request):
    """Ask whether a journal that a worker has found may still be needed."""

    job_id: Id
    attempt: Count


class AttemptStatus(Record):
    open: bool
    """The attempt holds a live lease, or is committed and its job has not ended."""
    position: int
    in_doubt: bool = False
    """The log was restored, and may lack the attempt's commit. Finish a journal that has begun, and report it."""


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
    lease_token: Label | None = None
    """Send it with `attempt`. It is needed if an earlier lease had the same number, because it expired unstarted."""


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
    storages: dict[str, str] = field(default_factory=dict)


class WorkerStatus(Worker, kw_only=True):
    healthy: bool


class WorkspaceHeld(Event):
    TYPE = "workspace_held"

    workspace: str
    job_id: str
    lease_sha256: str | UnsetType = UNSET
    """The digest of the attempt's lease token, if its number alone does not tell it from an earlier lease."""


class WorkspaceReleased(Event):
    TYPE = "workspace_released"


class WorkspaceHold(Record):
    """A workspace in which no job may start, because an earlier job's agent may still be running there."""

    workspace: str
    job_id: str
    since: datetime


class StorageConflict(Record):
    """Healthy workers see different files under one alias or pattern, so no job runs there."""

    workspace: str
    explanation: str
    """Names the workers, and the storage of each."""


class Fleet(Record):
    """The known workers and the held workspaces."""

    workers: list[WorkerStatus]
    held_workspaces: list[WorkspaceHold]
    storage_conflicts: tuple[StorageConflict, ...] = ()
    worker_count: int = 0
    healthy_count: int = 0
    """Both counts cover all pages."""
    next_cursor: str | None = None
    """Pass it as `after` to get the next page of `workers`. Null on the last page."""


HoldEvent = WorkspaceHeld | WorkspaceReleased
