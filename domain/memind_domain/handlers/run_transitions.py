"""Ends runs, and keeps them from going back to Native while they are in doubt or their workspace is half applied."""

from msgspec.structs import replace

from memind_domain import job, run
from memind_domain.canary.outcomes import user_tag
from memind_domain.evidence import streams as evidence
from memind_domain.handlers.unit_of_work import UnitOfWork
from memind_domain.log.stream import Stream
from memind_domain.run import Run, doubt, handoff
from memind_schemas.portal import HandoffConcluded, HandoffOrigin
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
        concluded = replace(concluded, decision=handoff.counted_decision(stream.state, uow.routing.config))
        uow.create(evidence.handoff_stream(run_id), _with_origin(concluded, stream, uow))
    return stream


def _with_origin(concluded: HandoffConcluded, stream: Stream[Run], uow: UnitOfWork) -> HandoffConcluded:
    """Add the origin of a run that had a job, and whether its changes met a conflict."""
    if concluded.status == "declined" or stream.state.job_id is None:
        return concluded
    source = stream.state.gate_input
    tag = user_tag(uow.engine.user_tag_key, source.tenant_id, source.user_id)
    commit = (
        concluded.reason == "apply_incomplete" and uow.get(job.stream_of(stream.state.job_id)).state.commit
    )
    return replace(
        concluded,
        origin=HandoffOrigin(stream.first_position, source.workspace, tag),
        met_conflict=bool(commit and commit.conflict_count),
    )
