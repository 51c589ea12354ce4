"""The rules that move a job: what its worker may do under a lease, and what time and operators do to it."""

from collections.abc import Collection
from datetime import datetime, timedelta
from hmac import compare_digest

from msgspec.structs import replace

from memind_domain.job import Attempt, Job, current_attempt
from memind_schemas import jobs
from memind_schemas.errors import Refusal
from memind_schemas.execution import MAX_ARTIFACTS, ArtifactRef, Gate
from memind_schemas.jobs import JobEvent, StopCause
from memind_schemas.plan.steps import TOOL_PREFIX, StepSucceeded
from memind_schemas.workers import MAX_PROGRESS_REPORTS, CompleteJob, ReportProgress, StartJob

_MS = timedelta(milliseconds=1)


def backoff(attempt: int) -> timedelta:
    return timedelta(seconds=min(2 ** (attempt - 1), 60))


def was_granted(job: Job, token: str) -> bool:
    """Whether `token` is that of the job's latest lease, live or not."""
    return job.attempt is not None and compare_digest(job.attempt.token or "", token)


def lease_lost(job: Job) -> Refusal:
    status = f"{job.status} ({job.reason})" if job.reason else job.status
    return Refusal(
        "lease_lost", f"leaseToken: this lease is not live, and the job is {status}; stop its work"
    )


def check_lease(job: Job, token: str) -> None:
    if not (job.is_leased and was_granted(job, token)):
        raise lease_lost(job)


def is_renewable(job: Job, token: str, now: datetime) -> bool:
    """A worker that outstays a stop's grace is not renewed, so its fence does what it would not."""
    if not (job.is_leased and was_granted(job, token)):
        return False
    return current_attempt(job).stop_cause is None or now <= job.since + job.dispatch.cancel_grace_ms * _MS


def start(job: Job, request: StartJob) -> list[JobEvent]:
    check_lease(job, request.lease_token)
    if job.status == "running":
        return []
    executor = job.dispatch.executor
    can_be_killed = executor != "goosed" and not executor.startswith(TOOL_PREFIX)
    return [jobs.JobStarted(can_be_killed if request.fenced is None else request.fenced)]


def report(job: Job, request: ReportProgress) -> list[JobEvent]:
    attempt = _running(job, request.lease_token)
    if attempt.progress and request.serial <= attempt.progress.serial:
        return []
    if attempt.reports >= MAX_PROGRESS_REPORTS:
        raise Refusal(
            "too_large", f"serial: an attempt makes at most {MAX_PROGRESS_REPORTS} progress reports"
        )
    progress = jobs.Progress(request.serial, request.stage, request.percent)
    return [jobs.JobProgressed(progress, jobs.PrivateText(request.message))]


def attach(job: Job, token: str, artifact: ArtifactRef) -> list[JobEvent]:
    attempt = _running(job, token)
    if artifact in attempt.attached:
        return []
    if len(attempt.attached) >= MAX_ARTIFACTS:
        raise Refusal("too_large", f"name: an attempt leaves at most {MAX_ARTIFACTS} artifacts")
    return [jobs.ArtifactAttached(artifact)]


def complete(job: Job, request: CompleteJob, now: datetime) -> list[JobEvent]:
    """Work that was finished stays finished, even if a stop was on its way."""
    if was_granted(job, request.lease_token) and current_attempt(job).completed:
        return []
    check_lease(job, request.lease_token)
    if not set(request.artifacts) <= set(current_attempt(job).attached):
        raise Refusal("invalid_request", "artifacts: name only those that were uploaded under this lease")
    if request.result or job.dispatch.step:
        _check_result(job, request)
    ending: jobs.JobEnd
    if request.outcome == "succeeded":
        _running(job, request.lease_token)
        ending = jobs.JobSucceeded()
    elif cause := current_attempt(job).stop_cause:
        ending = _stopped(cause)
    elif request.outcome == "failed" and request.retryable and _has_attempts_left(job):
        ending = _retry(job, request.error_code, now)
    else:
        ending = _REPORTED[request.outcome](reason=request.error_code)
    return [replace(ending, by_worker=True, artifacts=request.artifacts)]


def expire_lease(job: Job, now: datetime) -> list[JobEvent]:
    if cause := current_attempt(job).stop_cause:
        return [_stopped(cause)]
    if _has_attempts_left(job):
        return [_retry(job, "lease_expired", now)]
    return [jobs.JobTimedOut(reason="lease_expired")]


def deadline(job: Job) -> datetime | None:
    """When time alone next moves the job. Its lease is timed apart, on a clock that cannot jump."""
    match job.status:
        case "queued" | "leased":
            return job.since + job.dispatch.queue_timeout_ms * _MS
        case "running" if current_attempt(job).stop_cause is None:
            return job.since + job.dispatch.timeout_ms * _MS
        case "retryable":
            return job.since
    return None


def pass_time(job: Job, now: datetime) -> list[JobEvent]:
    if (due := deadline(job)) is None or now < due:
        return []
    if job.status == "retryable":
        return [jobs.JobRequeued()]
    if job.status == "running":
        return [jobs.JobStopRequested("timeout")]
    return [jobs.JobTimedOut(reason="queue_timeout")]


def cancel(job: Job, cause: StopCause) -> list[JobEvent]:
    """A running job ends only when its agent is known to have, so its workspace is never freed early."""
    if job.status == "running":
        return [] if current_attempt(job).stop_cause else [jobs.JobStopRequested(cause)]
    return [jobs.JobCancelled(reason=cause)] if job.is_open else []


def close_gates(job: Job, closed: Collection[Gate]) -> list[JobEvent]:
    """A closed gate lets a running attempt finish, and begins no other."""
    if not closed or not job.is_open or job.status == "running":
        return []
    ending = jobs.JobFailed if job.ever_started else jobs.JobCancelled
    return [ending(reason="gate_closed", closed_gates=tuple(closed))]


def withdraw(job: Job) -> list[JobEvent]:
    if job.ever_started:
        raise Refusal("already_started", "runId: the run's job has started, so Native must not run its task")
    return [jobs.JobCancelled(reason="withdrawn")] if job.is_open else []


_REPORTED: dict[str, type[jobs.JobFailed | jobs.JobCancelled | jobs.JobTimedOut]] = {
    "failed": jobs.JobFailed,
    "cancelled": jobs.JobCancelled,
    "timed_out": jobs.JobTimedOut,
}


def _running(job: Job, token: str) -> Attempt:
    check_lease(job, token)
    if job.status != "running":
        raise Refusal("invalid_request", "jobId: the job has not started; send worker.start first")
    return current_attempt(job)


def _check_result(job: Job, request: CompleteJob) -> None:
    if not job.dispatch.step:
        raise Refusal("invalid_request", "result: only a plan's step has one")
    if isinstance(request.result, StepSucceeded) != (request.outcome == "succeeded"):
        raise Refusal("invalid_request", "result: it must have succeeded if, and only if, the job has")
    if request.result:
        _running(job, request.lease_token)


def _has_attempts_left(job: Job) -> bool:
    return current_attempt(job).number < job.dispatch.max_attempts


def _retry(job: Job, reason: str | None, now: datetime) -> jobs.JobRetryScheduled:
    return jobs.JobRetryScheduled(now + backoff(current_attempt(job).number), reason=reason)


def _stopped(cause: StopCause) -> jobs.JobEnd:
    return jobs.JobTimedOut(reason=cause) if cause == "timeout" else jobs.JobCancelled(reason=cause)
