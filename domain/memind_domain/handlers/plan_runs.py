"""Keeps a plan run's streams consistent: the run, its execution, and a job for each step.

A step that the execution dispatches is queued as a job, and a job that ends is reported to the execution, in
the same commit. The handlers in `runs` and `jobs` call these functions.
"""

from memind_domain import job, routing, run
from memind_domain.handlers.handler import Handler, Handlers
from memind_domain.handlers.run_transitions import end_run
from memind_domain.handlers.unit_of_work import UnitOfWork
from memind_domain.job import Job
from memind_domain.log.stream import Stream
from memind_domain.plan import decide as plan_rules
from memind_domain.plan import state as plans
from memind_domain.plan.catalogue import changed_tools
from memind_domain.plan.execution import agents
from memind_domain.plan.execution import decide as execution_rules
from memind_domain.plan.execution import state as executions
from memind_domain.plan.execution.effects import Effects
from memind_domain.plan.execution.program import Program
from memind_domain.plan.execution.progress import progress
from memind_domain.plan.execution.state import Execution
from memind_domain.routing import Selection, gates
from memind_domain.run import Run
from memind_domain.run.result import report_stream
from memind_domain.scheduling.holders import holder_of
from memind_schemas import runs
from memind_schemas.base import Record, Request
from memind_schemas.execution import PlanExecution
from memind_schemas.jobs import JobCancelled, StopCause
from memind_schemas.plan.events import PlanRunReleased
from memind_schemas.plan.execution import HaltCause
from memind_schemas.plan.issues import PlanRefusal
from memind_schemas.plan.progress import RunSteps
from memind_schemas.plan.requests import ResolveCall
from memind_schemas.plan.steps import StepResult
from memind_schemas.results import PrivateReport, ReportStored

_HALT_CAUSES: dict[str | None, HaltCause] = {
    "queue_timeout": "queue_timeout",
    "emergency_stop": "operator_stop",
}
"""A job that ends for one of these reasons halts its run, because an immediate retry would end the same way."""


class CheckPlanRun(Request):
    """Internal command: one of this run's deadlines may have passed."""

    run_id: str


def check(request: CheckPlanRun, uow: UnitOfWork) -> Record:
    if stream := uow.find_open(executions.stream_of(request.run_id)):
        _apply_effects(request.run_id, execution_rules.pass_time(stream.state, uow.now), uow)
        name = run.stream_of(request.run_id)
        if execution_of(request.run_id, uow).is_queued and uow.get(name).state.has_workspace:
            uow.record(name, runs.WorkspaceFreed())
    return Record()


def start(run_id: str, request: PlanExecution, uow: UnitOfWork) -> Stream[Run]:
    """Queue the plan's first steps if every gate is open. Otherwise decline the run."""
    name, plan_name = run.stream_of(run_id), plans.stream_of(request.plan_id)
    plan = plans.existing(uow.find(plan_name)).state
    reservation = plan_rules.reserve_run(plan, run_id, request, uow.catalogue, uow.now)
    plan_rules.check_approval_not_void(plan, uow.routing.approvals_void_until)
    assert plan.frozen is not None
    program = Program(plan.frozen.content)
    target = program.content.graph.target
    gate_input = gates.GateInput(
        runs.PLAN_RUN, gates.PLAN_EXECUTOR, target.tenant_id, request.user_id, target.workspace
    )
    executors = sorted(set(program.executors.values()))
    closed = uow.closed_gates(gate_input, executors, gates.closed_by_authorization(request.authorization))
    closed += _closed_to_agents(program, uow)
    selection, routing_stream = Selection(True, "plan_approved"), uow.find_permanent(routing.STREAM)
    uow.record(name, run.record_gating(gate_input, closed, selection, routing_stream, None, uow.traceparent))
    if closed:
        return end_run(run_id, runs.RunFinalized("declined", "gate_closed"), uow)

    uow.record(plan_name, *reservation)
    uow.create(run.admission_stream(run_id), runs.RunAdmitted())
    _apply_effects(run_id, execution_rules.start(run_id, request, program.content), uow)
    return uow.get(name)


