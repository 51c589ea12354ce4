"""A job's rules: how it is queued and leased, what its worker may report, and what timeouts and operators do."""

from collections.abc import Collection
from datetime import datetime, timedelta
from hmac import compare_digest

from msgspec import UNSET
from msgspec.structs import replace

from memind_domain.job.state import (
    EXECUTOR_SUFFIX,
    PREVIEW_SUFFIX,
    Attempt,
    Job,
    current_attempt,
    deadline,
    id_and_key,
    is_unconfirmed_stop,
    step_id,
)
from memind_domain.log.chain import MILLISECOND
from memind_schemas import jobs
from memind_schemas.codec import encode
from memind_schemas.errors import Refusal
from memind_schemas.execution import MAX_ARTIFACTS, ArtifactRef, Execution, Gate
from memind_schemas.jobs import JobEvent, StopCause
from memind_schemas.plan.definitions import Agent
from memind_schemas.plan.steps import TOOL_PREFIX, Step, StepSucceeded
from memind_schemas.results import AttemptReport
from memind_schemas.runs import Gating, StartRun
from memind_schemas.workers import (
    MAX_PROGRESS_REPORTS,
    ClaimJobs,
    CommitJob,
    CompleteJob,
    FindInput,
    ReportApplied,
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
        input_artifacts=without_attempts(execution.input_artifacts),
        apply=execution.apply,
        allow_no_changes=execution.allow_no_changes,
        allow_test_changes=execution.allow_test_changes or UNSET,
        max_tokens=execution.max_tokens,
        max_cost_usd=execution.max_cost_usd,
    )
    return job_id, jobs.JobQueued(request.run_id, key, dispatch, len(encode(request)) + _ENVELOPE_BYTES)


def queue_step(
    run_id: str, step: Step, executor: str, gating: Gating, queue_timeout_ms: int, agent: Agent | None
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
        step=jobs.StepRef(step.node, step.frame, step.attempt, agent=agent is not None),
    )
    if agent:
        dispatch = replace(
            dispatch,
            timeout_ms=agent.timeout_ms,
            max_attempts=agent.max_attempts,
            allow_no_changes=agent.allow_no_changes,
            allow_test_changes=agent.allow_test_changes or UNSET,
            max_tokens=agent.max_tokens,
            max_cost_usd=agent.max_cost_usd,
        )
    queued = jobs.JobQueued(run_id, step.idempotency_key, dispatch, len(encode(step)) + _STEP_ENVELOPE_BYTES)
    return step_id(run_id, step.frame, step.attempt), queued


def check_input(execution: Execution, index: int, source: Job | None) -> None:
    """An input must be an artifact of an earlier job (`source`) of the same tenant."""
    if not (
        source
        and source.dispatch.tenant_id == execution.subject.tenant_id
        and execution.input_artifacts[index].without_attempt() in without_attempts(source.artifacts)
    ):
        raise Refusal(
            "invalid_request",
            f"execution.inputArtifacts[{index}]: no job of this tenant left such an artifact",
        )


def without_attempts(artifacts: tuple[ArtifactRef, ...]) -> tuple[ArtifactRef, ...]:
    return tuple(each.without_attempt() for each in artifacts)


def lease(job: Job, request: ClaimJobs, lease_ms: int, token: str) -> list[JobEvent]:
    attempt = job.attempt.number + int(job.attempt.spent) if job.attempt else 1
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
    """A lease is not renewed after a stop's grace period, so the agent is then killed at the lease deadline.

    Nor is it renewed for long after a commit, so a worker that hangs cannot keep the run waiting for ever.
    """
    if not (job.has_live_lease and _is_latest_token(job, token)):
        return False
    if job.commit:
        return now <= job.since + job.commit.apply_timeout_ms * MILLISECOND
    return (
        current_attempt(job).stop_cause is None
        or now <= job.since + job.dispatch.cancel_grace_ms * MILLISECOND
    )


