"""Handlers for the commands that start, control and wait for a run."""

from functools import partial
from typing import Any

from msgspec.structs import asdict

from memind_domain import job, routing, run
from memind_domain.canary.streams import VALIDATION_KIND
from memind_domain.handlers import plan_runs, restore
from memind_domain.handlers.handler import DeferredReply, Handler, Handlers, LongPoll
from memind_domain.handlers.job_transitions import transition_job
from memind_domain.handlers.run_transitions import end_run
from memind_domain.handlers.unit_of_work import UnitOfWork
from memind_domain.job import Job
from memind_domain.log.stream import Stream, has_state
from memind_domain.plan import state as plans
from memind_domain.plan.execution import state as execution
from memind_domain.routing import gates
from memind_domain.run import Run, doubt, handoff, result
from memind_schemas import runs
from memind_schemas.canary import ValidationFailed
from memind_schemas.errors import Failure, Refusal
from memind_schemas.execution import Execution
from memind_schemas.plan.execution import ExecutionSnapshot
from memind_schemas.plan.issues import PlanRefusal
from memind_schemas.plan.progress import RunSteps
from memind_schemas.plan.requests import ListRunSteps, ResolveCall
from memind_schemas.runs import RunFinalized, RunSnapshot
from memind_schemas.validation import ObserveValidation


def start(request: runs.StartRun, uow: UnitOfWork) -> runs.StartedRun | Failure:
    validated = run.validate(request)
    if stream := _find_run(request.run_id, uow):
        run.check_repeat(stream.state, validated)
        if stream.state.in_doubt:
            raise doubt.refusal()
        return runs.StartedRun(**asdict(run.snapshot(stream)), created=False)
    if request.policy.side_effects_allowed and uow.routing.is_restoring:
        # It may repeat a request whose run is lost. Declining it would send a task that has run to Native.
        return restore.doubt_unknown_run(request.run_id, uow)

    uow.record(run.stream_of(request.run_id), validated)
    if request.execution:
        stream = _start_code_run(request, request.execution, uow)
    elif request.plan:
        stream = plan_runs.start(request.run_id, request.plan, uow)
    else:
        stream = _start_observe_only_run(request.run_id, uow)
    return runs.StartedRun(**asdict(run.snapshot(stream)), created=True)


def _start_observe_only_run(run_id: str, uow: UnitOfWork) -> Stream[Run]:
    job_id, blocked = job.preview_job(run_id)
    uow.create(job.KIND.stream_of(job_id), blocked)
    return uow.record(
        run.stream_of(run_id), runs.PlanBuilt(run.OBSERVE_ONLY, job_id), RunFinalized("succeeded")
    )


def _start_code_run(request: runs.StartRun, terms: Execution, uow: UnitOfWork) -> Stream[Run]:
    """Queue the run's job if every gate is open. Otherwise decline the run."""
    _check_inputs(terms, uow)
    name, subject = run.stream_of(request.run_id), terms.subject
    gate_input = gates.GateInput(
        request.workflow.name, terms.executor, subject.tenant_id, subject.user_id, terms.workspace
    )
    closed = uow.closed_gates(gate_input, [terms.executor], gates.closed_by_request(terms))
    routing_stream = uow.find_permanent(routing.STREAM)
    selection = routing.select(
        routing.state_of(routing_stream).config, request.workflow.name, subject.user_id
    )
    if closed:
        uow.record(
            name, run.record_gating(gate_input, closed, selection, routing_stream, None, uow.traceparent)
        )
        return end_run(request.run_id, RunFinalized("declined", "gate_closed"), uow)

    job_id, queued = job.queue(request, terms)
    uow.create(run.admission_stream(request.run_id), runs.RunAdmitted(runs.Instruction(request.instruction)))
    uow.create(job.stream_of(job_id), queued)
    return uow.record(
        name, run.record_gating(gate_input, closed, selection, routing_stream, job_id, uow.traceparent)
    )


