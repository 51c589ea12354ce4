"""Deciding the commands that start and steer a plan's run."""

from memind_domain import gates, run
from memind_domain.deciders import handoff, steps
from memind_domain.plan import lifecycle
from memind_domain.plan import state as plans
from memind_domain.plan.execution import decider
from memind_domain.plan.execution.program import Program
from memind_domain.routing import Selection
from memind_domain.run import Run
from memind_domain.stream import Stream
from memind_domain.turn import Turn
from memind_schemas import runs
from memind_schemas.errors import Refusal
from memind_schemas.execution import PlanExecution
from memind_schemas.plan.events import PlanRunReleased
from memind_schemas.plan.issues import PlanRefusal


def start(run_id: str, request: PlanExecution, turn: Turn) -> Stream[Run]:
    name, plan_name = run.stream_of(run_id), plans.stream_of(request.plan_id)
    plan = plans.existing(turn.find(plan_name)).state
    claim = lifecycle.claim_run(plan, run_id, request, turn.catalogue)
    assert plan.frozen is not None
    program = Program(plan.frozen.content)
    target = program.content.graph.target
    task = gates.Task(runs.PLAN_RUN, gates.PLAN_EXECUTOR, target.tenant_id, request.user_id, target.workspace)
    executors = sorted(set(program.executors.values()))
    closed = handoff.closed_gates(task, executors, gates.authorized(request.authorization), turn)
    turn.record(name, handoff.verdict(task, closed, Selection(True, "plan_approved"), None, turn))
    if closed:
        return turn.record(name, runs.RunFinalized("declined", "gate_closed"))

    turn.record(plan_name, *claim)
    turn.begin(run.admission_stream(run_id), runs.RunAdmitted())
    steps.advance(run_id, decider.start(run_id, request, program.content), turn)
    return turn.get(name)


def resume(run_id: str, turn: Turn) -> None:
    if found := steps.barrier(run_id, turn):
        cause, remedy = found
        raise PlanRefusal("gate_closed" if cause == "gate_closed" else "catalogue_changed", remedy)
    steps.advance(run_id, decider.resume(steps.execution_of(run_id, turn)), turn)


def withdraw(stream: Stream[Run], turn: Turn) -> None:
    state = stream.state
    assert state.plan is not None
    if state.began:
        raise Refusal("already_started", "runId: a step of the plan has started; cancel the run instead")
    if state.is_open:
        turn.record(run.stream_of(stream.key), runs.RunFinalized("declined", "withdrawn"))
        turn.record(plans.stream_of(state.plan.plan_id), PlanRunReleased())
        steps.cancel(stream.key, "cancel_requested", turn)