def must_stop(job: Job, token: str) -> bool:
    """Whether the worker with this token has been asked to stop its agent."""
    return _is_latest_token(job, token) and current_attempt(job).stop_cause is not None


def is_attempt_open(job: Job, number: int) -> bool:
    """Whether the attempt may still commit, or has committed and is not applied yet."""
    return job.is_leased and current_attempt(job).number == number


def start(job: Job, request: StartJob) -> list[JobEvent]:
    """Start the attempt. If the worker cannot keep the request's terms, end the job instead."""
    _check_lease(job, request.lease_token)
    if job.status == "running":
        return []
    dispatch = job.dispatch
    if request.isolated and not request.working_copy:
        raise Refusal("invalid_request", "isolated: only an attempt with workingCopy can be isolated")
    if request.working_copy and not dispatch.runs_agent:
        raise Refusal("invalid_request", "workingCopy: this step of a plan works in the workspace itself")
    if dispatch.step and dispatch.step.agent and not request.working_copy:
        return [jobs.JobFailed(reason="in_place_unsupported")]  # its reviewer was promised a working copy
    if not dispatch.apply and not request.working_copy:
        return [jobs.JobFailed(reason="proposal_unsupported")]
    if (dispatch.max_tokens or dispatch.max_cost_usd) and not request.metered:
        return [jobs.JobFailed(reason="budget_unsupported")]
    can_be_killed = dispatch.executor != "goosed" and not dispatch.executor.startswith(TOOL_PREFIX)
    fenced = can_be_killed if request.fenced is None else request.fenced
    return [jobs.JobStarted(fenced, request.working_copy, request.isolated)]


def report_progress(job: Job, request: ReportProgress) -> list[JobEvent]:
    attempt = _running_attempt(job, request.lease_token)
    if attempt.progress and request.serial <= attempt.progress.serial:
        return []
    if attempt.progress_reports >= MAX_PROGRESS_REPORTS:
        raise Refusal(
            "too_large", f"serial: an attempt makes at most {MAX_PROGRESS_REPORTS} progress reports"
        )
    progress = jobs.Progress(request.serial, request.stage, request.percent)
    return [jobs.JobProgressed(progress, jobs.PrivateText(request.message), request.usage or UNSET)]


def attach(job: Job, token: str, artifact: ArtifactRef) -> list[JobEvent]:
    """A worker may upload before it starts, for example the log of a working copy that it could not make."""
    _check_lease(job, token)
    attempt, artifact = current_attempt(job), artifact.without_attempt()
    if artifact in attempt.attached:
        return []
    if len(attempt.attached) >= MAX_ARTIFACTS:
        raise Refusal("too_large", f"name: an attempt leaves at most {MAX_ARTIFACTS} artifacts")
    return [jobs.ArtifactAttached(artifact)]


def leased_attempt(job: Job, token: str) -> int:
    """The number of the attempt whose live lease has this token."""
    _check_lease(job, token)
    return current_attempt(job).number


def find_input(job: Job, request: FindInput, stored_output: ArtifactRef | None) -> ArtifactRef:
    """`stored_output` is the output with that digest, if the job is a step of a run that has one."""
    _check_lease(job, request.lease_token)
    for artifact in (*job.dispatch.input_artifacts, job.feedback, stored_output):
        if artifact and artifact.sha256 == request.sha256:
            return artifact
    raise Refusal("not_found", "sha256: the job has no such input")


def complete(job: Job, request: CompleteJob, now: datetime) -> list[JobEvent]:
    """End the attempt with the outcome that its worker reports. A success counts even after a stop request."""
    if _is_latest_token(job, request.lease_token) and current_attempt(job).completed:
        return []
    _check_lease(job, request.lease_token)
    if job.commit:
        raise Refusal("invalid_request", "jobId: the job is committed; apply it, and send worker.applied")
    artifacts = _uploaded(job, request.artifacts)
    if request.result or not job.dispatch.runs_agent:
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
    ending = replace(ending, by_worker=True, artifacts=artifacts, confirmed_stopped=request.confirmed_stopped)
    return [*_report(request.report), *_end_uncommitted(job, ending)]


