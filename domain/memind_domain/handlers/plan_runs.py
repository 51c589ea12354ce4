"""Deciding the commands that start and steer a plan's run."""

from memind_domain import run
from memind_domain.handlers import handoff, steps
from memind_domain.handlers.unit_of_work import UnitOfWork
from memind_domain.log.stream import Stream
from memind_domain.plan import decide as plan_rules
from memind_domain.plan import state as plans
from memind_domain.plan.execution import decide as execution_rules
from memind_domain.plan.execution.program import Program
from memind_domain.routing import gates
from memind_domain.routing.state import Selection
from memind_domain.run import Run
from memind_schemas import runs
from memind_schemas.errors import Refusal
from memind_schemas.execution import PlanExecution
from memind_schemas.plan.events import PlanRunReleased
from memind_schemas.plan.issues import PlanRefusal


def start(run_id: str, request: PlanExecution, uow: UnitOfWork) -> Stream[Run]:
    name, plan_name = run.stream_of(run_id), plans.stream_of(request.plan_id)
    plan = plans.existing(uow.find(plan_name)).state
    claim = plan_rules.reserve_run(plan, run_id, request, uow.catalogue)
    assert plan.frozen is not None
    program = Program(plan.frozen.content)
    target = program.content.graph.target
    task = gates.GateInput(
        runs.PLAN_RUN, gates.PLAN_EXECUTOR, target.tenant_id, request.user_id, target.workspace
    )
    executors = sorted(set(program.executors.values()))
    closed = handoff.closed_gates(task, executors, gates.closed_by_authorization(request.authorization), uow)
    uow.record(name, handoff.verdict(task, closed, Selection(True, "plan_approved"), None, uow))
    if closed:
        return uow.record(name, runs.RunFinalized("declined", "gate_closed"))

    uow.record(plan_name, *claim)
    uow.create(run.admission_stream(run_id), runs.RunAdmitted())
    steps.advance(run_id, execution_rules.start(run_id, request, program.content), uow)
    return uow.get(name)


def resume(run_id: str, uow: UnitOfWork) -> None:
    if found := steps.barrier(run_id, uow):
        cause, remedy = found
        raise PlanRefusal("gate_closed" if cause == "gate_closed" else "catalogue_changed", remedy)
    steps.advance(run_id, execution_rules.resume(steps.execution_of(run_id, uow)), uow)


def withdraw(stream: Stream[Run], uow: UnitOfWork) -> None:
    state = stream.state
    assert state.plan is not None
    if state.began:
        raise Refusal("already_started", "runId: a step of the plan has started; cancel the run instead")
    if state.is_open:
        uow.record(run.stream_of(stream.key), runs.RunFinalized("declined", "withdrawn"))
        uow.record(plans.stream_of(state.plan.plan_id), PlanRunReleased())
        steps.cancel(stream.key, "cancel_requested", uow)
