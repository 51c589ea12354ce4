"""An executor job: its name, and the state that its events fold into."""

import hashlib
import re
from datetime import datetime

from msgspec.structs import replace

from memind_domain.log.stream import Stream
from memind_schemas import jobs
from memind_schemas.base import Record
from memind_schemas.execution import ArtifactRef
from memind_schemas.jobs import Dispatch, JobSnapshot, JobStatus, Progress, StopCause
from memind_schemas.subjects import is_safe_token

EXECUTOR_SUFFIX = ":executor"
_PREVIEW = ":executor-preview"
_DERIVED_PREFIX = re.compile(r"sha256-[0-9a-f]{64}")

_STATUS_AFTER: dict[type, JobStatus] = {
    jobs.JobRetryScheduled: "retryable",
    jobs.JobSucceeded: "succeeded",
    jobs.JobFailed: "failed",
    jobs.JobTimedOut: "timed_out",
    jobs.JobCancelled: "cancelled",
}


class Attempt(Record):
    """One lease, from its grant to its end."""

    number: int
    worker_id: str
    claim_id: str
    lease_ms: int
    token: str | None
    """None where private bodies are not read."""
    fenced: bool = True
    stop_cause: StopCause | None = None
    progress: Progress | None = None
    reports: int = 0
    attached: tuple[ArtifactRef, ...] = ()
    completed: bool = False
    """Its worker ended it."""


class Job(Record):
    """A job that was dispatched."""

    run_id: str
    idempotency_key: str
    dispatch: Dispatch
    request_bytes: int
    status: JobStatus
    since: datetime
    """When the wait at hand began: for a worker, for the agent, or for its stop. In backoff, when it ends."""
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


def stream_of(job_id: str) -> str:
    return f"job/{job_id}"


def id_and_key(run_id: str, suffix: str) -> tuple[str, str]:
    """A run's job id and idempotency key. An id that looks derived is hashed too, so that none can collide."""
    prefix = run_id
    if not is_safe_token(run_id + _PREVIEW) or _DERIVED_PREFIX.fullmatch(run_id):
        prefix = "sha256-" + hashlib.sha256(run_id.encode()).hexdigest()
    return prefix + suffix, f"{prefix}:build_plan:v1"


def step_id(run_id: str, frame: int, attempt: int) -> str:
    return id_and_key(run_id, f":step-{frame}-{attempt}")[0]


def preview_job(run_id: str) -> tuple[str, jobs.JobBlocked]:
    """The id and only event of the job that an observe-only run leaves behind."""
    job_id, key = id_and_key(run_id, _PREVIEW)
    return job_id, jobs.JobBlocked(run_id, key, reason="executor_dispatch_not_implemented")


def evolve(job: Job | None, event: jobs.JobEvent, time: datetime) -> Job | jobs.JobBlocked:
    if job is None:
        if isinstance(event, jobs.JobBlocked):
            return event
        assert isinstance(event, jobs.JobQueued)
        return Job(event.run_id, event.idempotency_key, event.dispatch, event.request_bytes, "queued", time)
    match event:
        case jobs.JobLeased():
            token = event.private.text if event.private else None
            attempt = Attempt(event.attempt, event.worker_id, event.claim_id, event.lease_ms, token)
            return replace(job, status="leased", reason=None, attempt=attempt)
        case jobs.JobStarted():
            return replace(_amend(job, fenced=event.fenced), status="running", since=time, ever_started=True)
        case jobs.AttemptEnded():
            return replace(
                _amend(job, completed=True) if event.by_worker else job,
                status=_STATUS_AFTER[type(event)],
                reason=event.reason,
                artifacts=job.artifacts + event.artifacts,
                since=event.not_before if isinstance(event, jobs.JobRetryScheduled) else time,
            )
        case jobs.JobProgressed():
            return _amend(job, progress=event.progress, reports=current_attempt(job).reports + 1)
        case jobs.ArtifactAttached():
            return _amend(job, attached=(*current_attempt(job).attached, event.artifact))
        case jobs.JobStopRequested():
            return replace(_amend(job, stop_cause=event.cause), since=time)
        case jobs.JobRequeued():
            return replace(job, status="queued", since=time)
    raise TypeError(f"a job begins only once, but got {event.TYPE}")


def current_attempt(job: Job) -> Attempt:
    assert job.attempt is not None
    return job.attempt


def _amend(job: Job, **changes: object) -> Job:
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