def commit(job: Job, request: CommitJob, storage: str | None, apply_timeout_ms: int) -> list[JobEvent]:
    """Decide that the attempt's changes will be applied.

    A repeat always succeeds, because that is how a worker that got no answer learns that it must apply them.
    """
    if job.commit and _is_latest_token(job, request.lease_token):
        return []
    attempt = _running_attempt(job, request.lease_token)
    if not job.dispatch.apply:
        raise Refusal("invalid_request", "jobId: a proposal is never applied; send worker.complete")
    if not attempt.working_copy:
        raise Refusal("invalid_request", "jobId: only an attempt that started with workingCopy can commit")
    if attempt.stop_cause:
        raise Refusal(
            "stop_requested",
            f"jobId: the job was asked to stop ({attempt.stop_cause}); discard its changes, and complete it",
        )
    committed = jobs.JobCommitted(_uploaded(job, request.artifacts), storage, apply_timeout_ms)
    return [*_report(request.report), committed]


def report_applied(job: Job, request: ReportApplied) -> list[JobEvent]:
    """End a committed job. The first report decides, and one that comes after the deadline changes nothing."""
    if job.suspended and job.is_open and job.commit is None:
        lost = jobs.LostCommitReported(request.worker_id, request.attempt, request.complete)
        return [] if job.has_lost_commit else [lost]
    if job.commit is None or current_attempt(job).number != request.attempt:
        raise Refusal("invalid_request", "attempt: this attempt was not committed, so it must not be applied")
    if request.complete and request.conflicts:
        raise Refusal("invalid_request", "conflicts: list them only if complete is false")
    if not job.is_open:
        return []
    ending = jobs.JobSucceeded() if request.complete else jobs.JobFailed(reason="apply_incomplete")
    applied = jobs.ChangesApplied(request.worker_id, request.complete, len(request.conflicts))
    return [applied, replace(ending, by_worker=True)]


def expire_lease(job: Job, now: datetime) -> list[JobEvent]:
    """Decide what follows when the lease runs out or, for a job in recovery, the time to apply it."""
    if job.suspended:
        return []
    if job.commit:
        return [jobs.JobFailed(reason="apply_incomplete") if job.in_recovery else jobs.RecoveryRequested()]
    if job.status == "leased" and job.dispatch.runs_agent:  # a plan dispatches any other lost step itself
        return [jobs.UnstartedLeaseExpired()]
    attempt = current_attempt(job)
    if attempt.stop_cause:
        ending = _end_after_stop(attempt.stop_cause)
    elif _has_attempts_left(job):
        ending = _retry(job, "lease_expired", now)
    else:
        ending = jobs.JobTimedOut(reason="lease_expired")
    return _end_uncommitted(job, replace(ending, confirmed_stopped=attempt.fenced))


def pass_time(job: Job, now: datetime) -> list[JobEvent]:
    """Apply the job's deadline, if that has passed."""
    if job.status == "retryable" and job.since - now > backoff(current_attempt(job).number):
        return [jobs.JobRequeued()]  # the clock has gone back since the backoff began
    if (due := deadline(job)) is None or now < due:
        return []
    if job.status == "retryable":
        return [jobs.JobRequeued()]
    if job.status == "running":
        return [jobs.JobStopRequested("timeout")]
    return [jobs.JobTimedOut(reason="queue_timeout")]


def cancel(job: Job, cause: StopCause) -> list[JobEvent]:
    """A running job is only asked to stop. It keeps its workspace until its agent is known to have ended."""
    if job.commit:
        return []
    if job.status == "running":
        # A user's cancel is recorded even during another stop, if it is what keeps Native from taking over.
        rules_out_fallback = cause == "cancel_requested" and not (
            job.cancelled_by_user or job.may_have_effects
        )
        is_first = current_attempt(job).stop_cause is None
        return [jobs.JobStopRequested(cause)] if is_first or rules_out_fallback else []
    if job.suspended and cause != "cancel_requested":
        return []
    return [jobs.JobCancelled(reason=cause)] if job.is_open else []