def resume(run_id: str, uow: UnitOfWork) -> None:
    if blocker := _blocker(run_id, uow):
        cause, remedy = blocker
        raise PlanRefusal("gate_closed" if cause == "gate_closed" else "catalogue_changed", remedy)
    _apply_effects(run_id, execution_rules.resume(execution_of(run_id, uow)), uow)


def resolve(request: ResolveCall, uow: UnitOfWork) -> None:
    effects = execution_rules.resolve(execution_of(request.run_id, uow), request, uow.actor)
    _apply_effects(request.run_id, effects, uow)


def cancel(run_id: str, cause: StopCause, uow: UnitOfWork) -> None:
    """Ask the running steps to stop, and cancel the others."""
    _apply_effects(run_id, execution_rules.cancel(execution_of(run_id, uow)), uow)
    for stream in open_jobs(run_id, uow):
        if stream.state.status == "running":
            uow.record(job.stream_of(stream.key), *job.cancel(stream.state, cause))
    _cancel_unstarted_jobs(run_id, cause, uow)


def withdraw(stream: Stream[Run], uow: UnitOfWork) -> None:
    """Decline a run that has started no step, and free its plan to run again."""
    assert stream.state.plan is not None
    if ending := run.withdraw_plan_run(stream.state):
        end_run(stream.key, ending, uow)
        uow.record(plans.stream_of(stream.state.plan.plan_id), PlanRunReleased())
        cancel(stream.key, "cancel_requested", uow)


def on_job_changed(stream: Stream[Job], result: StepResult | None, uow: UnitOfWork) -> None:
    """Update a plan run after one of its jobs was leased, started or ended."""
    step_job = stream.state
    name = run.stream_of(step_job.run_id)
    if step_job.status == "leased" and not uow.get(name).state.has_workspace:
        uow.record(name, runs.WorkspaceTaken())
        _apply_effects(step_job.run_id, execution_rules.dequeue(execution_of(step_job.run_id, uow)), uow)
    elif step_job.status == "running" and not uow.get(name).state.began:
        uow.record(name, runs.RunBegan())
    elif not step_job.is_open:
        if step_job.reason in _HALT_CAUSES and not result:
            _halt(step_job.run_id, _HALT_CAUSES[step_job.reason], uow)
        elif step_job.dispatch.runs_agent:
            result = _agent_result(stream, uow)
        _report_ended_job(step_job, result, uow)


def _agent_result(stream: Stream[Job], uow: UnitOfWork) -> StepResult | None:
    """None if the job was cancelled because its run is stopping. It applied nothing, so a resume repeats it."""
    ended, execution = stream.state, execution_of(stream.state.run_id, uow)
    if ended.status == "cancelled" and (execution.cause or execution.cancel_requested):
        return None
    if ended.status != "succeeded":
        return agents.failure(ended)
    match uow.get(report_stream(stream.key, ended.report.attempt)).state if ended.report else None:
        case ReportStored(private=PrivateReport() as report):
            return agents.success(ended, report)
    return agents.success(ended, PrivateReport())


def apply_gates(run_id: str, uow: UnitOfWork) -> None:
    """Halt the run if a gate has closed, or one of its tools has changed, since it was admitted."""
    if blocker := _blocker(run_id, uow):
        _halt(run_id, blocker[0], uow)


def list_steps(stream: Stream[Run], after: int, uow: UnitOfWork) -> RunSteps:
    execution, holder = execution_of(stream.key, uow), None
    jobs = (each.state for each in open_jobs(stream.key, uow))
    unstarted = {each.dispatch.step.frame for each in jobs if each.dispatch.step and each.status != "running"}
    if unstarted and not stream.state.has_workspace:
        workspace = stream.state.gate_input.workspace
        owners = sorted(uow.engine.scheduler.queue.lock_owners(workspace))
        holder = holder_of(workspace, (uow.engine.open[name] for name in owners))
    return progress(execution, unstarted, holder, after, uow.position)