def _check_inputs(terms: Execution, uow: UnitOfWork) -> None:
    names = [job.KIND.stream_of(artifact.job_id) for artifact in terms.input_artifacts]
    uow.require(*names)
    for index, source in enumerate(map(uow.find, names)):
        job.check_input(terms, index, source.state if has_state(source, Job) else None)


def observe_validation(request: ObserveValidation, uow: UnitOfWork) -> runs.ValidatedRun:
    if request.start_if_missing and _find_run(request.run_id, uow) is None:
        start(runs.StartRun.observing(request.run_id, **asdict(request.start_if_missing)), uow)
    before = _existing_run(request.run_id, uow).state
    stream = uow.record(run.stream_of(request.run_id), *run.observe_validation(before, request))
    is_first_failure = stream.state.has_failed_validation and not before.has_failed_validation
    if is_first_failure and not (before.is_open or before.plan):  # an open run records it when it ends
        uow.create(VALIDATION_KIND.stream_of(request.run_id), ValidationFailed())
    return runs.ValidatedRun(**asdict(run.snapshot(stream)), verdict=run.verdict(request.checks))


def resume(request: runs.ResumeRun, uow: UnitOfWork) -> RunSnapshot:
    if _existing_run(request.run_id, uow).state.status == "halted":
        plan_runs.resume(request.run_id, uow)
    return run.snapshot(_existing_run(request.run_id, uow))


def resolve(request: ResolveCall, uow: UnitOfWork) -> ExecutionSnapshot:
    _plan_run(request.run_id, uow)
    plan_runs.resolve(request, uow)
    return execution.snapshot(plan_runs.execution_of(request.run_id, uow), uow.position)


def list_steps(request: ListRunSteps, uow: UnitOfWork) -> RunSteps:
    return plan_runs.list_steps(_plan_run(request.run_id, uow), request.after, uow)


def cancel(request: runs.CancelRun, uow: UnitOfWork) -> RunSnapshot:
    state = _existing_run(request.run_id, uow).state
    if state.deferred_ending:
        end_run(request.run_id, run.cancel_deferred(state.deferred_ending), uow)
    elif state.is_open and state.request is None:
        end_run(request.run_id, RunFinalized("cancelled", "cancel_requested"), uow)
    elif state.is_open and state.plan:
        plan_runs.cancel(request.run_id, "cancel_requested", uow)
    elif state.is_open and state.job_id:
        job_stream = uow.get(job.stream_of(state.job_id))
        transition_job(job_stream, job.cancel(job_stream.state, "cancel_requested"), uow)
    return run.snapshot(_existing_run(request.run_id, uow))


def withdraw(request: runs.WithdrawRun, uow: UnitOfWork) -> RunSnapshot | Failure:
    """Give a run's task back to Native. An unknown run is recorded as withdrawn, in case its start is late."""
    stream = _find_run(request.run_id, uow)
    if stream is None and uow.routing.is_restoring:
        return restore.doubt_unknown_run(request.run_id, uow)
    if stream and stream.state.in_doubt:
        raise doubt.refusal()
    if stream is None:
        uow.record(run.stream_of(request.run_id), runs.RunWithdrawn())
        end_run(request.run_id, RunFinalized("declined", "withdrawn"), uow)
    elif stream.state.plan:
        plan_runs.withdraw(stream, uow)
    elif stream.state.gating and stream.state.job_id:
        job_stream = uow.get(job.stream_of(stream.state.job_id))
        transition_job(job_stream, job.withdraw(job_stream.state), uow)
    stream = _existing_run(request.run_id, uow)
    if stream.state.deferred_ending:
        # A caller may run Native after any successful reply. Returned, not raised, so the withdrawal is kept.
        message = "runId: another job is being applied to this workspace; wait for the run to end"
        return Refusal("already_started", message).failure
    return handoff.as_withdrawn(run.snapshot(stream))


