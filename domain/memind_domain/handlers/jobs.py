"""Handlers for the workers' commands, and for the engine's job timers."""

from collections.abc import Iterator, Mapping
from datetime import timedelta
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from msgspec import UNSET, UnsetType
from msgspec.structs import replace

from memind_domain import job, run
from memind_domain.handlers.handler import DeferredReply, Handler, Handlers, JobFilter, LongPoll
from memind_domain.handlers.job_transitions import apply_gates, transition_job
from memind_domain.handlers.plan_runs import execution_of
from memind_domain.handlers.unit_of_work import UnitOfWork
from memind_domain.job import Job
from memind_domain.log.stream import Stream, has_state
from memind_domain.plan.execution.decide import running_step
from memind_domain.routing import fleet
from memind_domain.run import Run, result
from memind_domain.scheduling import hold
from memind_schemas import workers
from memind_schemas.base import Record, Request
from memind_schemas.errors import Failure, Refusal
from memind_schemas.execution import ArtifactRef, Subject
from memind_schemas.fields import MAX_MESSAGE_BYTES
from memind_schemas.jobs import JobEvent, JobSnapshot
from memind_schemas.output import CheckLease, LeasedAttempt
from memind_schemas.plan.catalogue import ToolSandbox
from memind_schemas.plan.steps import InstructAgent, Step
from memind_schemas.results import AttemptReport, PrivateReport, ReportStored

_MAX_UNAPPLIED_PER_HEARTBEAT = 256


class CheckJob(Request):
    """Internal command: this job's lease may have expired, its deadline passed, or a gate closed."""

    job_id: str


class _LeasedJob(NamedTuple):
    """What a claim's reply needs for one job, except the instruction, which is read after the commit."""

    stream: Stream[Job]
    run: Run
    step: Step | UnsetType


