"""Deciding what workers report, and what time does to their jobs."""

from datetime import timedelta

from memind_domain import hold, job, leases
from memind_domain.deciders.claims import claim
from memind_domain.deciders.decider import Decider, Deciders
from memind_domain.deciders.endings import apply_gates, move_job
from memind_domain.job import Job
from memind_domain.stream import Stream
from memind_domain.turn import Turn
from memind_schemas import workers
from memind_schemas.base import Record, Request
from memind_schemas.errors import Failure, Refusal
from memind_schemas.execution import ArtifactRef
from memind_schemas.jobs import JobSnapshot


class CheckJob(Request):
    """The engine's timer: something may have fallen due for this job."""

    job_id: str


def heartbeat(request: workers.Heartbeat, turn: Turn) -> workers.HeartbeatReply:
    renewed, cancel, lost = [], [], []
    for lease in request.leases:
        stream = turn.world.open.get(job.stream_of(lease.job_id))
        if stream and leases.is_renewable(stream.state, lease.lease_token, turn.now):
            renewed.append(lease.job_id)
        else:
            lost.append(lease.job_id)
        if stream and leases.was_granted(stream.state, lease.lease_token) and stream.state.attempt.stop_cause:
            cancel.append(lease.job_id)
    timeout_ms = turn.routing.gates.worker_timeout_ms
    healthy_until = turn.now + timedelta(milliseconds=timeout_ms)
    turn.heartbeat = workers.Worker(
        request.worker_id, request.executors, request.workspaces, tuple(renewed), turn.now, healthy_until
    )
    return workers.HeartbeatReply(cancel, lost, timeout_ms // 6, turn.position)


def start(request: workers.StartJob, turn: Turn) -> JobSnapshot | Failure:
    stream = _leased_job(request, turn)
    events = leases.start(stream.state, request)
    stream = apply_gates(stream, turn)
    if not stream.state.is_open:
        return leases.lease_lost(stream.state).failure
    return job.snapshot(move_job(stream, events, turn))


def progress(request: workers.ReportProgress, turn: Turn) -> JobSnapshot:
    stream = _leased_job(request, turn)
    return job.snapshot(move_job(stream, leases.report(stream.state, request), turn))


def complete(request: workers.CompleteJob, turn: Turn) -> JobSnapshot:
    stream = _leased_job(request, turn)
    events = leases.complete(stream.state, request, turn.now)
    stream = move_job(stream, events, turn, stopped=request.confirmed_stopped, result=request.result or None)
    return job.snapshot(apply_gates(stream, turn))


def attach(request: workers.AttachArtifact, turn: Turn) -> ArtifactRef:
    stream = _leased_job(request, turn)
    move_job(stream, leases.attach(stream.state, request.lease_token, request.artifact), turn)
    return request.artifact


def find_input(request: workers.FindInput, turn: Turn) -> ArtifactRef:
    state = _leased_job(request, turn).state
    leases.check_lease(state, request.lease_token)
    for artifact in state.dispatch.input_artifacts:
        if artifact.sha256 == request.sha256:
            return artifact
    raise Refusal("not_found", "sha256: the job has no such input")


def release(request: workers.ReleaseWorkspace, turn: Turn) -> workers.Released:
    for name in turn.world.board.queue.holders(request.workspace):
        if not name.startswith(hold.KIND) or turn.get(name).state.job_id != request.job_id:
            continue
        if request.attempt is None or name == hold.stream_of(request.job_id, request.attempt):
            turn.record(name, workers.WorkspaceReleased())
    return workers.Released(bool(turn.events), turn.position)


def check(request: CheckJob, turn: Turn) -> Record:
    if stream := turn.world.open.get(job.stream_of(request.job_id)):
        if turn.world.board.has_expired(request.job_id, turn.clock):
            fenced = job.current(stream.state).fenced
            stream = move_job(stream, leases.expire_lease(stream.state, turn.now), turn, stopped=fenced)
        stream = apply_gates(stream, turn)
        if turn.routing.config.cancel_running:
            stream = move_job(stream, leases.cancel(stream.state, "emergency_stop"), turn)
        move_job(stream, leases.pass_time(stream.state, turn.now), turn)
    return Record()


def _leased_job(lease: workers.Lease, turn: Turn) -> Stream[Job]:
    stream = turn.find(job.stream_of(lease.job_id))
    if stream is None:
        raise Refusal("not_found", "jobId: no job has this id")
    if not isinstance(stream.state, Job):
        raise Refusal("lease_lost", "leaseToken: the job has no lease; stop its work")
    return stream


def _its_job(lease: workers.Lease) -> list[str]:
    return [job.stream_of(lease.job_id)]


DECIDERS: Deciders = {
    workers.Heartbeat: Decider(heartbeat),
    workers.ClaimJobs: Decider(claim),
    workers.StartJob: Decider(start, _its_job),
    workers.ReportProgress: Decider(progress, _its_job),
    workers.CompleteJob: Decider(complete, _its_job),
    workers.AttachArtifact: Decider(attach, _its_job),
    workers.FindInput: Decider(find_input, _its_job),
    workers.ReleaseWorkspace: Decider(release),
    CheckJob: Decider(check),
}
