"""Records a job's events together with their consequences for its run and workspace, in the same commit."""

from memind_domain import job, run
from memind_domain.evidence import streams as evidence
from memind_domain.handlers import plan_runs
from memind_domain.handlers.unit_of_work import UnitOfWork
from memind_domain.job import Job
from memind_domain.log.stream import Stream
from memind_domain.routing import gates
from memind_domain.run import Run
from memind_domain.scheduling import hold
from memind_schemas.jobs import AttemptEnded, JobEvent
from memind_schemas.plan.steps import StepResult
from memind_schemas.runs import RunFinalized
from memind_schemas.workers import WorkspaceHeld


def transition_job(
    before: Stream[Job],
    events: list[JobEvent],
    uow: UnitOfWork,
    *,
    agent_stopped: bool = True,
    result: StepResult | None = None,
) -> Stream[Job]:
    """Record a job's events, and update its run.

    If they end a running attempt and `agent_stopped` is false, the workspace is put on hold.
    """
    if not events:
        return before
    after = uow.record(job.stream_of(before.key), *events)
    if not agent_stopped and before.state.status == "running" and not after.state.is_leased:
        held = WorkspaceHeld(after.state.dispatch.workspace, after.key)
        uow.create(hold.stream_of(after.key, job.current_attempt(after.state).number), held)
    if after.state.dispatch.step:
        plan_runs.on_job_changed(after.state, result, uow)
    elif not after.state.is_open:
        assert isinstance(events[-1], AttemptEnded)
        finalize_run(after.state.run_id, run.end_with_job(after.state, events[-1]), uow)
    return after


def apply_gates(stream: Stream[Job], uow: UnitOfWork) -> Stream[Job]:
    """End a waiting job if a gate has closed since its run was admitted."""
    if not stream.state.is_open or stream.state.status == "running":
        return stream
    if stream.state.dispatch.step:
        plan_runs.apply_gates(stream.state.run_id, uow)
        return uow.get(job.stream_of(stream.key))
    gate_input = uow.get(run.stream_of(stream.state.run_id)).state.gate_input
    closed = gates.gate_names(list(gates.closed_by_config(uow.routing, gate_input)))
    return transition_job(stream, job.close_gates(stream.state, closed), uow)


def finalize_run(run_id: str, ending: RunFinalized, uow: UnitOfWork) -> Stream[Run]:
    """End a code run, and record its outcome as canary evidence."""
    stream = uow.record(run.stream_of(run_id), ending)
    concluded = run.conclude_handoff(stream.state, uow.now - stream.created_at, uow.routing.version)
    uow.create(evidence.handoff_stream(run_id), concluded)
    return stream
