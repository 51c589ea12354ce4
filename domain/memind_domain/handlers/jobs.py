"""Handlers for the workers' commands, and for the engine's job timers."""

from collections.abc import Iterator, Mapping
from datetime import timedelta
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from msgspec import UNSET, UnsetType

from memind_domain import job, run
from memind_domain.handlers.handler import ANY_JOB, DeferredReply, Handler, Handlers, LongPoll
from memind_domain.handlers.job_transitions import apply_gates, transition_job
from memind_domain.handlers.plan_runs import execution_of
from memind_domain.handlers.unit_of_work import UnitOfWork
from memind_domain.job import Job
from memind_domain.log.stream import Stream, has_state
from memind_domain.plan.execution.decide import running_step
from memind_domain.run import Run
from memind_domain.scheduling import hold
from memind_schemas import workers
from memind_schemas.base import Record, Request
from memind_schemas.errors import Failure, Refusal
from memind_schemas.execution import ArtifactRef, Subject
from memind_schemas.fields import MAX_MESSAGE_BYTES
from memind_schemas.jobs import JobSnapshot
from memind_schemas.plan.steps import Step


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
        request.worker_id, request.executors, request.workspaces, tuple(renewed), uow.now, healthy_until
    )
    return workers.HeartbeatReply(cancel, lost, timeout_ms // 6, uow.position)


def claim(request: workers.ClaimJobs, uow: UnitOfWork) -> DeferredReply | LongPoll:
    """Lease queued jobs to a worker, or wait for some. A repeated claim returns the jobs that it leased."""
    identity = request.worker_id, request.claim_id
    already_leased = [
        uow.get(job.stream_of(job_id)) for job_id in uow.engine.scheduler.claims.get(identity, ())
    ]
    streams = already_leased or list(_lease_jobs(request, uow))
    if not streams:
        return LongPoll(workers.ClaimReply([], uow.position), ANY_JOB, request.wait_ms, identity)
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
    offers = uow.engine.scheduler.offers(request.executors, request.workspaces)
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
        request = workers.JobRequest(
            job_id=stream.key,
            run_id=state.run_id,
            idempotency_key=state.idempotency_key,
            executor=dispatch.executor,
            workspace=dispatch.workspace,
            subject=Subject(dispatch.tenant_id, run_state.gate_input.user_id),
            task_type=run_state.request.task_type,
            instruction="" if step else admissions[run.admission_stream(state.run_id)].state.private.text,
            input_artifacts=dispatch.input_artifacts,
            timeout_ms=dispatch.timeout_ms,
            cancel_grace_ms=dispatch.cancel_grace_ms,
            max_attempts=dispatch.max_attempts,
            step=step,
            traceparent=run_state.traceparent,
        )
        claimed.append(
            workers.ClaimedJob(stream.key, attempt.number, attempt.token, attempt.lease_ms, request)
        )
    return workers.ClaimReply(claimed, position)


def start(request: workers.StartJob, uow: UnitOfWork) -> JobSnapshot | Failure:
    stream = _job_of(request, uow)
    events = job.start(stream.state, request)
    stream = apply_gates(stream, uow)
    if not stream.state.is_open:
        return job.lease_lost(stream.state).failure  # returned, not raised, so that the job's end is kept
    return job.snapshot(transition_job(stream, events, uow))


def report_progress(request: workers.ReportProgress, uow: UnitOfWork) -> JobSnapshot:
    stream = _job_of(request, uow)
    return job.snapshot(transition_job(stream, job.report_progress(stream.state, request), uow))


def complete(request: workers.CompleteJob, uow: UnitOfWork) -> JobSnapshot:
    stream = _job_of(request, uow)
    events = job.complete(stream.state, request, uow.now)
    stream = transition_job(
        stream, events, uow, agent_stopped=request.confirmed_stopped, result=request.result or None
    )
    return job.snapshot(apply_gates(stream, uow) if events else stream)  # a repeat changes nothing


def attach(request: workers.AttachArtifact, uow: UnitOfWork) -> ArtifactRef:
    stream = _job_of(request, uow)
    transition_job(stream, job.attach(stream.state, request.lease_token, request.artifact), uow)
    return request.artifact


def find_input(request: workers.FindInput, uow: UnitOfWork) -> ArtifactRef:
    return job.find_input(_job_of(request, uow).state, request)


def release_workspace(request: workers.ReleaseWorkspace, uow: UnitOfWork) -> workers.ReleaseReply:
    for owner in uow.engine.scheduler.queue.lock_owners(request.workspace):
        if owner.startswith(hold.KIND.prefix):
            name = hold.KIND.stream_of(owner.removeprefix(hold.KIND.prefix))
            uow.record(name, *hold.release(name, uow.get(name).state, request))
    return workers.ReleaseReply(bool(uow.events), uow.position)


def check(request: CheckJob, uow: UnitOfWork) -> Record:
    if stream := uow.find_open(job.stream_of(request.job_id)):
        if uow.engine.scheduler.has_expired(request.job_id, uow.clock):
            killed = job.current_attempt(stream.state).fenced
            stream = transition_job(
                stream, job.expire_lease(stream.state, uow.now), uow, agent_stopped=killed
            )
        stream = apply_gates(stream, uow)
        if uow.routing.config.cancel_running:
            stream = transition_job(stream, job.cancel(stream.state, "emergency_stop"), uow)
        transition_job(stream, job.pass_time(stream.state, uow.now), uow)
    return Record()


def _job_of(lease: workers.Lease, uow: UnitOfWork) -> Stream[Job]:
    stream = uow.find(job.KIND.stream_of(lease.job_id))
    if stream is None:
        raise Refusal("not_found", "jobId: no job has this id")
    if not has_state(stream, Job):
        raise Refusal("lease_lost", "leaseToken: the job has no lease; stop its work")
    return stream


def _job_stream(lease: workers.Lease) -> list[str]:
    return [job.stream_of(lease.job_id)]


HANDLERS: Handlers = {
    workers.Heartbeat: Handler(heartbeat),
    workers.ClaimJobs: Handler(claim),
    workers.StartJob: Handler(start, _job_stream),
    workers.ReportProgress: Handler(report_progress, _job_stream),
    workers.CompleteJob: Handler(complete, _job_stream),
    workers.AttachArtifact: Handler(attach, _job_stream),
    workers.FindInput: Handler(find_input, _job_stream),
    workers.ReleaseWorkspace: Handler(release_workspace),
    CheckJob: Handler(check),
}