def settle(request: runs.SettleRun, uow: UnitOfWork) -> runs.Settlement | Failure | LongPoll:
    """Withdraw the run if that is asked for and possible. Then wait for it to end."""
    if request.withdraw and not _has_started(request.run_id, uow):
        withdrawn = withdraw(runs.WithdrawRun(request.run_id), uow)
        if isinstance(withdrawn, Failure) and withdrawn.error.code != "already_started":
            return withdrawn
    stream = _existing_run(request.run_id, uow)
    if stream.state.in_doubt:
        raise doubt.refusal()
    reply = handoff.settlement(stream.state, run.snapshot(stream))
    return reply if reply.decision else LongPoll(reply, run.stream_of(request.run_id), request.wait_ms)


def _has_started(run_id: str, uow: UnitOfWork) -> bool:
    if (stream := _find_run(run_id, uow)) is None:
        return False
    if stream.state.gating and stream.state.job_id:
        return uow.get(job.stream_of(stream.state.job_id)).state.ever_started
    return stream.state.began


def wait(request: runs.WaitForRun, uow: UnitOfWork) -> RunSnapshot | LongPoll:
    snapshot = run.snapshot(_existing_run(request.run_id, uow))
    if snapshot.status == "waiting":
        return LongPoll(snapshot, run.stream_of(request.run_id), request.wait_ms)
    return snapshot


def get_result(request: runs.GetResult, uow: UnitOfWork) -> runs.RunResult | DeferredReply:
    stream = _existing_run(request.run_id, uow)
    if not (stream.state.gating and stream.state.job_id):
        return result.public_result(stream, None, uow.position)
    job_stream = uow.get(job.stream_of(stream.state.job_id))
    public, names = (
        result.public_result(stream, job_stream.state, uow.position),
        result.shown_streams(job_stream),
    )
    return DeferredReply(names, partial(result.with_private_parts, public, names))


def _find_run(run_id: str, uow: UnitOfWork) -> Stream[Run] | None:
    stream = uow.find(run.stream_of(run_id))
    if stream is None or has_state(stream, Run):
        return stream
    raise Refusal("run_deleted", "runId: this run was deleted, and its id cannot be used again")


def _existing_run(run_id: str, uow: UnitOfWork) -> Stream[Run]:
    if stream := _find_run(run_id, uow):
        return stream
    raise Refusal("not_found", "runId: no run has this id")


def _plan_run(run_id: str, uow: UnitOfWork) -> Stream[Run]:
    if not (stream := _existing_run(run_id, uow)).state.has_steps:
        raise PlanRefusal("run_not_found", "runId: this run has no steps of a plan")
    return stream


def _run_stream(request: Any) -> list[str]:
    return [run.stream_of(request.run_id)]


def _run_and_job_streams(request: runs.GetResult) -> list[str]:
    job_id, _ = job.id_and_key(request.run_id, job.EXECUTOR_SUFFIX)
    return [run.stream_of(request.run_id), job.stream_of(job_id)]


def _streams_to_start(request: runs.StartRun) -> list[str]:
    name = run.stream_of(request.run_id)
    if request.plan:
        return [name, plans.stream_of(request.plan.plan_id), execution.stream_of(request.run_id)]
    return [name]


HANDLERS: Handlers = {
    runs.StartRun: Handler(start, _streams_to_start),
    ObserveValidation: Handler(observe_validation, _run_stream),
    runs.ResumeRun: Handler(resume, _run_stream),
    ResolveCall: Handler(resolve, _run_stream),
    ListRunSteps: Handler(list_steps, _run_stream),
    runs.CancelRun: Handler(cancel, _run_stream),
    runs.WithdrawRun: Handler(withdraw, _run_stream),
    runs.SettleRun: Handler(settle, _run_stream),
    runs.WaitForRun: Handler(wait, _run_stream),
    runs.GetResult: Handler(get_result, _run_and_job_streams),
}
