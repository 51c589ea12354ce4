"""A job's rules: how it is queued and leased, what its worker may report, and what timeouts and operators do."""

from collections.abc import Collection
from datetime import datetime, timedelta
from hmac import compare_digest

from msgspec.structs import replace

from memind_domain.job.state import (
    EXECUTOR_SUFFIX,
    MILLISECOND,
    PREVIEW_SUFFIX,
    Attempt,
    Job,
    current_attempt,
    deadline,
    id_and_key,
    step_id,
)
from memind_schemas import jobs
from memind_schemas.codec import encode
from memind_schemas.errors import Refusal
from memind_schemas.execution import MAX_ARTIFACTS, ArtifactRef, Execution, Gate
from memind_schemas.jobs import JobEvent, StopCause
from memind_schemas.plan.steps import TOOL_PREFIX, Step, StepSucceeded
from memind_schemas.runs import Gating, StartRun
from memind_schemas.workers import (
    MAX_PROGRESS_REPORTS,
    ClaimJobs,
    CompleteJob,
    FindInput,
    ReportProgress,
    StartJob,
)

# Allowances for the rest of a job's request, when estimating how many fit in one claim reply.
_ENVELOPE_BYTES = 1024
_STEP_ENVELOPE_BYTES = 4096

_STEP_GRACE_MS = 5000
"""A worker enforces a step's timeout itself. The job times out this much later, in case the worker does not."""

_ENDING_BY_OUTCOME: dict[str, type[jobs.JobFailed | jobs.JobCancelled | jobs.JobTimedOut]] = {
    "failed": jobs.JobFailed,
    "cancelled": jobs.JobCancelled,
    "timed_out": jobs.JobTimedOut,
}


def preview_job(run_id: str) -> tuple[str, jobs.JobBlocked]:
    """Return the id and the only event of the job that an observe-only run records."""
    job_id, key = id_and_key(run_id, PREVIEW_SUFFIX)
    return job_id, jobs.JobBlocked(run_id, key, reason="executor_dispatch_not_implemented")


def queue(request: StartRun, execution: Execution) -> tuple[str, jobs.JobQueued]:
    """Return the id and the first event of a code run's job."""
    job_id, key = id_and_key(request.run_id, EXECUTOR_SUFFIX)
    dispatch = jobs.Dispatch(
        executor=execution.executor,
        tenant_id=execution.subject.tenant_id,
        workspace=execution.workspace,
        timeout_ms=execution.timeout_ms,
        queue_timeout_ms=execution.queue_timeout_ms,
        cancel_grace_ms=execution.cancel_grace_ms,
        max_attempts=execution.max_attempts,
        input_artifacts=execution.input_artifacts,
    )
    return job_id, jobs.JobQueued(request.run_id, key, dispatch, len(encode(request)) + _ENVELOPE_BYTES)


def queue_step(
    run_id: str, step: Step, executor: str, gating: Gating, queue_timeout_ms: int
) -> tuple[str, jobs.JobQueued]:
    """Return the id and the first event of the job for one step of a plan run."""
    dispatch = jobs.Dispatch(
        executor=executor,
        tenant_id=gating.tenant_id,
        workspace=gating.workspace,
        timeout_ms=step.timeout_ms + _STEP_GRACE_MS,
        queue_timeout_ms=queue_timeout_ms,
        cancel_grace_ms=_STEP_GRACE_MS,
        max_attempts=1,  # the plan decides whether a step is retried, and each retry is a new job
        step=jobs.StepRef(step.node, step.frame, step.attempt),
    )
    queued = jobs.JobQueued(run_id, step.idempotency_key, dispatch, len(encode(step)) + _STEP_ENVELOPE_BYTES)
    return step_id(run_id, step.frame, step.attempt), queued


def check_input(execution: Execution, index: int, source: Job | None) -> None:
    """An input must be an artifact of an earlier job (`source`) of the same tenant."""
    if not (
        source
        and source.dispatch.tenant_id == execution.subject.tenant_id
        and execution.input_artifacts[index] in source.artifacts
    ):
        raise Refusal(
            "invalid_request",
            f"execution.inputArtifacts[{index}]: no job of this tenant left such an artifact",
        )


def lease(job: Job, request: ClaimJobs, lease_ms: int, token: str) -> list[JobEvent]:
    attempt = job.attempt.number + 1 if job.attempt else 1
    return [
        jobs.JobLeased(
            attempt=attempt,
            worker_id=request.worker_id,
            claim_id=request.claim_id,
            lease_ms=lease_ms,
            private=jobs.PrivateText(token),
        )
    ]


def backoff(attempt: int) -> timedelta:
    return timedelta(seconds=min(2 ** (attempt - 1), 60))


def lease_lost(job: Job) -> Refusal:
    status = f"{job.status} ({job.reason})" if job.reason else job.status
    return Refusal(
        "lease_lost", f"leaseToken: this lease is not live, and the job is {status}; stop its work"
    )


def is_renewable(job: Job, token: str, now: datetime) -> bool:
    """A lease is not renewed after a stop's grace period, so the agent is then killed at the lease deadline."""
    if not (job.is_leased and _is_latest_token(job, token)):
        return False
    return (
        current_attempt(job).stop_cause is None
        or now <= job.since + job.dispatch.cancel_grace_ms * MILLISECOND
    )


def must_stop(job: Job, token: str) -> bool:
    """Whether the worker with this token has been asked to stop its agent."""
    return _is_latest_token(job, token) and current_attempt(job).stop_cause is not None


def start(job: Job, request: StartJob) -> list[JobEvent]:
    _check_lease(job, request.lease_token)
    if job.status == "running":
        return []
    executor = job.dispatch.executor
    can_be_killed = executor != "goosed" and not executor.startswith(TOOL_PREFIX)
    return [jobs.JobStarted(can_be_killed if request.fenced is None else request.fenced)]


