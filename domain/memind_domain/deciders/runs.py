"""Deciding the commands that start and steer a run."""

from typing import Any

from msgspec.structs import asdict

from memind_domain import job, leases, run, validation
from memind_domain.deciders import handoff, plan_runs, steps
from memind_domain.deciders.decider import Decider, Deciders, Unless
from memind_domain.deciders.endings import finalize, move_job
from memind_domain.plan import state as plans
from memind_domain.plan.execution import decider
from memind_domain.plan.execution import state as execution
from memind_domain.run import Run
from memind_domain.stream import Stream
from memind_domain.turn import Turn
from memind_schemas import runs
from memind_schemas.erasure import Erased
from memind_schemas.errors import Refusal
from memind_schemas.plan.execution import ExecutionSnapshot
from memind_schemas.plan.issues import PlanRefusal
from memind_schemas.plan.requests import ResolveCall
from memind_schemas.runs import RunFinalized, RunSnapshot
from memind_schemas.validation import ObserveValidation


def start(request: runs.StartRun, turn: Turn) -> runs.StartedRun:
    name, validated = run.stream_of(request.run_id), run.validate(request)
    if stream := find_run(request.run_id, turn):
        run.check_repeat(stream.state, validated)
        return runs.StartedRun(**asdict(run.snapshot(stream)), created=False)

    turn.record(name, validated)
    if request.execution:
        stream = handoff.build_plan(request, request.execution, turn)
    elif request.plan:
        stream = plan_runs.start(request.run_id, request.plan, turn)
    else:
        job_id, blocked = job.preview(request.run_id)
        turn.begin(job.stream_of(job_id), blocked)
        stream = turn.record(name, runs.PlanBuilt(run.OBSERVE_ONLY, job_id), RunFinalized("succeeded"))
    return runs.StartedRun(**asdict(run.snapshot(stream)), created=True)


def observe_validation(request: ObserveValidation, turn: Turn) -> RunSnapshot:
    events = run.observe(existing_run(request.run_id, turn).state, validation.judge(request))
    return run.snapshot(turn.record(run.stream_of(request.run_id), *events))


def resume(request: runs.ResumeRun, turn: Turn) -> RunSnapshot:
    if existing_run(request.run_id, turn).state.status == "halted":
        plan_runs.resume(request.run_id, turn)
    return run.snapshot(existing_run(request.run_id, turn))


def resolve(request: ResolveCall, turn: Turn) -> ExecutionSnapshot:
    run_id = request.run_id
    if not existing_run(run_id, turn).state.has_steps:
        raise PlanRefusal("run_not_found", "runId: this run has no steps of a plan")
    steps.advance(run_id, decider.resolve(steps.execution_of(run_id, turn), request, turn.actor), turn)
    return execution.snapshot(steps.execution_of(run_id, turn), turn.position)


def cancel(request: runs.CancelRun, turn: Turn) -> RunSnapshot:
    state = existing_run(request.run_id, turn).state
    if state.is_open and state.plan:
        steps.cancel(request.run_id, "cancel_requested", turn)
    elif state.is_open and state.job_id:
        its_job = turn.get(job.stream_of(state.job_id))
        move_job(its_job, leases.cancel(its_job.state, "cancel_requested"), turn)
    return run.snapshot(existing_run(request.run_id, turn))


def withdraw(request: runs.WithdrawRun, turn: Turn) -> RunSnapshot:
    stream = find_run(request.run_id, turn)
    if stream is None:
        turn.record(run.stream_of(request.run_id), runs.RunWithdrawn())
        finalize(request.run_id, RunFinalized("declined", "withdrawn"), turn)
    elif stream.state.plan:
        plan_runs.withdraw(stream, turn)
    elif stream.state.gating and stream.state.job_id:
        its_job = turn.get(job.stream_of(stream.state.job_id))
        move_job(its_job, leases.withdraw(its_job.state), turn)
    return run.snapshot(existing_run(request.run_id, turn))


def wait(request: runs.WaitForRun, turn: Turn) -> RunSnapshot | Unless:
    snapshot = run.snapshot(existing_run(request.run_id, turn))
    if snapshot.status == "waiting":
        return Unless(snapshot, run.stream_of(request.run_id), request.wait_ms)
    return snapshot


def find_run(run_id: str, turn: Turn) -> Stream[Run] | None:
    stream = turn.find(run.stream_of(run_id))
    if stream and isinstance(stream.state, Erased):
        raise Refusal("run_deleted", "runId: this run was deleted, and its id cannot be used again")
    return stream


def existing_run(run_id: str, turn: Turn) -> Stream[Run]:
    if stream := find_run(run_id, turn):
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


DECIDERS: Deciders = {
    runs.StartRun: Decider(start, _its_run_and_plan),
    ObserveValidation: Decider(observe_validation, _its_run),
    runs.ResumeRun: Decider(resume, _its_run),
    ResolveCall: Decider(resolve, _its_run),
    runs.CancelRun: Decider(cancel, _its_run),
    runs.WithdrawRun: Decider(withdraw, _its_run),
    runs.WaitForRun: Decider(wait, _its_run),
}
