"""A job's state, its id, and the fold of its events."""

import hashlib
import re
from collections.abc import Callable
from datetime import datetime
from functools import reduce
from operator import add
from typing import cast

from msgspec.structs import replace

from memind_domain.log.chain import MILLISECOND
from memind_domain.log.stream import Stream, StreamKind, StreamName
from memind_schemas import jobs
from memind_schemas.base import Record
from memind_schemas.execution import ArtifactRef
from memind_schemas.jobs import Dispatch, JobSnapshot, JobStatus, Progress, StopCause
from memind_schemas.results import AttemptUsage, CheckResult, Usage
from memind_schemas.subjects import is_safe_token

EXECUTOR_SUFFIX = ":executor"
PREVIEW_SUFFIX = ":executor-preview"
_DERIVED_PREFIX = re.compile(r"sha256-[0-9a-f]{64}")
_STEP_SUFFIX = re.compile(r":step-\d+-\d+\Z")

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
    """Whether the worker kills the agent at the lease deadline. If not, an expiry is an unconfirmed stop."""
    working_copy: bool = False
    isolated: bool = False
    reuses_number: bool = False
    spent: bool = True
    """False once its lease has expired before it started. The next lease then has the same number."""
    stop_cause: StopCause | None = None
    progress: Progress | None = None
    progress_reports: int = 0
    attached: tuple[ArtifactRef, ...] = ()
    completed: bool = False
    """Whether its worker reported the outcome, as opposed to the engine ending it."""


class Commit(Record):
    """A job's commit, and how far applying it has come."""

    storage: str | None
    apply_timeout_ms: int
    in_recovery: bool = False
    """The committing lease has expired, so any worker on the storage may finish the journal."""
    applied: bool = False
    conflict_count: int = 0


class Report(Record):
    """The public part of an attempt's report."""

    attempt: int
    files_changed_count: int
    checks: tuple[CheckResult, ...] = ()


class Job(Record):
    """The state of a dispatched job: queued, leased, running, waiting for a retry, or ended."""

    run_id: str
    idempotency_key: str
    dispatch: Dispatch
    request_bytes: int
    status: JobStatus
    since: datetime
    """When the job was queued, started, asked to stop or committed. In backoff, when that ends."""
    reason: str | None = None
    attempt: Attempt | None = None
    ever_started: bool = False
    artifacts: tuple[ArtifactRef, ...] = ()
    commit: Commit | None = None
    may_have_effects: bool = False
    """True after a commit, or once a started attempt was not isolated or is not known to have stopped."""
    cancelled_by_user: bool = False
    """Whether a cancel reached a running attempt, even one that was already stopping for another cause."""
    feedback: ArtifactRef | None = None
    """The output of the check that failed the previous attempt."""
    report: Report | None = None
    """The latest report, until another attempt starts."""
    reported_attempts: tuple[int, ...] = ()
    attempt_usage: tuple[AttemptUsage, ...] = ()
    suspended: bool = False
    """Whether its run is in doubt."""
    has_lost_commit: bool = False

    @property
    def is_claimable(self) -> bool:
        return self.status == "queued" and not self.suspended

    @property
    def is_leased(self) -> bool:
        """Whether an attempt has its workspace. A committed one keeps it even after its lease has expired."""
        return self.status in ("leased", "running")

    @property
    def in_recovery(self) -> bool:
        return self.commit is not None and self.commit.in_recovery

    @property
    def has_live_lease(self) -> bool:
        return self.is_leased and not self.in_recovery

    @property
    def usage(self) -> Usage | None:
        return reduce(add, (each.usage for each in self.attempt_usage)) if self.attempt_usage else None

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