def report_progress(job: Job, request: ReportProgress) -> list[JobEvent]:
    attempt = _running_attempt(job, request.lease_token)
    if attempt.progress and request.serial <= attempt.progress.serial:
        return []
    if attempt.progress_reports >= MAX_PROGRESS_REPORTS:
        raise Refusal(
            "too_large", f"serial: an attempt makes at most {MAX_PROGRESS_REPORTS} progress reports"
        )
    progress = jobs.Progress(request.serial, request.stage, request.percent)
    return [jobs.JobProgressed(progress, jobs.PrivateText(request.message))]


def attach(job: Job, token: str, artifact: ArtifactRef) -> list[JobEvent]:
    attempt = _running_attempt(job, token)
    if artifact in attempt.attached:
        return []
    if len(attempt.attached) >= MAX_ARTIFACTS:
        raise Refusal("too_large", f"name: an attempt leaves at most {MAX_ARTIFACTS} artifacts")
    return [jobs.ArtifactAttached(artifact)]


def find_input(job: Job, request: FindInput) -> ArtifactRef:
    _check_lease(job, request.lease_token)
    for artifact in job.dispatch.input_artifacts:
        if artifact.sha256 == request.sha256:
            return artifact
    raise Refusal("not_found", "sha256: the job has no such input")


def complete(job: Job, request: CompleteJob, now: datetime) -> list[JobEvent]:
    """End the attempt with the outcome that its worker reports. A success counts even after a stop request."""
    if _is_latest_token(job, request.lease_token) and current_attempt(job).completed:
        return []
    _check_lease(job, request.lease_token)
    if not set(request.artifacts) <= set(current_attempt(job).attached):
        raise Refusal("invalid_request", "artifacts: name only those that were uploaded under this lease")
    if request.result or job.dispatch.step:
        _check_result(job, request)
    ending: jobs.JobEnd
    if request.outcome == "succeeded":
        _running_attempt(job, request.lease_token)
        ending = jobs.JobSucceeded()
    elif cause := current_attempt(job).stop_cause:
        ending = _end_after_stop(cause)
    elif request.outcome == "failed" and request.retryable and _has_attempts_left(job):
        ending = _retry(job, request.error_code, now)
    else:
        ending = _ENDING_BY_OUTCOME[request.outcome](reason=request.error_code)
    return [replace(ending, by_worker=True, artifacts=request.artifacts)]


def expire_lease(job: Job, now: datetime) -> list[JobEvent]:
    if cause := current_attempt(job).stop_cause:
        return [_end_after_stop(cause)]
    if _has_attempts_left(job):
        return [_retry(job, "lease_expired", now)]
    return [jobs.JobTimedOut(reason="lease_expired")]


def pass_time(job: Job, now: datetime) -> list[JobEvent]:
    """Apply the job's deadline, if that has passed."""
    if (due := deadline(job)) is None or now < due:
        return []
    if job.status == "retryable":
        return [jobs.JobRequeued()]
    if job.status == "running":
        return [jobs.JobStopRequested("timeout")]
    return [jobs.JobTimedOut(reason="queue_timeout")]


def cancel(job: Job, cause: StopCause) -> list[JobEvent]:
    """A running job is only asked to stop. It keeps its workspace until its agent is known to have ended."""
    if job.status == "running":
        return [] if current_attempt(job).stop_cause else [jobs.JobStopRequested(cause)]
    return [jobs.JobCancelled(reason=cause)] if job.is_open else []


def close_gates(job: Job, closed: Collection[Gate]) -> list[JobEvent]:
    """A closed gate ends a job that is waiting, but lets a running attempt finish."""
    if not closed or not job.is_open or job.status == "running":
        return []
    ending = jobs.JobFailed if job.ever_started else jobs.JobCancelled
    return [ending(reason="gate_closed", closed_gates=tuple(closed))]


def withdraw(job: Job) -> list[JobEvent]:
    """Cancel the job so that Native can run its task, unless it has ever started."""
    if job.ever_started:
        raise Refusal("already_started", "runId: the run's job has started, so Native must not run its task")
    return [jobs.JobCancelled(reason="withdrawn")] if job.is_open else []


def _is_latest_token(job: Job, token: str) -> bool:
    """Whether `token` belongs to the job's latest lease, even if that lease has ended."""
    return job.attempt is not None and compare_digest(job.attempt.token or "", token)


def _check_lease(job: Job, token: str) -> None:
    if not (job.is_leased and _is_latest_token(job, token)):
        raise lease_lost(job)


def _running_attempt(job: Job, token: str) -> Attempt:
    _check_lease(job, token)
    if job.status != "running":
        raise Refusal("invalid_request", "jobId: the job has not started; send worker.start first")
    return current_attempt(job)


def _check_result(job: Job, request: CompleteJob) -> None:
    if not job.dispatch.step:
        raise Refusal("invalid_request", "result: only a plan's step has one")
    if isinstance(request.result, StepSucceeded) != (request.outcome == "succeeded"):
        raise Refusal("invalid_request", "result: it must have succeeded if, and only if, the job has")
    if request.result:
        _running_attempt(job, request.lease_token)


def _has_attempts_left(job: Job) -> bool:
    return current_attempt(job).number < job.dispatch.max_attempts


def _retry(job: Job, reason: str | None, now: datetime) -> jobs.JobRetryScheduled:
    return jobs.JobRetryScheduled(now + backoff(current_attempt(job).number), reason=reason)


def _end_after_stop(cause: StopCause) -> jobs.JobEnd:
    return jobs.JobTimedOut(reason=cause) if cause == "timeout" else jobs.JobCancelled(reason=cause)
