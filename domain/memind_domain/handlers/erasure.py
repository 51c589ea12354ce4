"""Handlers for deletions. They record tombstones, and the database then erases each stream's earlier bodies.

A deletion may read and erase a great deal. So the engine runs its handler off the writer's loop, on the public
parts of events, and gives the writer the tombstones a few at a time, as `AppendTombstones`.
"""

from typing import Any

from memind_domain import job, run
from memind_domain.handlers.handler import Handler, Handlers
from memind_domain.handlers.plans import AppendResult, plan_stream
from memind_domain.handlers.unit_of_work import UnitOfWork
from memind_domain.log.stream import Stream, has_state
from memind_domain.plan import state as plans
from memind_domain.plan.execution import state as execution
from memind_domain.run import Run, result
from memind_schemas.base import Record, Request
from memind_schemas.erasure import DeleteReply, DeleteRun, Erased
from memind_schemas.errors import Refusal
from memind_schemas.plan.requests import DeletePlan
from memind_schemas.stored import RecordedEvent

_MAX_PLAN_RUNS_PER_COMMAND = 1
"""Erasing a plan run loads a job for each of its steps. The others are left for the next command."""


class EraseRuns(Request):
    """Internal command: erase the runs that a purge or a retention sweep found."""

    run_ids: list[str]
    cause: str


class EraseEvidence(Request):
    """Internal command: erase evidence streams that are older than every reporting window."""

    streams: list[str]


class AppendTombstones(Request):
    """Internal command: append tombstones, unless one of their streams has changed since they were decided."""

    tombstones: list[RecordedEvent]


def append_tombstones(request: AppendTombstones, uow: UnitOfWork) -> AppendResult:
    uow.require(*(each.stream for each in request.tombstones))
    for each in request.tombstones:
        stream = uow.find_any(each.stream)
        if stream is None or stream.sequence + 1 != each.sequence:
            return AppendResult(False, uow.position)
    for each in request.tombstones:
        assert isinstance(each.event, Erased)
        uow.erase(each.stream, each.event)
    return AppendResult(True, uow.position)


def must_commit_with_next(name: str, stream: Stream[Any] | None) -> bool:
    """Whether a stream must be erased in the same commit as its run, which cannot be read without it.

    Only the jobs of a plan's steps may go earlier. A deletion that is sent again erases whatever is left.
    """
    if name.startswith(job.KIND.prefix):
        return not (has_state(stream, job.Job) and stream.state.dispatch.step)
    return name.startswith((execution.KIND.prefix, run.ADMISSION_KIND.prefix, result.KIND.prefix))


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
    uow.require(*map(run.stream_of, plan.run_ids))
    for run_id in plan.run_ids:
        delete(DeleteRun(run_id), uow)
    approvals = (each.review for each in plan.reviews if each.review.disposition == "approved")
    facts = {
        f"approval {number}": f"{review.digest} by {review.decided_by}"
        for number, review in enumerate(approvals, 1)
    }
    uow.erase(name, Erased("deleted", facts))
    return DeleteReply(True, uow.position)


def erase_runs(request: EraseRuns, uow: UnitOfWork) -> Record:
    _erase_runs(request.run_ids, request.cause, uow)
    return Record()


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
    dependents = {run_id: dependent_streams(run_id, state, uow) for run_id, state in ended.items()}
    uow.require(*(name for names in dependents.values() for name in names))
    for run_id, state in ended.items():
        for name in dependents[run_id]:
            if not has_state(uow.find_any(name), Erased):
                uow.erase(name, Erased(cause, {}))
        uow.erase(run.stream_of(run_id), run.erase(state, cause))
    return list(ended)


def dependent_streams(run_id: str, state: Run, uow: UnitOfWork) -> list[str]:
    """Return the other streams to erase with a run. Its Portal events and its canary evidence are kept."""
    if state.has_steps:
        frames = execution.frames_in_order(uow.get(execution.stream_of(run_id)).state)
        ids = (job.step_id(run_id, each.number, n) for each in frames for n in range(1, each.attempt + 1))
        jobs = [*map(job.stream_of, ids)]
        uow.require(*jobs)
        # Only a job names its result streams, so they come just before it, and are erased in its commit.
        steps = (each for name in jobs for each in (*_result_streams(name, uow), name))
        return [*steps, execution.stream_of(run_id), run.admission_stream(run_id)]
    if state.job_id is None:
        return []
    name = job.stream_of(state.job_id)
    return [name, run.admission_stream(run_id), *_result_streams(name, uow)] if state.gating else [name]


def _result_streams(job_stream: str, uow: UnitOfWork) -> list[str]:
    stream = uow.find_any(job_stream)
    return result.all_streams(stream) if has_state(stream, job.Job) else []


HANDLERS: Handlers = {
    DeleteRun: Handler(delete, lambda request: [run.stream_of(request.run_id)]),
    DeletePlan: Handler(delete_plan, plan_stream),
    AppendTombstones: Handler(append_tombstones),
    EraseRuns: Handler(erase_runs, lambda request: map(run.stream_of, request.run_ids)),
    EraseEvidence: Handler(erase_evidence, lambda request: request.streams),
}