def close_gates(job: Job, closed: Collection[Gate]) -> list[JobEvent]:
    """A closed gate ends a job that is waiting, but lets a running attempt finish."""
    if not closed or not job.is_open or job.status == "running" or job.suspended:
        return []
    ending = jobs.JobFailed if job.ever_started else jobs.JobCancelled
    return [ending(reason="gate_closed", closed_gates=tuple(closed))]


def withdraw(job: Job) -> list[JobEvent]:
    """Cancel the job so that Native can run its task, unless it has ever started."""
    if job.ever_started:
        raise Refusal(
            "already_started", "runId: the run's job has started; wait for it to end, and read nativeMayRun"
        )
    return [jobs.JobCancelled(reason="withdrawn")] if job.is_open else []


def needs_hold(before: Job, ending: jobs.AttemptEnded) -> bool:
    """Whether the attempt's agent may still be writing to the workspace itself."""
    return is_unconfirmed_stop(before, ending) and not current_attempt(before).working_copy


def _uploaded(job: Job, named: tuple[ArtifactRef, ...]) -> tuple[ArtifactRef, ...]:
    artifacts = without_attempts(named)
    if not set(artifacts) <= set(current_attempt(job).attached):
        raise Refusal("invalid_request", "artifacts: name only those that were uploaded under this lease")
    return artifacts


def _report(report: AttemptReport | None) -> list[JobEvent]:
    if report is None:
        return []
    reported = jobs.AttemptReported(max(report.files_changed_count, len(report.files_changed)), report.usage)
    return [reported, jobs.ChangesChecked(report.checks)] if report.checks else [reported]


def _end_uncommitted(job: Job, ending: jobs.JobEnd) -> list[JobEvent]:
    """End an attempt without a commit. Its working copy is discarded, unless it succeeded with nothing to apply."""
    attempt = current_attempt(job)
    changed_nothing = isinstance(ending, jobs.JobSucceeded) and job.dispatch.apply
    if attempt.working_copy and not changed_nothing:
        return [jobs.ChangesDiscarded(attempt.number), ending]
    return [ending]


def _is_latest_token(job: Job, token: str) -> bool:
    """Whether `token` belongs to the job's latest lease, even if that lease has ended."""
    return job.attempt is not None and compare_digest(job.attempt.token or "", token)


def _check_lease(job: Job, token: str) -> None:
    if not (job.has_live_lease and _is_latest_token(job, token)):
        raise lease_lost(job)


def _running_attempt(job: Job, token: str) -> Attempt:
    _check_lease(job, token)
    if job.status != "running":
        raise Refusal("invalid_request", "jobId: the job has not started; send worker.start first")
    return current_attempt(job)


def _check_result(job: Job, request: CompleteJob) -> None:
    if job.dispatch.runs_agent:
        raise Refusal(
            "invalid_request", "result: only a plan's step has one, and an agent sends a report instead"
        )
    if isinstance(request.result, StepSucceeded) != (request.outcome == "succeeded"):
        raise Refusal("invalid_request", "result: it must have succeeded if, and only if, the job has")
    stored = isinstance(request.result, StepSucceeded) and request.result.stored
    if stored and stored.artifact not in request.artifacts:
        raise Refusal("invalid_request", "artifacts: list the artifact that holds the stored result")
    if request.result:
        _running_attempt(job, request.lease_token)


def _has_attempts_left(job: Job) -> bool:
    return current_attempt(job).number < job.dispatch.max_attempts


def _retry(job: Job, reason: str | None, now: datetime) -> jobs.JobRetryScheduled:
    return jobs.JobRetryScheduled(now + backoff(current_attempt(job).number), reason=reason)


def _end_after_stop(cause: StopCause) -> jobs.JobEnd:
    return jobs.JobTimedOut(reason=cause) if cause == "timeout" else jobs.JobCancelled(reason=cause)
