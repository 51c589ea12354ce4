"""Cause and effect in one commit: a job's end is also its run's, and may leave its workspace held."""

from datetime import timedelta

from memind_domain import job, leases, run
from memind_domain.evidence import streams as evidence
from memind_domain.handlers import steps
from memind_domain.handlers.unit_of_work import UnitOfWork
from memind_domain.job import Job
from memind_domain.log.stream import Stream
from memind_domain.routing import gates
from memind_domain.run import Run
from memind_domain.scheduling import hold
from memind_schemas.jobs import AttemptEnded, JobEvent
from memind_schemas.plan.steps import StepResult
from memind_schemas.portal import HandoffConcluded
from memind_schemas.runs import RunFinalized
from memind_schemas.workers import WorkspaceHeld


def move_job(
    before: Stream[Job],
    events: list[JobEvent],
    uow: UnitOfWork,
    *,
    stopped: bool = True,
    result: StepResult | None = None,
) -> Stream[Job]:
    """`stopped` is false when these events end an attempt whose agent may still be at work."""
    if not events:
        return before
    after: Stream[Job] = uow.record(job.stream_of(before.key), *events)
    if not stopped and before.state.status == "running" and not after.state.is_leased:
        held = WorkspaceHeld(after.state.dispatch.workspace, after.key)
        uow.create(hold.stream_of(after.key, job.current_attempt(after.state).number), held)
    if after.state.dispatch.step:
        steps.follow(after, result, uow)
    elif not after.state.is_open:
        assert isinstance(events[-1], AttemptEnded)
        finalize(after.state.run_id, run.conclusion(after.state, events[-1]), uow)
    return after


def apply_gates(stream: Stream[Job], uow: UnitOfWork) -> Stream[Job]:
    """End a job that waits behind a gate that has closed since it was admitted."""
    if not stream.state.is_open or stream.state.status == "running":
        return stream
    if stream.state.dispatch.step:
        steps.apply_gates(stream.state.run_id, uow)
        return uow.get(job.stream_of(stream.key))
    task = uow.get(run.stream_of(stream.state.run_id)).state.gate_input
    closed = gates.gate_names(list(gates.closed_by_config(uow.routing, task)))
    return move_job(stream, leases.close_gates(stream.state, closed), uow)


def finalize(run_id: str, ending: RunFinalized, uow: UnitOfWork) -> Stream[Run]:
    """End an active run, and leave the evidence that outlives it."""
    stream: Stream[Run] = uow.record(run.stream_of(run_id), ending)
    ended = stream.state
    assert ending.status != "waiting" and ending.status != "halted"
    concluded = HandoffConcluded(
        routing_version=ended.gating.routing_version if ended.gating else uow.routing.version,
        task_type=ended.request.task_type if ended.request else "unknown",
        status=ending.status,
        reason=ending.reason,
        closed_gates=ended.decision.closed_gates if ended.decision else (),
        duration_ms=max(0, (uow.now - stream.created_at) // timedelta(milliseconds=1)),
    )
    uow.create(evidence.handoff_stream(run_id), concluded)
    return stream
