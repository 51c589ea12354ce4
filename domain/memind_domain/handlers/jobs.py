"""Deciding what workers report, and what time does to their jobs."""

from datetime import timedelta

from memind_domain import job, leases
from memind_domain.handlers.claims import claim
from memind_domain.handlers.handler import Handler, Handlers
from memind_domain.handlers.job_transitions import apply_gates, move_job
from memind_domain.handlers.unit_of_work import UnitOfWork
from memind_domain.job import Job
from memind_domain.log.stream import Stream
from memind_domain.scheduling import hold
from memind_schemas import workers
from memind_schemas.base import Record, Request
from memind_schemas.errors import Failure, Refusal
from memind_schemas.execution import ArtifactRef
from memind_schemas.jobs import JobSnapshot


class CheckJob(Request):
    """The engine's timer: something may have fallen due for this job."""

    job_id: str


def heartbeat(request: workers.Heartbeat, uow: UnitOfWork) -> workers.HeartbeatReply:
    renewed, cancel, lost = [], [], []
    for lease in request.leases:
        stream = uow.engine.open.get(job.stream_of(lease.job_id))
        if stream and leases.is_renewable(stream.state, lease.lease_token, uow.now):
            renewed.append(lease.job_id)
        else:
            lost.append(lease.job_id)
        if stream and leases.was_granted(stream.state, lease.lease_token) and stream.state.attempt.stop_cause:
            cancel.append(lease.job_id)
    timeout_ms = uow.routing.gates.worker_timeout_ms
    healthy_until = uow.now + timedelta(milliseconds=timeout_ms)
    uow.heartbeat = workers.Worker(
        request.worker_id, request.executors, request.workspaces, tuple(renewed), uow.now, healthy_until
    )
    return workers.HeartbeatReply(cancel, lost, timeout_ms // 6, uow.position)


def start(request: workers.StartJob, uow: UnitOfWork) -> JobSnapshot | Failure:
    stream = _leased_job(request, uow)
    events = leases.start(stream.state, request)
    stream = apply_gates(stream, uow)
    if not stream.state.is_open:
        return leases.lease_lost(stream.state).failure
    return job.snapshot(move_job(stream, events, uow))


def progress(request: workers.ReportProgress, uow: UnitOfWork) -> JobSnapshot:
    stream = _leased_job(request, uow)
    return job.snapshot(move_job(stream, leases.report(stream.state, request), uow))


def complete(request: workers.CompleteJob, uow: UnitOfWork) -> JobSnapshot:
    stream = _leased_job(request, uow)
    events = leases.complete(stream.state, request, uow.now)
    stream = move_job(stream, events, uow, stopped=request.confirmed_stopped, result=request.result or None)
    return job.snapshot(apply_gates(stream, uow))


def attach(request: workers.AttachArtifact, uow: UnitOfWork) -> ArtifactRef:
    stream = _leased_job(request, uow)
    move_job(stream, leases.attach(stream.state, request.lease_token, request.artifact), uow)
    return request.artifact


def find_input(request: workers.FindInput, uow: UnitOfWork) -> ArtifactRef:
    state = _leased_job(request, uow).state
    leases.check_lease(state, request.lease_token)
    for artifact in state.dispatch.input_artifacts:
        if artifact.sha256 == request.sha256:
            return artifact
    raise Refusal("not_found", "sha256: the job has no such input")


def release(request: workers.ReleaseWorkspace, uow: UnitOfWork) -> workers.ReleaseReply:
    for name in uow.engine.scheduler.queue.lock_owners(request.workspace):
        if not name.startswith(hold.KIND) or uow.get(name).state.job_id != request.job_id:
            continue
        if request.attempt is None or name == hold.stream_of(request.job_id, request.attempt):
            uow.record(name, workers.WorkspaceReleased())
    return workers.ReleaseReply(bool(uow.events), uow.position)


def check(request: CheckJob, uow: UnitOfWork) -> Record:
    if stream := uow.engine.open.get(job.stream_of(request.job_id)):
        if uow.engine.scheduler.has_expired(request.job_id, uow.clock):
            fenced = job.current_attempt(stream.state).fenced
            stream = move_job(stream, leases.expire_lease(stream.state, uow.now), uow, stopped=fenced)
        stream = apply_gates(stream, uow)
        if uow.routing.config.cancel_running:
            stream = move_job(stream, leases.cancel(stream.state, "emergency_stop"), uow)
        move_job(stream, leases.pass_time(stream.state, uow.now), uow)
    return Record()


def _leased_job(lease: workers.Lease, uow: UnitOfWork) -> Stream[Job]:
    stream = uow.find(job.stream_of(lease.job_id))
    if stream is None:
        raise Refusal("not_found", "jobId: no job has this id")
    if not isinstance(stream.state, Job):
        raise Refusal("lease_lost", "leaseToken: the job has no lease; stop its work")
    return stream


def _its_job(lease: workers.Lease) -> list[str]:
    return [job.stream_of(lease.job_id)]


HANDLERS: Handlers = {
    workers.Heartbeat: Handler(heartbeat),
    workers.ClaimJobs: Handler(claim),
    workers.StartJob: Handler(start, _its_job),
    workers.ReportProgress: Handler(progress, _its_job),
    workers.CompleteJob: Handler(complete, _its_job),
    workers.AttachArtifact: Handler(attach, _its_job),
    workers.FindInput: Handler(find_input, _its_job),
    workers.ReleaseWorkspace: Handler(release),
    CheckJob: Handler(check),
}
