"""Ends runs, and keeps them from going back to Native while their workspace is half applied."""

from memind_domain import run
from memind_domain.evidence import streams as evidence
from memind_domain.handlers.unit_of_work import UnitOfWork
from memind_domain.log.stream import Stream
from memind_domain.run import Run
from memind_schemas.runs import FallbackDeferred, RunFinalized


def end_run(run_id: str, ending: RunFinalized, uow: UnitOfWork) -> Stream[Run]:
    """End a run now or, if Native would take over in a workspace with a committed job, when that job ends."""
    name = run.stream_of(run_id)
    gating = uow.get(name).state.gating
    if ending.falls_back and gating and gating.workspace in uow.engine.scheduler.committed:
        return uow.record(name, FallbackDeferred(ending))
    return _finalize(run_id, ending, uow)


def end_deferred_runs(workspace: str, uow: UnitOfWork) -> None:
    """End the runs that waited for the workspace's committed job."""
    for run_id in uow.engine.deferred_runs.get(workspace, ()):
        ending = uow.get(run.stream_of(run_id)).state.deferred_ending
        assert ending
        _finalize(run_id, ending, uow)


def _finalize(run_id: str, ending: RunFinalized, uow: UnitOfWork) -> Stream[Run]:
    """End a run. A code run's outcome is also recorded as canary evidence."""
    stream = uow.record(run.stream_of(run_id), ending)
    if not stream.state.plan:
        duration = uow.now - stream.created_at
        concluded = run.conclude_handoff(stream.state, ending, duration, uow.routing.version)
        uow.create(evidence.handoff_stream(run_id), concluded)
    return stream