def is_step_id(job_id: str) -> bool:
    return _STEP_SUFFIX.search(job_id) is not None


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
            reused = job.attempt is not None and job.attempt.number == event.attempt
            attempt = Attempt(
                event.attempt, event.worker_id, event.claim_id, event.lease_ms, token, reuses_number=reused
            )
            return replace(job, status="leased", reason=None, attempt=attempt)
        case jobs.JobStarted():
            return replace(
                _update_attempt(
                    job, fenced=event.fenced, working_copy=event.working_copy, isolated=event.isolated
                ),
                status="running",
                since=time,
                ever_started=True,
                may_have_effects=job.may_have_effects or not event.isolated,
                report=None,
            )
        case jobs.AttemptEnded():
            return replace(
                _update_attempt(job, completed=True) if event.by_worker else job,
                status=_STATUS_AFTER[type(event)],
                reason=event.reason,
                artifacts=_with_artifacts(job, event.artifacts),
                may_have_effects=job.may_have_effects or is_unconfirmed_stop(job, event),
                feedback=_feedback(event),
                since=event.not_before if isinstance(event, jobs.JobRetryScheduled) else time,
            )
        case jobs.JobProgressed():
            return _update_attempt(
                _with_usage(job, event.usage or None),
                progress=event.progress,
                progress_reports=current_attempt(job).progress_reports + 1,
            )
        case jobs.ArtifactAttached():
            return _update_attempt(job, attached=(*current_attempt(job).attached, event.artifact))
        case jobs.JobStopRequested():
            if current_attempt(job).stop_cause is None:
                job = replace(_update_attempt(job, stop_cause=event.cause), since=time)
            return replace(job, cancelled_by_user=event.cause == "cancel_requested")
        case jobs.JobRequeued():
            return replace(job, status="queued", since=time)
        case jobs.JobSuspended():
            return replace(job, suspended=True)
        case jobs.JobResumed():
            return replace(job, suspended=False, since=time if job.status == "queued" else job.since)
        case jobs.LostCommitReported():
            return replace(job, has_lost_commit=True, may_have_effects=True)
        case jobs.UnstartedLeaseExpired():
            return replace(_update_attempt(job, spent=False), status="queued")
        case jobs.AttemptReported():
            number = current_attempt(job).number
            return replace(
                _with_usage(job, event.usage),
                report=Report(number, event.files_changed_count),
                reported_attempts=(*job.reported_attempts, number),
            )
        case jobs.ChangesChecked():
            assert job.report
            return replace(job, report=replace(job.report, checks=event.checks))
        case jobs.ChangesDiscarded():
            return job
        case jobs.JobCommitted():
            return replace(
                job,
                commit=Commit(event.storage, event.apply_timeout_ms),
                artifacts=_with_artifacts(job, event.artifacts),
                may_have_effects=True,
                since=time,
            )
        case jobs.RecoveryRequested():
            assert job.commit
            return replace(job, commit=replace(job.commit, in_recovery=True))
        case jobs.ChangesApplied():
            assert job.commit
            commit = replace(job.commit, applied=event.complete, conflict_count=event.conflict_count)
            return replace(job, commit=commit)
    raise TypeError(f"{event.TYPE} can only be a job's first event")


KIND = StreamKind[Job | jobs.JobBlocked, jobs.JobEvent]("job", evolve)
stream_of = cast(Callable[[str], StreamName[Job, jobs.JobEvent]], KIND.stream_of)
"""Names a dispatched job. An id from a caller may be a preview job's, so use `KIND.stream_of` for that."""


def deadline(job: Job) -> datetime | None:
    """When the job times out or its backoff ends. The scheduler times leases separately, on a monotonic clock."""
    if job.suspended and job.status != "running":
        return None
    match job.status:
        case "queued" | "leased":
            return job.since + job.dispatch.queue_timeout_ms * MILLISECOND
        case "running" if current_attempt(job).stop_cause is None and job.commit is None:
            return job.since + job.dispatch.timeout_ms * MILLISECOND
        case "retryable":
            return job.since
    return None


def current_attempt(job: Job) -> Attempt:
    assert job.attempt is not None
    return job.attempt


def is_unconfirmed_stop(before: Job, ending: jobs.AttemptEnded) -> bool:
    """Whether `ending` ends an attempt whose agent may still be running."""
    return before.status == "running" and not ending.confirmed_stopped


def _with_artifacts(job: Job, added: tuple[ArtifactRef, ...]) -> tuple[ArtifactRef, ...]:
    return (*job.artifacts, *(replace(each, attempt=current_attempt(job).number) for each in added))


def _with_usage(job: Job, usage: Usage | None) -> Job:
    """A worker reports an attempt's cumulative usage, so each report replaces that attempt's previous one."""
    if usage is None:
        return job
    number = current_attempt(job).number
    earlier = (each for each in job.attempt_usage if each.attempt != number)
    return replace(job, attempt_usage=(*earlier, AttemptUsage(number, usage)))


def _feedback(ending: jobs.AttemptEnded) -> ArtifactRef | None:
    if ending.reason != "verify_failed":
        return None
    return next((each for each in ending.artifacts if each.name == "checks"), None)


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
        committed=dispatched.commit is not None if dispatched else False,
        usage=dispatched.usage if dispatched else None,
        attempt_usage=dispatched.attempt_usage if dispatched else (),
    )
