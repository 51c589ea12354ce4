"""An active run's `build_plan`: through every gate to a queued job, or declined with nothing started."""

from msgspec import UNSET

from memind_domain import job, run
from memind_domain.handlers.job_transitions import finalize
from memind_domain.handlers.unit_of_work import UnitOfWork
from memind_domain.job import Job
from memind_domain.log.stream import Stream
from memind_domain.routing import gates
from memind_domain.routing import state as routing
from memind_domain.run import Run
from memind_schemas import runs
from memind_schemas.codec import encode
from memind_schemas.errors import Refusal
from memind_schemas.execution import Execution
from memind_schemas.jobs import Dispatch, JobQueued

_ENVELOPE_BYTES = 1024


def build_plan(request: runs.StartRun, execution: Execution, uow: UnitOfWork) -> Stream[Run]:
    _check_inputs(execution, uow)
    name, subject = run.stream_of(request.run_id), execution.subject
    task = gates.GateInput(
        request.workflow.name, execution.executor, subject.tenant_id, subject.user_id, execution.workspace
    )
    closed = closed_gates(task, [task.executor], gates.closed_by_request(execution), uow)
    selection = routing.select(uow.routing.config, task.workflow, task.user_id)
    if closed:
        uow.record(name, verdict(task, closed, selection, None, uow))
        return finalize(request.run_id, runs.RunFinalized("declined", "gate_closed"), uow)

    job_id, key = job.id_and_key(request.run_id, job.EXECUTOR_SUFFIX)
    uow.create(run.admission_stream(request.run_id), runs.RunAdmitted(runs.Instruction(request.instruction)))
    queued = JobQueued(request.run_id, key, _dispatch(execution), len(encode(request)) + _ENVELOPE_BYTES)
    uow.create(job.stream_of(job_id), queued)
    return uow.record(name, verdict(task, closed, selection, job_id, uow))


def closed_gates(
    task: gates.GateInput, executors: list[str], unvouched: gates.ClosedGates, uow: UnitOfWork
) -> list[gates.ClosedGate]:
    """Of a run that arrives, and needs a worker for each of `executors`."""
    rules, engine = uow.routing, uow.engine
    load, unserved = (
        engine.admissions.load(task, uow.now),
        engine.executors_without_worker(executors, task.workspace, uow.now),
    )
    return [
        *gates.closed_by_config(rules, task),
        *unvouched,
        *gates.closed_by_capacity(rules, task, load, unserved),
    ]


def verdict(
    task: gates.GateInput,
    closed: list[gates.ClosedGate],
    selection: routing.Selection,
    job_id: str | None,
    uow: UnitOfWork,
) -> runs.PlanBuilt:
    decision = runs.Decision(
        engine="native" if closed else "orchestrator",
        candidate_engine="orchestrator" if selection.selected else "native",
        dry_run=False,
        handoff_allowed=not closed,
        reason="gate_closed" if closed else selection.reason,
        closed_gates=gates.gate_names(closed),
    )
    gating = runs.Gating(
        routing_version=uow.routing.version,
        routing_position=last.position if (last := uow.find(routing.STREAM)) else 0,
        executor=task.executor,
        tenant_id=task.tenant_id,
        workspace=task.workspace,
        explanations=tuple(f"{each.gate}: {each.explanation}" for each in closed),
    )
    return runs.PlanBuilt(decision, job_id, gating=gating, traceparent=uow.traceparent or UNSET)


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


def _check_inputs(execution: Execution, uow: UnitOfWork) -> None:
    """A run reads only what an earlier job of the same tenant left."""
    inputs = execution.input_artifacts
    uow.require(*(job.stream_of(artifact.job_id) for artifact in inputs))
    for index, artifact in enumerate(inputs):
        source = uow.find(job.stream_of(artifact.job_id))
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