def execution_of(run_id: str, uow: UnitOfWork) -> Execution:
    return uow.get(executions.stream_of(run_id)).state


def _apply_effects(run_id: str, effects: Effects, uow: UnitOfWork) -> None:
    """Record the execution's events, queue the steps that it dispatched, and update the run's status."""
    if not effects.events:
        return
    execution = uow.record(executions.stream_of(run_id), *effects.events).state
    state = uow.get(run.stream_of(run_id)).state
    for step in effects.steps:
        assert state.gating and state.plan and execution.program
        executor = execution_rules.executor_of(execution, step)
        agent = execution.program.agents.get(step.node)
        job_id, queued = job.queue_step(
            run_id, step, executor, state.gating, state.plan.queue_timeout_ms, agent
        )
        uow.create(job.stream_of(job_id), queued)
    if events := run.follow_execution(state, execution.status, execution.cause):
        uow.record(run.stream_of(run_id), *events)
    if effects.steps:
        apply_gates(run_id, uow)


def _blocker(run_id: str, uow: UnitOfWork) -> tuple[HaltCause, str] | None:
    """Return why an admitted run may start no more steps, and how to fix that; or None if it may."""
    program = execution_of(run_id, uow).program
    assert program is not None
    state = uow.get(run.stream_of(run_id)).state
    if state.in_doubt:
        return "gate_closed", "the run is in doubt after a restore; see `memind-orchestrator doubts`"
    if closed := [*gates.closed_by_config(uow.routing, state.gate_input), *_closed_to_agents(program, uow)]:
        return "gate_closed", "; ".join(each.explanation for each in closed)
    if changed := changed_tools(program.content, uow.catalogue):
        return "authority_revoked", f"{changed[0]} changed in the catalogue; restore it, or clone the plan"
    return None


def _closed_to_agents(program: Program, uow: UnitOfWork) -> gates.ClosedGates:
    for executor in sorted({agent.executor for agent in program.agents.values()}):
        yield from gates.closed_by_executor(uow.routing, executor)


def _halt(run_id: str, cause: HaltCause, uow: UnitOfWork) -> None:
    """Let the running steps finish, and start no others."""
    _apply_effects(run_id, execution_rules.halt(execution_of(run_id, uow), cause), uow)
    _cancel_unstarted_jobs(run_id, cause, uow)


def _cancel_unstarted_jobs(run_id: str, reason: str, uow: UnitOfWork) -> None:
    unstarted = [stream for stream in open_jobs(run_id, uow) if stream.state.status != "running"]
    ended = [uow.record(job.stream_of(stream.key), JobCancelled(reason=reason)) for stream in unstarted]
    for stream in ended:
        _report_ended_job(stream.state, None, uow)


def _report_ended_job(ended: Job, result: StepResult | None, uow: UnitOfWork) -> None:
    step, execution = ended.dispatch.step, execution_of(ended.run_id, uow)
    assert step
    loss: execution_rules.StepLoss = "lost_after_start" if ended.ever_started else "lost_before_start"
    _apply_effects(
        ended.run_id, execution_rules.report(execution, step.frame, step.attempt, result or loss), uow
    )


def open_jobs(run_id: str, uow: UnitOfWork) -> list[Stream[Job]]:
    execution = execution_of(run_id, uow)
    ids = (job.step_id(run_id, frame, execution.frames[frame].attempt) for frame in sorted(execution.running))
    return [stream for job_id in ids if (stream := uow.get(job.stream_of(job_id))).state.is_open]


HANDLERS: Handlers = {CheckPlanRun: Handler(check)}
