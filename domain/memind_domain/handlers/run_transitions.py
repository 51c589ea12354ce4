"""Ends runs, and keeps them from going back to Native while they are in doubt or their workspace is half applied."""

from memind_domain import run
from memind_domain.evidence import streams as evidence
from memind_domain.handlers.unit_of_work import UnitOfWork
from memind_domain.log.stream import Stream
from memind_domain.run import Run, doubt
from memind_schemas.runs import FallbackDeferred, RunFinalized


def end_run(run_id: str, ending: RunFinalized, uow: UnitOfWork) -> Stream[Run]:
    """End a run now, unless Native would take over too early: then the ending waits."""
    name = run.stream_of(run_id)
    state = uow.get(name).state
    is_being_applied = state.gating and state.gating.workspace in uow.engine.scheduler.committed
    if ending.falls_back and (is_being_applied or state.in_doubt):
        return uow.record(name, FallbackDeferred(ending))
    return _finalize(run_id, ending, uow)


def end_deferred_runs(workspace: str, uow: UnitOfWork) -> None:
    """End the runs that waited for the workspace's committed job."""
    for run_id in uow.engine.deferred_runs.get(workspace, ()):
        state = uow.get(run.stream_of(run_id)).state
        if state.deferred_ending and not state.in_doubt:
            _finalize(run_id, state.deferred_ending, uow)


def _finalize(run_id: str, ending: RunFinalized, uow: UnitOfWork) -> Stream[Run]:
    """End a run. A code run's outcome is also canary evidence, unless an operator chose it after a restore."""
    stream = uow.record(run.stream_of(run_id), ending)
    if not stream.state.plan and ending.reason != doubt.RESTORED:
        duration = uow.now - stream.created_at
        concluded = run.conclude_handoff(stream.state, ending, duration, uow.routing.version)
        uow.create(evidence.handoff_stream(run_id), concluded)
    return stream
