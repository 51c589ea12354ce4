"""Deciding the commands that start and steer a run."""

from typing import Any

from msgspec.structs import asdict

from memind_domain import job, leases, run, validation
from memind_domain.handlers import handoff, plan_runs, steps
from memind_domain.handlers.handler import Handler, Handlers, LongPoll
from memind_domain.handlers.job_transitions import finalize, move_job
from memind_domain.handlers.unit_of_work import UnitOfWork
from memind_domain.log.stream import Stream
from memind_domain.plan import state as plans
from memind_domain.plan.execution import decide as execution_rules
from memind_domain.plan.execution import state as execution
from memind_domain.run import Run
from memind_schemas import runs
from memind_schemas.erasure import Erased
from memind_schemas.errors import Refusal
from memind_schemas.plan.execution import ExecutionSnapshot
from memind_schemas.plan.issues import PlanRefusal
from memind_schemas.plan.requests import ResolveCall
from memind_schemas.runs import RunFinalized, RunSnapshot
from memind_schemas.validation import ObserveValidation


def start(request: runs.StartRun, uow: UnitOfWork) -> runs.StartedRun:
    name, validated = run.stream_of(request.run_id), run.validate(request)
    if stream := find_run(request.run_id, uow):
        run.check_repeat(stream.state, validated)
        return runs.StartedRun(**asdict(run.snapshot(stream)), created=False)

    uow.record(name, validated)
    if request.execution:
        stream = handoff.build_plan(request, request.execution, uow)
    elif request.plan:
        stream = plan_runs.start(request.run_id, request.plan, uow)
    else:
        job_id, blocked = job.preview_job(request.run_id)
        uow.create(job.stream_of(job_id), blocked)
        stream = uow.record(name, runs.PlanBuilt(run.OBSERVE_ONLY, job_id), RunFinalized("succeeded"))
    return runs.StartedRun(**asdict(run.snapshot(stream)), created=True)


def observe_validation(request: ObserveValidation, uow: UnitOfWork) -> RunSnapshot:
    events = run.observe(existing_run(request.run_id, uow).state, validation.judge(request))
    return run.snapshot(uow.record(run.stream_of(request.run_id), *events))


def resume(request: runs.ResumeRun, uow: UnitOfWork) -> RunSnapshot:
    if existing_run(request.run_id, uow).state.status == "halted":
        plan_runs.resume(request.run_id, uow)
    return run.snapshot(existing_run(request.run_id, uow))


def resolve(request: ResolveCall, uow: UnitOfWork) -> ExecutionSnapshot:
    run_id = request.run_id
    if not existing_run(run_id, uow).state.has_steps:
        raise PlanRefusal("run_not_found", "runId: this run has no steps of a plan")
    steps.advance(run_id, execution_rules.resolve(steps.execution_of(run_id, uow), request, uow.actor), uow)
    return execution.snapshot(steps.execution_of(run_id, uow), uow.position)


def cancel(request: runs.CancelRun, uow: UnitOfWork) -> RunSnapshot:
    state = existing_run(request.run_id, uow).state
    if state.is_open and state.plan:
        steps.cancel(request.run_id, "cancel_requested", uow)
    elif state.is_open and state.job_id:
        its_job = uow.get(job.stream_of(state.job_id))
        move_job(its_job, leases.cancel(its_job.state, "cancel_requested"), uow)
    return run.snapshot(existing_run(request.run_id, uow))


def withdraw(request: runs.WithdrawRun, uow: UnitOfWork) -> RunSnapshot:
    stream = find_run(request.run_id, uow)
    if stream is None:
        uow.record(run.stream_of(request.run_id), runs.RunWithdrawn())
        finalize(request.run_id, RunFinalized("declined", "withdrawn"), uow)
    elif stream.state.plan:
        plan_runs.withdraw(stream, uow)
    elif stream.state.gating and stream.state.job_id:
        its_job = uow.get(job.stream_of(stream.state.job_id))
        move_job(its_job, leases.withdraw(its_job.state), uow)
    return run.snapshot(existing_run(request.run_id, uow))


def wait(request: runs.WaitForRun, uow: UnitOfWork) -> RunSnapshot | LongPoll:
    snapshot = run.snapshot(existing_run(request.run_id, uow))
    if snapshot.status == "waiting":
        return LongPoll(snapshot, run.stream_of(request.run_id), request.wait_ms)
    return snapshot


def find_run(run_id: str, uow: UnitOfWork) -> Stream[Run] | None:
    stream = uow.find(run.stream_of(run_id))
    if stream and isinstance(stream.state, Erased):
        raise Refusal("run_deleted", "runId: this run was deleted, and its id cannot be used again")
    return stream


def existing_run(run_id: str, uow: UnitOfWork) -> Stream[Run]:
    if stream := find_run(run_id, uow):
        return stream
    raise Refusal("not_found", "runId: no run has this id")


def _its_run(request: Any) -> list[str]:
    return [run.stream_of(request.run_id)]


def _its_run_and_plan(request: runs.StartRun) -> list[str]:
    name = run.stream_of(request.run_id)
    return (
        [name, plans.stream_of(request.plan.plan_id), execution.stream_of(request.run_id)]
        if request.plan
        else [name]
    )


HANDLERS: Handlers = {
    runs.StartRun: Handler(start, _its_run_and_plan),
    ObserveValidation: Handler(observe_validation, _its_run),
    runs.ResumeRun: Handler(resume, _its_run),
    ResolveCall: Handler(resolve, _its_run),
    runs.CancelRun: Handler(cancel, _its_run),
    runs.WithdrawRun: Handler(withdraw, _its_run),
    runs.WaitForRun: Handler(wait, _its_run),
}
