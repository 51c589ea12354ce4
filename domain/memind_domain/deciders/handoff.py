"""An active run's `build_plan`: through every gate to a queued job, or declined with nothing started."""

from msgspec import UNSET

from memind_domain import gates, job, routing, run
from memind_domain.deciders.endings import finalize
from memind_domain.job import Job
from memind_domain.run import Run
from memind_domain.stream import Stream
from memind_domain.turn import Turn
from memind_schemas import runs
from memind_schemas.codec import encode
from memind_schemas.errors import Refusal
from memind_schemas.execution import Execution, Gate
from memind_schemas.jobs import Dispatch, JobQueued

_ENVELOPE_BYTES = 1024


def build_plan(request: runs.StartRun, execution: Execution, turn: Turn) -> Stream[Run]:
    _check_inputs(execution, turn)
    name, subject = run.stream_of(request.run_id), execution.subject
    task = gates.Task(
        request.workflow.name, execution.executor, subject.tenant_id, subject.user_id, execution.workspace
    )
    closed = closed_gates(task, [task.executor], gates.vouched(execution), turn)
    selection = routing.select(turn.routing.config, task.workflow, task.user_id)
    if closed:
        turn.record(name, verdict(task, closed, selection, None, turn))
        return finalize(request.run_id, runs.RunFinalized("declined", "gate_closed"), turn)

    job_id, key = job.names(request.run_id, job.EXECUTOR)
    turn.begin(run.admission_stream(request.run_id), runs.RunAdmitted(runs.Instruction(request.instruction)))
    queued = JobQueued(request.run_id, key, _dispatch(execution), len(encode(request)) + _ENVELOPE_BYTES)
    turn.begin(job.stream_of(job_id), queued)
    return turn.record(name, verdict(task, closed, selection, job_id, turn))


def closed_gates(
    task: gates.Task, executors: list[str], unvouched: gates.Closed, turn: Turn
) -> list[tuple[Gate, str]]:
    """Of a run that arrives, and needs a worker for each of `executors`."""
    rules, world = turn.routing, turn.world
    load, unserved = (
        world.admissions.load(task, turn.now),
        world.unserved(executors, task.workspace, turn.now),
    )
    return [*gates.standing(rules, task), *unvouched, *gates.capacity(rules, task, load, unserved)]


def verdict(
    task: gates.Task,
    closed: list[tuple[Gate, str]],
    selection: routing.Selection,
    job_id: str | None,
    turn: Turn,
) -> runs.PlanBuilt:
    decision = runs.Decision(
        engine="native" if closed else "orchestrator",
        candidate_engine="orchestrator" if selection.selected else "native",
        dry_run=False,
        handoff_allowed=not closed,
        reason="gate_closed" if closed else selection.reason,
        closed_gates=gates.named(closed),
    )
    gating = runs.Gating(
        routing_version=turn.routing.version,
        routing_position=last.position if (last := turn.find(routing.STREAM)) else 0,
        executor=task.executor,
        tenant_id=task.tenant_id,
        workspace=task.workspace,
        explanations=tuple(f"{gate}: {why}" for gate, why in closed),
    )
    return runs.PlanBuilt(decision, job_id, gating=gating, traceparent=turn.traceparent or UNSET)


def _dispatch(execution: Execution) -> Dispatch:
    return Dispatch(
        executor=execution.executor,
        tenant_id=execution.subject.tenant_id,
        workspace=execution.workspace,
        timeout_ms=execution.timeout_ms,
        queue_timeout_ms=execution.queue_timeout_ms,
        cancel_grace_ms=execution.cancel_grace_ms,
        max_attempts=execution.max_attempts,
        input_artifacts=execution.input_artifacts,
    )


def _check_inputs(execution: Execution, turn: Turn) -> None:
    """A run reads only what an earlier job of the same tenant left."""
    inputs = execution.input_artifacts
    turn.need(*(job.stream_of(artifact.job_id) for artifact in inputs))
    for index, artifact in enumerate(inputs):
        source = turn.find(job.stream_of(artifact.job_id))
        if not (
            source
            and isinstance(source.state, Job)
            and source.state.dispatch.tenant_id == execution.subject.tenant_id
            and artifact in source.state.artifacts
        ):
            raise Refusal(
                "invalid_request",
                f"execution.inputArtifacts[{index}]: no job of this tenant left such an artifact",
            )
