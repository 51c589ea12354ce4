"""Records a job's events together with their consequences for its run and workspace, in the same commit."""

from memind_domain import job, run
from memind_domain.handlers import plan_runs
from memind_domain.handlers.run_transitions import end_deferred_runs, end_run
from memind_domain.handlers.unit_of_work import UnitOfWork
from memind_domain.job import Job
from memind_domain.log.stream import Stream
from memind_domain.routing import gates
from memind_domain.scheduling import hold
from memind_schemas.jobs import AttemptEnded, JobEvent
from memind_schemas.plan.steps import StepResult


def transition_job(
    before: Stream[Job], events: list[JobEvent], uow: UnitOfWork, *, result: StepResult | None = None
) -> Stream[Job]:
    """Record a job's events, hold its workspace if they call for it, and update its run."""
    if not events:
        return before
    after, last = uow.record(job.stream_of(before.key), *events), events[-1]
    if isinstance(last, AttemptEnded) and job.needs_hold(before.state, last):
        name = hold.stream_of(after.key, job.current_attempt(after.state).number)
        uow.create(name, hold.place(after.key, after.state))
    if after.state.dispatch.step:
        plan_runs.on_job_changed(after, result, uow)
    elif not after.state.is_open:
        assert isinstance(last, AttemptEnded)
        if uow.get(run.stream_of(after.state.run_id)).state.is_active:  # unless an operator has ended it
            end_run(after.state.run_id, run.end_with_job(after.state, last), uow)
    if after.state.commit and not after.state.is_open:
        end_deferred_runs(after.state.dispatch.workspace, uow)
    return after


def apply_gates(stream: Stream[Job], uow: UnitOfWork) -> Stream[Job]:
    """End a waiting job if a gate has closed since its run was admitted."""
    if not stream.state.is_open or stream.state.status == "running":
        return stream
    if stream.state.dispatch.step:
        plan_runs.apply_gates(stream.state.run_id, uow)
        return uow.get(job.stream_of(stream.key))
    gate_input = uow.get(run.stream_of(stream.state.run_id)).state.gate_input
    closed = gates.gate_names(
        [*gates.closed_by_config(uow.routing, gate_input), *gates.closed_by_guard(uow.guards, gate_input)]
    )
    return transition_job(stream, job.close_gates(stream.state, closed), uow)