def heartbeat(request: workers.Heartbeat, uow: UnitOfWork) -> workers.HeartbeatReply:
    renewed, cancel, lost = [], [], []
    for lease in request.leases:
        stream = uow.find_open(job.stream_of(lease.job_id))
        if stream and job.is_renewable(stream.state, lease.lease_token, uow.now):
            renewed.append(lease.job_id)
        else:
            lost.append(lease.job_id)
        if stream and job.must_stop(stream.state, lease.lease_token):
            cancel.append(lease.job_id)
    timeout_ms = uow.routing.gates.worker_timeout_ms
    healthy_until = uow.now + timedelta(milliseconds=timeout_ms)
    uow.heartbeat = workers.Worker(
        request.worker_id,
        request.executors,
        request.workspaces,
        tuple(renewed),
        uow.now,
        healthy_until,
        request.storages,
    )
    uow.engine.workers.check_room(uow.heartbeat, uow.now)
    unapplied = tuple(islice(_unapplied_for(uow.heartbeat, uow), _MAX_UNAPPLIED_PER_HEARTBEAT))
    return workers.HeartbeatReply(cancel, lost, timeout_ms // 6, uow.position, unapplied)


def _unapplied_for(worker: workers.Worker, uow: UnitOfWork) -> Iterator[workers.UnappliedCommit]:
    """The jobs in recovery whose journal this worker can reach. With no storage id, only its writer can."""
    for job_id in uow.engine.scheduler.in_recovery:
        state = uow.get(job.stream_of(job_id)).state
        attempt, workspace = job.current_attempt(state), state.dispatch.workspace
        assert state.commit
        if state.commit.storage:
            reachable = fleet.storage_of(worker, workspace) == state.commit.storage
        else:
            reachable = worker.worker_id == attempt.worker_id and fleet.serves(worker, workspace)
        if reachable:
            yield workers.UnappliedCommit(job_id, attempt.number, workspace)


def claim(request: workers.ClaimJobs, uow: UnitOfWork) -> DeferredReply | LongPoll:
    """Lease queued jobs to a worker, or wait for some. A repeated claim returns the jobs that it leased."""
    identity = request.worker_id, request.claim_id
    already_leased = (
        uow.get(job.stream_of(job_id)) for job_id in uow.engine.scheduler.claims.get(identity, ())
    )
    streams = [stream for stream in already_leased if stream.state.has_live_lease] or list(
        _lease_jobs(request, uow)
    )
    if not streams:
        wanted = JobFilter(request.executors, ("*",) if request.workspaces is None else request.workspaces)
        return LongPoll(workers.ClaimReply([], uow.position), wanted, request.wait_ms, identity)
    leased = [
        _LeasedJob(stream, uow.get(run.stream_of(stream.state.run_id)).state, _step_of(stream.state, uow))
        for stream in streams
    ]
    return DeferredReply(
        [run.admission_stream(each.stream.state.run_id) for each in leased if not each.step],
        partial(_claim_reply, leased, uow.position),
    )


def _lease_jobs(request: workers.ClaimJobs, uow: UnitOfWork) -> Iterator[Stream[Job]]:
    """Lease up to `request.limit` jobs, as long as their requests fit in one reply. The first always fits."""
    size = 0
    offers = (
        entry
        for entry in uow.engine.scheduler.offers(request.executors, request.workspaces)
        if not uow.engine.workers.storage_conflict(entry.workspace, uow.now)
    )
    for entry in islice(offers, min(request.limit, workers.MAX_JOBS_PER_CLAIM)):
        stream = apply_gates(uow.get(job.stream_of(entry.job_id)), uow)
        if not stream.state.is_open:
            continue
        if size and size + stream.state.request_bytes > MAX_MESSAGE_BYTES:
            return
        size += stream.state.request_bytes
        events = job.lease(stream.state, request, uow.routing.gates.lease_ms, uow.engine.new_token())
        yield transition_job(stream, events, uow)


def _step_of(leased: Job, uow: UnitOfWork) -> Step | UnsetType:
    step = leased.dispatch.step
    return running_step(execution_of(leased.run_id, uow), step.frame) if step else UNSET


def _claim_reply(
    leased: list[_LeasedJob], position: int, admissions: Mapping[str, Stream[Any]]
) -> workers.ClaimReply:
    claimed = []
    for stream, run_state, step in leased:
        state, dispatch, attempt = stream.state, stream.state.dispatch, job.current_attempt(stream.state)
        assert attempt.token and run_state.request
        sandbox: ToolSandbox | UnsetType = UNSET
        if not step:
            instruction = admissions[run.admission_stream(state.run_id)].state.private.text
        elif isinstance(step.task, InstructAgent):
            instruction, sandbox, step = step.task.instruction, step.task.sandbox, UNSET
        else:
            instruction = ""
        request = workers.JobRequest(
            job_id=stream.key,
            run_id=state.run_id,
            idempotency_key=state.idempotency_key,
            executor=dispatch.executor,
            workspace=dispatch.workspace,
            subject=Subject(dispatch.tenant_id, run_state.gate_input.user_id),
            task_type=run_state.request.task_type,
            instruction=instruction,
            input_artifacts=dispatch.input_artifacts,
            timeout_ms=dispatch.timeout_ms,
            cancel_grace_ms=dispatch.cancel_grace_ms,
            max_attempts=dispatch.max_attempts,
            step=step,
            traceparent=run_state.traceparent,
            apply=dispatch.apply,
            allow_no_changes=dispatch.allow_no_changes,
            allow_test_changes=dispatch.allow_test_changes,
            sandbox=sandbox,
            max_tokens=dispatch.max_tokens,
            max_cost_usd=dispatch.max_cost_usd,
            usage=state.usage,
            feedback=state.feedback,
        )
        claimed.append(
            workers.ClaimedJob(stream.key, attempt.number, attempt.token, attempt.lease_ms, request)
        )
    return workers.ClaimReply(claimed, position)


def start(request: workers.StartJob, uow: UnitOfWork) -> JobSnapshot | Failure:
    stream = _job_of(request, uow)
    events = job.start(stream.state, request)
    stream = apply_gates(stream, uow)
    if stream.state.is_open:
        stream = transition_job(stream, events, uow)
    if not stream.state.is_open:
        return job.lease_lost(stream.state).failure  # returned, not raised, so that the job's end is kept
    return _reply(stream)


def report_progress(request: workers.ReportProgress, uow: UnitOfWork) -> JobSnapshot:
    stream = _job_of(request, uow)
    return _reply(transition_job(stream, job.report_progress(stream.state, request), uow))


def complete(request: workers.CompleteJob, uow: UnitOfWork) -> JobSnapshot:
    stream = _job_of(request, uow)
    events = job.complete(stream.state, request, uow.now)
    _store_report(stream, events, request.report, uow)
    stream = transition_job(stream, events, uow, result=request.result or None)
    return _reply(apply_gates(stream, uow) if events else stream)  # a repeat changes nothing


def commit(request: workers.CommitJob, uow: UnitOfWork) -> JobSnapshot | Failure:
    stream = _job_of(request, uow)
    if stream.state.status == "running":
        stream = _apply_stops(stream, uow)  # a stop or a timeout wins even if its timer has not fired yet
    attempt = stream.state.attempt
    worker = uow.engine.workers.get(attempt.worker_id) if attempt else None
    storage = fleet.storage_of(worker, stream.state.dispatch.workspace) if worker else None
    try:
        events = job.commit(stream.state, request, storage, uow.routing.gates.apply_timeout_ms)
    except Refusal as refusal:
        return refusal.failure  # returned, not raised, so that the stop is kept
    _store_report(stream, events, request.report, uow)
    return _reply(transition_job(stream, events, uow))


def report_applied(request: workers.ReportApplied, uow: UnitOfWork) -> JobSnapshot:
    stream = uow.find(job.KIND.stream_of(request.job_id))
    if not has_state(stream, Job):
        raise Refusal("not_found", "jobId: no dispatched job has this id, or its run was deleted")
    events = job.report_applied(stream.state, request)
    if events and request.conflicts and stream.state.commit:
        uow.create(result.conflicts_stream(stream.key), result.store_conflicts(request.conflicts))
    return _reply(transition_job(stream, events, uow))


def attempt_status(request: workers.GetAttemptStatus, uow: UnitOfWork) -> workers.AttemptStatus:
    stream = uow.find_open(job.stream_of(request.job_id))
    return workers.AttemptStatus(
        open=stream is not None and job.is_attempt_open(stream.state, request.attempt),
        position=uow.position,
        in_doubt=stream is not None and stream.state.suspended,
    )


def _store_report(
    stream: Stream[Job], events: list[JobEvent], report: AttemptReport | None, uow: UnitOfWork
) -> None:
    """Store a report's private parts. A repeated request has no `events`, and stores nothing."""
    if events and report:
        name = result.report_stream(stream.key, job.current_attempt(stream.state).number)
        uow.create(name, ReportStored(PrivateReport(report.summary, report.files_changed)))


def _reply(stream: Stream[Job]) -> JobSnapshot:
    """The job as a worker sees it. A worker gets references as it uploaded them, without `attempt`."""
    snapshot = job.snapshot(stream)
    return (
        replace(snapshot, artifacts=job.without_attempts(snapshot.artifacts))
        if snapshot.artifacts
        else snapshot
    )


def attach(request: workers.AttachArtifact, uow: UnitOfWork) -> ArtifactRef:
    stream = _job_of(request, uow)
    transition_job(stream, job.attach(stream.state, request.lease_token, request.artifact), uow)
    return request.artifact.without_attempt()


def find_input(request: workers.FindInput, uow: UnitOfWork) -> ArtifactRef:
    state = _job_of(request, uow).state
    is_step = state.dispatch.step and state.is_open
    stored = execution_of(state.run_id, uow).stored.get(request.sha256) if is_step else None
    return job.find_input(state, request, stored)


def check_lease(request: CheckLease, uow: UnitOfWork) -> LeasedAttempt:
    return LeasedAttempt(job.leased_attempt(_job_of(request, uow).state, request.lease_token))


def release_workspace(request: workers.ReleaseWorkspace, uow: UnitOfWork) -> workers.ReleaseReply:
    if uow.engine.scheduler.committed.get(request.workspace) == request.job_id:
        raise Refusal(
            "run_not_terminal",
            "jobId: the job is committed, and keeps its workspace until it is applied; start a worker that serves it",
        )
    for owner in uow.engine.scheduler.queue.lock_owners(request.workspace):
        if owner.startswith(hold.KIND.prefix):
            name = hold.KIND.stream_of(owner.removeprefix(hold.KIND.prefix))
            uow.record(name, *hold.release(name, uow.get(name).state, request))
    return workers.ReleaseReply(bool(uow.events), uow.position)


def check(request: CheckJob, uow: UnitOfWork) -> Record:
    if stream := uow.find_open(job.stream_of(request.job_id)):
        if uow.engine.scheduler.has_expired(request.job_id, uow.clock):
            stream = transition_job(stream, job.expire_lease(stream.state, uow.now), uow)
        _apply_stops(apply_gates(stream, uow), uow)
    return Record()


def _apply_stops(stream: Stream[Job], uow: UnitOfWork) -> Stream[Job]:
    """Apply an emergency stop that is in force, and then the job's deadline."""
    if uow.routing.config.cancel_running:
        stream = transition_job(stream, job.cancel(stream.state, "emergency_stop"), uow)
    return transition_job(stream, job.pass_time(stream.state, uow.now), uow)


def _job_of(lease: workers.Lease, uow: UnitOfWork) -> Stream[Job]:
    stream = uow.find(job.KIND.stream_of(lease.job_id))
    if stream is None:
        raise Refusal("not_found", "jobId: no job has this id")
    if not has_state(stream, Job):
        raise Refusal("lease_lost", "leaseToken: the job has no lease; stop its work")
    return stream


def _job_stream(request: workers.Lease | workers.ReportApplied) -> list[str]:
    return [job.stream_of(request.job_id)]


HANDLERS: Handlers = {
    workers.Heartbeat: Handler(heartbeat),
    workers.ClaimJobs: Handler(claim),
    workers.StartJob: Handler(start, _job_stream),
    workers.ReportProgress: Handler(report_progress, _job_stream),
    workers.CompleteJob: Handler(complete, _job_stream),
    workers.CommitJob: Handler(commit, _job_stream),
    workers.ReportApplied: Handler(report_applied, _job_stream),
    workers.GetAttemptStatus: Handler(attempt_status),
    workers.AttachArtifact: Handler(attach, _job_stream),
    workers.FindInput: Handler(find_input, _job_stream),
    CheckLease: Handler(check_lease, _job_stream),
    workers.ReleaseWorkspace: Handler(release_workspace),
    CheckJob: Handler(check),
}
