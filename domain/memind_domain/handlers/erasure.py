"""Handlers for deletions. They record tombstones, and the database then erases each stream's earlier bodies."""

from memind_domain import job, run
from memind_domain.handlers.handler import Handler, Handlers
from memind_domain.handlers.plans import plan_stream
from memind_domain.handlers.unit_of_work import UnitOfWork
from memind_domain.log.stream import has_state
from memind_domain.plan import state as plans
from memind_domain.plan.execution import state as execution
from memind_domain.run import Run, result
from memind_schemas.base import Record, Request
from memind_schemas.erasure import DeleteReply, DeleteRun, Erased, PurgeReply
from memind_schemas.errors import Refusal
from memind_schemas.plan.requests import DeletePlan

_MAX_PLAN_RUNS_PER_COMMAND = 25
"""Erasing a plan run loads a job for each of its steps. A purge leaves the excess for its next call."""


class EraseRuns(Request):
    """Internal command: erase the runs that a purge or a retention sweep found, off the writer's loop."""

    run_ids: list[str]
    matched: int
    apply: bool
    cause: str


class EraseEvidence(Request):
    """Internal command: erase evidence streams that are older than every reporting window."""

    streams: list[str]


def delete(request: DeleteRun, uow: UnitOfWork) -> DeleteReply:
    stream = uow.find(run.stream_of(request.run_id))
    if stream is None:
        raise Refusal("not_found", "runId: no run has this id")
    if isinstance(stream.state, Run) and stream.state.is_open:
        raise Refusal(
            "run_not_terminal", f"runId: the run is {stream.state.status}; cancel it, or let it end"
        )
    deleted = _erase_runs([request.run_id], "deleted", uow)
    return DeleteReply(bool(deleted), uow.position)


def delete_plan(request: DeletePlan, uow: UnitOfWork) -> DeleteReply:
    """Delete a plan and its runs, because each run holds a copy of the plan."""
    name = plans.stream_of(request.plan_id)
    if (stream := uow.find(name)) and isinstance(stream.state, Erased):
        return DeleteReply(False, uow.position)
    plan = plans.existing(stream).state
    for run_id in plan.run_ids:
        delete(DeleteRun(run_id), uow)
    facts = {
        f"approval {number}": f"{review.digest} by {review.decided_by}"
        for number, review in enumerate(plan.approvals, 1)
    }
    uow.erase(name, Erased("deleted", facts))
    return DeleteReply(True, uow.position)


def erase_runs(request: EraseRuns, uow: UnitOfWork) -> PurgeReply:
    if not request.apply:
        return PurgeReply(False, request.matched, 0, request.run_ids, uow.position)
    deleted = _erase_runs(request.run_ids, request.cause, uow)
    return PurgeReply(True, request.matched, len(deleted), deleted, uow.position)


def erase_evidence(request: EraseEvidence, uow: UnitOfWork) -> Record:
    for name in request.streams:
        stream = uow.find_any(name)
        assert stream is not None
        if not isinstance(stream.state, Erased):
            uow.erase(name, Erased("retention", {}))
    return Record()


def _erase_runs(run_ids: list[str], cause: str, uow: UnitOfWork) -> list[str]:
    """Erase those of the runs that have ended and are not erased yet, and return their ids."""
    streams = (uow.find(run.stream_of(run_id)) for run_id in run_ids)
    ended = {
        stream.key: stream.state for stream in streams if has_state(stream, Run) and not stream.state.is_open
    }
    with_steps = [run_id for run_id, state in ended.items() if state.has_steps]
    for run_id in with_steps[_MAX_PLAN_RUNS_PER_COMMAND:]:
        del ended[run_id]
    uow.require(*map(execution.stream_of, with_steps[:_MAX_PLAN_RUNS_PER_COMMAND]))
    uow.require(*(job.stream_of(state.job_id) for state in ended.values() if state.job_id))
    dependents = {run_id: _dependent_streams(run_id, state, uow) for run_id, state in ended.items()}
    uow.require(*(name for names in dependents.values() for name in names))
    for run_id, state in ended.items():
        for name in dependents[run_id]:
            uow.erase(name, Erased(cause, {}))
        uow.erase(run.stream_of(run_id), run.erase(state, cause))
    return list(ended)


def _dependent_streams(run_id: str, state: Run, uow: UnitOfWork) -> list[str]:
    """Return the other streams to erase with a run. Its Portal events and its canary evidence are kept."""
    if state.has_steps:
        frames = execution.frames_in_order(uow.get(execution.stream_of(run_id)).state)
        jobs = (job.step_id(run_id, each.number, n) for each in frames for n in range(1, each.attempt + 1))
        return [*map(job.stream_of, jobs), execution.stream_of(run_id), run.admission_stream(run_id)]
    if state.job_id is None:
        return []
    name = job.stream_of(state.job_id)
    return (
        [name, run.admission_stream(run_id), *result.all_streams(uow.get(name))] if state.gating else [name]
    )


HANDLERS: Handlers = {
    DeleteRun: Handler(delete, lambda request: [run.stream_of(request.run_id)]),
    DeletePlan: Handler(delete_plan, plan_stream),
    EraseRuns: Handler(
        erase_runs, lambda request: map(run.stream_of, request.run_ids if request.apply else ())
    ),
    EraseEvidence: Handler(erase_evidence, lambda request: request.streams),
}
