"""A plan run's steps as jobs: what is dispatched is queued, and what ends is reported, in the same commit."""

from memind_domain import job, leases, run
from memind_domain.handlers.unit_of_work import UnitOfWork
from memind_domain.job import Job
from memind_domain.log.stream import Stream
from memind_domain.plan.catalogue import changed_tools
from memind_domain.plan.execution import decide as execution_rules
from memind_domain.plan.execution.state import Execution, stream_of
from memind_domain.routing import gates
from memind_domain.run import Run
from memind_schemas import runs
from memind_schemas.codec import encode
from memind_schemas.jobs import Dispatch, JobCancelled, JobQueued, StepRef, StopCause
from memind_schemas.plan.execution import HaltCause
from memind_schemas.plan.steps import Step, StepResult

_ENVELOPE_BYTES = 4096
_GRACE_MS = 5000
"""A worker times a step itself. The job's own timeout is this much later, for a worker that does not."""
_HALTS: dict[str | None, HaltCause] = {"queue_timeout": "queue_timeout", "emergency_stop": "operator_stop"}
"""The ends of a job that trying again at once would only repeat."""
_REASONS = {"failed": "failed_by_operator", "cancelled": "cancel_requested"}


def execution_of(run_id: str, uow: UnitOfWork) -> Execution:
    execution: Execution = uow.get(stream_of(run_id)).state
    return execution


def advance(run_id: str, progress: execution_rules.Effects, uow: UnitOfWork) -> None:
    if not progress.events:
        return
    execution: Execution = uow.record(stream_of(run_id), *progress.events).state
    state: Run = uow.get(run.stream_of(run_id)).state
    for step in progress.steps:
        _queue(step, execution, state, uow)
    if events := _mirror(execution, state):
        uow.record(run.stream_of(run_id), *events)
    if progress.steps:
        apply_gates(run_id, uow)


def follow(stream: Stream[Job], result: StepResult | None, uow: UnitOfWork) -> None:
    """Tell a step's run what has just become of its job."""
    state, name = stream.state, run.stream_of(stream.state.run_id)
    if state.status == "leased" and not uow.get(name).state.has_workspace:
        uow.record(name, runs.WorkspaceTaken())
    elif state.status == "running" and not uow.get(name).state.began:
        uow.record(name, runs.RunBegan())
    elif not state.is_open:
        if state.reason in _HALTS and not result:
            _halt(state.run_id, _HALTS[state.reason], uow)
        _report(state, result, uow)


def barrier(run_id: str, uow: UnitOfWork) -> tuple[HaltCause, str] | None:
    """What now stands in the way of a run that was admitted, and how to clear it."""
    program = execution_of(run_id, uow).program
    assert program is not None
    if closed := list(gates.closed_by_config(uow.routing, uow.get(run.stream_of(run_id)).state.gate_input)):
        return "gate_closed", "; ".join(each.explanation for each in closed)
    if changed := changed_tools(program.content, uow.catalogue):
        return "authority_revoked", f"{changed[0]} changed in the catalogue; restore it, or clone the plan"
    return None


def apply_gates(run_id: str, uow: UnitOfWork) -> None:
    if found := barrier(run_id, uow):
        _halt(run_id, found[0], uow)


def cancel(run_id: str, cause: StopCause, uow: UnitOfWork) -> None:
    advance(run_id, execution_rules.cancel(execution_of(run_id, uow)), uow)
    for stream in _open_jobs(run_id, uow):
        if stream.state.status == "running":
            uow.record(job.stream_of(stream.key), *leases.cancel(stream.state, cause))
    _recall_unstarted(run_id, cause, uow)


def _halt(run_id: str, cause: HaltCause, uow: UnitOfWork) -> None:
    """Steps that are running may finish, and no other starts."""
    advance(run_id, execution_rules.halt(execution_of(run_id, uow), cause), uow)
    _recall_unstarted(run_id, cause, uow)


def _recall_unstarted(run_id: str, reason: str, uow: UnitOfWork) -> None:
    unstarted = [stream for stream in _open_jobs(run_id, uow) if stream.state.status != "running"]
    ended = [uow.record(job.stream_of(stream.key), JobCancelled(reason=reason)) for stream in unstarted]
    for stream in ended:
        _report(stream.state, None, uow)


def _report(ended: Job, result: StepResult | None, uow: UnitOfWork) -> None:
    step, execution = ended.dispatch.step, execution_of(ended.run_id, uow)
    assert step
    loss: execution_rules.StepLoss = "lost_after_start" if ended.ever_started else "lost_before_start"
    advance(ended.run_id, execution_rules.report(execution, step.frame, step.attempt, result or loss), uow)


def _open_jobs(run_id: str, uow: UnitOfWork) -> list[Stream[Job]]:
    execution = execution_of(run_id, uow)
    ids = (job.step_id(run_id, frame, execution.frames[frame].attempt) for frame in sorted(execution.running))
    return [stream for job_id in ids if (stream := uow.get(job.stream_of(job_id))).state.is_open]


def _queue(step: Step, execution: Execution, state: Run, uow: UnitOfWork) -> None:
    assert execution.program and state.gating and state.plan
    dispatch = Dispatch(
        executor=execution.program.executors[step.node],
        tenant_id=state.gating.tenant_id,
        workspace=state.gating.workspace,
        timeout_ms=step.timeout_ms + _GRACE_MS,
        queue_timeout_ms=state.plan.queue_timeout_ms,
        cancel_grace_ms=_GRACE_MS,
        max_attempts=1,  # whether a step may be repeated is for its plan to say
        step=StepRef(step.node, step.frame, step.attempt),
    )
    queued = JobQueued(execution.run_id, step.idempotency_key, dispatch, len(encode(step)) + _ENVELOPE_BYTES)
    uow.create(job.stream_of(job.step_id(execution.run_id, step.frame, step.attempt)), queued)


def _mirror(execution: Execution, state: Run) -> list[runs.RunEvent]:
    """The events that bring a run's status up to that of its execution."""
    if not state.is_open:
        return []
    match execution.status:
        case "waiting":
            return [runs.RunResumed()] if state.status == "halted" else []
        case "halted":
            assert execution.cause
            return [] if state.reason == execution.cause else [runs.RunHalted(execution.cause)]
        case status:
            return [runs.RunFinalized(status, _REASONS.get(status))]
