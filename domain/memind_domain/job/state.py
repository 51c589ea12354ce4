"""A job's state, its id, and the fold of its events."""

import hashlib
import re
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import cast

from msgspec.structs import replace

from memind_domain.log.stream import Stream, StreamKind, StreamName
from memind_schemas import jobs
from memind_schemas.base import Record
from memind_schemas.execution import ArtifactRef
from memind_schemas.jobs import Dispatch, JobSnapshot, JobStatus, Progress, StopCause
from memind_schemas.subjects import is_safe_token

MILLISECOND = timedelta(milliseconds=1)
EXECUTOR_SUFFIX = ":executor"
PREVIEW_SUFFIX = ":executor-preview"
_DERIVED_PREFIX = re.compile(r"sha256-[0-9a-f]{64}")

_STATUS_AFTER: dict[type, JobStatus] = {
    jobs.JobRetryScheduled: "retryable",
    jobs.JobSucceeded: "succeeded",
    jobs.JobFailed: "failed",
    jobs.JobTimedOut: "timed_out",
    jobs.JobCancelled: "cancelled",
}


class Attempt(Record):
    """One lease of a job, from its grant to its end."""

    number: int
    worker_id: str
    claim_id: str
    lease_ms: int
    token: str | None
    """None in a fold without private bodies."""
    fenced: bool = True
    """Whether the worker kills the agent at the lease deadline. If not, an expiry holds the workspace."""
    stop_cause: StopCause | None = None
    progress: Progress | None = None
    progress_reports: int = 0
    attached: tuple[ArtifactRef, ...] = ()
    completed: bool = False
    """Whether its worker reported the outcome, as opposed to the engine ending it."""


class Job(Record):
    """The state of a dispatched job: queued, leased, running, waiting for a retry, or ended."""

    run_id: str
    idempotency_key: str
    dispatch: Dispatch
    request_bytes: int
    status: JobStatus
    since: datetime
    """When the job was queued, started or asked to stop; timeouts count from it. In backoff, when that ends."""
    reason: str | None = None
    attempt: Attempt | None = None
    ever_started: bool = False
    artifacts: tuple[ArtifactRef, ...] = ()

    @property
    def is_leased(self) -> bool:
        return self.status in ("leased", "running")

    @property
    def is_open(self) -> bool:
        return self.status in ("queued", "leased", "running", "retryable")


def id_and_key(run_id: str, suffix: str) -> tuple[str, str]:
    """Derive a job's id and idempotency key from its run's id.

    A run id that is unsafe or too long is hashed. So is one that looks like a hash, to rule out collisions.
    """
    prefix = run_id
    if not is_safe_token(run_id + PREVIEW_SUFFIX) or _DERIVED_PREFIX.fullmatch(run_id):
        prefix = "sha256-" + hashlib.sha256(run_id.encode()).hexdigest()
    return prefix + suffix, f"{prefix}:build_plan:v1"


def step_id(run_id: str, frame: int, attempt: int) -> str:
    return id_and_key(run_id, f":step-{frame}-{attempt}")[0]


def evolve(job: Job | jobs.JobBlocked | None, event: jobs.JobEvent, time: datetime) -> Job | jobs.JobBlocked:
    """The preview job of an observe-only run is never dispatched, so its one event serves as its state."""
    if job is None:
        if isinstance(event, jobs.JobBlocked):
            return event
        assert isinstance(event, jobs.JobQueued)
        return Job(event.run_id, event.idempotency_key, event.dispatch, event.request_bytes, "queued", time)
    assert isinstance(job, Job)
    match event:
        case jobs.JobLeased():
            token = event.private.text if event.private else None
            attempt = Attempt(event.attempt, event.worker_id, event.claim_id, event.lease_ms, token)
            return replace(job, status="leased", reason=None, attempt=attempt)
        case jobs.JobStarted():
            return replace(
                _update_attempt(job, fenced=event.fenced), status="running", since=time, ever_started=True
            )
        case jobs.AttemptEnded():
            return replace(
                _update_attempt(job, completed=True) if event.by_worker else job,
                status=_STATUS_AFTER[type(event)],
                reason=event.reason,
                artifacts=job.artifacts + event.artifacts,
                since=event.not_before if isinstance(event, jobs.JobRetryScheduled) else time,
            )
        case jobs.JobProgressed():
            return _update_attempt(
                job, progress=event.progress, progress_reports=current_attempt(job).progress_reports + 1
            )
        case jobs.ArtifactAttached():
            return _update_attempt(job, attached=(*current_attempt(job).attached, event.artifact))
        case jobs.JobStopRequested():
            return replace(_update_attempt(job, stop_cause=event.cause), since=time)
        case jobs.JobRequeued():
            return replace(job, status="queued", since=time)
    raise TypeError(f"{event.TYPE} can only be a job's first event")


KIND = StreamKind[Job | jobs.JobBlocked, jobs.JobEvent]("job", evolve)
stream_of = cast(Callable[[str], StreamName[Job, jobs.JobEvent]], KIND.stream_of)
"""Names a dispatched job. An id from a caller may be a preview job's, so use `KIND.stream_of` for that."""


def deadline(job: Job) -> datetime | None:
    """When the job times out or its backoff ends. The scheduler times leases apart, on a monotonic clock."""
    match job.status:
        case "queued" | "leased":
            return job.since + job.dispatch.queue_timeout_ms * MILLISECOND
        case "running" if current_attempt(job).stop_cause is None:
            return job.since + job.dispatch.timeout_ms * MILLISECOND
        case "retryable":
            return job.since
    return None


def current_attempt(job: Job) -> Attempt:
    assert job.attempt is not None
    return job.attempt


def _update_attempt(job: Job, **changes: object) -> Job:
    return replace(job, attempt=replace(current_attempt(job), **changes))


def snapshot(stream: Stream[Job | jobs.JobBlocked]) -> JobSnapshot:
    job = stream.state
    dispatched = job if isinstance(job, Job) else None
    attempt = dispatched.attempt if dispatched else None
    return JobSnapshot(
        job_id=stream.key,
        run_id=job.run_id,
        status=dispatched.status if dispatched else "blocked",
        reason=job.reason,
        attempt=attempt.number if attempt else 0,
        idempotency_key=job.idempotency_key,
        dispatch=dispatched.dispatch if dispatched else None,
        worker_id=attempt.worker_id if attempt else None,
        stop_requested=attempt.stop_cause if attempt else None,
        progress=attempt.progress if attempt else None,
        artifacts=dispatched.artifacts if dispatched else (),
        created_at=stream.created_at,
        updated_at=stream.updated_at,
        revision=stream.sequence,
        position=stream.position,
    )
