"""Handlers for a restore: stopping execution when the log has gone back, and the operator's decisions after it."""

from datetime import datetime

from memind_domain import job, routing, run
from memind_domain.handlers import plan_runs, rollout
from memind_domain.handlers.handler import Handler, Handlers
from memind_domain.handlers.job_transitions import transition_job
from memind_domain.handlers.run_transitions import end_run
from memind_domain.handlers.unit_of_work import UnitOfWork
from memind_domain.job import Job
from memind_domain.log.stream import Stream, has_state
from memind_domain.plan import state as plans
from memind_domain.routing import gates
from memind_domain.run import Run, doubt
from memind_schemas.base import Record, Request
from memind_schemas.errors import Failure, Refusal
from memind_schemas.jobs import JobCancelled, JobResumed
from memind_schemas.plan.events import PlanRunReleased
from memind_schemas.restore import FinishRestore, ResolveDoubt, RestoreFinishedReply
from memind_schemas.routing import RestoreCause, RestoreDetected, RestoreFinished
from memind_schemas.runs import DoubtResolved, RunDoubted, RunFinalized, RunSnapshot

MAX_LISTED = 10_000
"""With this many runs in doubt, unknown ids are still answered `in_doubt`, but no longer listed."""


class RecordRestore(Request):
    """Internal command, sent at takeover before any other: the log has gone back at some time."""

    restore_id: str
    cause: RestoreCause
    last_event_at: datetime | None


def record_restore(request: RecordRestore, uow: UnitOfWork) -> Record:
    """Stop execution, and put every open run in doubt. A restore that is recorded already changes nothing."""
    known = uow.routing.last_restore
    if known is None or known.restore_id != request.restore_id:
        detected = RestoreDetected(request.restore_id, request.cause, request.last_event_at)
        uow.record(routing.STREAM, detected, *routing.stop(uow.routing, cancel_running=False))
        rollout.pause_if_interrupted(uow)
        for stream in uow.engine.open.values():
            if has_state(stream, Run) and not stream.state.in_doubt:
                _doubt(uow.record(run.stream_of(stream.key), RunDoubted()), uow)
    return Record()


def _doubt(stream: Stream[Run], uow: UnitOfWork) -> None:
    """Keep a run from going on: halt a plan run, and suspend a code run's job."""
    if not stream.state.has_steps:
        for each in _open_jobs(stream, uow):
            uow.record(job.stream_of(each.key), *doubt.suspend(each.state))
    elif stream.state.is_active:
        plan_runs.apply_gates(stream.key, uow)


def doubt_unknown_run(run_id: str, uow: UnitOfWork) -> Failure:
    """Put an unknown id in doubt, as its run may be lost. The failure is returned, so the event is kept."""
    if len(uow.engine.runs_in_doubt) < MAX_LISTED:
        uow.record(run.stream_of(run_id), RunDoubted())
    return doubt.refusal().failure


def resolve(request: ResolveDoubt, uow: UnitOfWork) -> RunSnapshot:
    name = run.stream_of(request.run_id)
    stream = uow.find(name)
    if stream is None and uow.routing.is_restoring:
        stream = uow.record(name, RunDoubted())
    if not has_state(stream, Run):
        raise Refusal("not_found", "runId: no run has this id, or it was deleted")
    state = stream.state
    if not state.in_doubt:
        if state.resolution == request.resolution:
            return run.snapshot(stream)
        raise Refusal("invalid_request", f"runId: this run is not in doubt; it is {state.status}")
    jobs = _open_jobs(stream, uow)
    doubt.check(state, [each.state for each in jobs], request.resolution)
    uow.record(name, DoubtResolved(request.resolution, request.reason))
    if request.resolution == "resume":
        _resume(stream, jobs, uow)
    else:
        _end(stream, jobs, doubt.ending(state, [each.state for each in jobs], request.resolution), uow)
    return run.snapshot(uow.get(name))


def finish(request: FinishRestore, uow: UnitOfWork) -> RestoreFinishedReply:
    count = len(uow.engine.runs_in_doubt)
    if uow.routing.is_restoring:
        if count and not request.keep_in_doubt:
            raise Refusal(
                "in_doubt",
                f"keepInDoubt: runs in doubt remain ({count}); resolve them, or keep them in doubt",
            )
        uow.record(routing.STREAM, RestoreFinished(request.reason, count, request.keep_approvals))
    return RestoreFinishedReply(count, uow.position)


def _resume(stream: Stream[Run], jobs: list[Stream[Job]], uow: UnitOfWork) -> None:
    """Let the run go on from where the log has it. A plan run stays halted until `run.resume`.

    A closed gate would decline a waiting job at once, so that is refused.
    """
    if stream.state.deferred_ending:
        end_run(stream.key, stream.state.deferred_ending, uow)
    waiting = [each for each in jobs if each.state.status != "running"]
    if waiting and (closed := list(gates.closed_by_config(uow.routing, stream.state.gate_input))):
        causes = "; ".join(each.explanation for each in closed)
        raise Refusal(
            "invalid_request", f"resolution: the run can resume only once its gates are open: {causes}"
        )
    for each in jobs:
        if each.state.suspended:
            uow.record(job.stream_of(each.key), JobResumed())


def _end(stream: Stream[Run], jobs: list[Stream[Job]], ending: RunFinalized, uow: UnitOfWork) -> None:
    running = [each for each in jobs if each.state.status == "running"]
    for each in running:
        if each.state.has_live_lease and not uow.engine.scheduler.has_expired(each.key, uow.clock):
            raise Refusal(
                "run_not_terminal",
                f"runId: the lease of job {each.key} has not run out, so its agent may be running; "
                "let it end, or try again after one lease period",
            )
    end_run(stream.key, ending, uow)
    if (plan := stream.state.plan) and stream.state.is_active:
        if ending.falls_back:
            uow.record(plans.stream_of(plan.plan_id), PlanRunReleased())
        plan_runs.cancel(stream.key, "cancel_requested", uow)
    for each in (uow.get(job.stream_of(each.key)) for each in jobs):
        if each.state.is_open:
            fenced = each.state.attempt is None or each.state.attempt.fenced
            transition_job(each, [JobCancelled(reason=doubt.RESTORED, confirmed_stopped=fenced)], uow)


def _open_jobs(stream: Stream[Run], uow: UnitOfWork) -> list[Stream[Job]]:
    if stream.state.has_steps and stream.state.is_active:
        return plan_runs.open_jobs(stream.key, uow)
    found = uow.find_open(job.stream_of(stream.state.job_id)) if stream.state.job_id else None
    return [found] if found else []


HANDLERS: Handlers = {
    RecordRestore: Handler(record_restore),
    ResolveDoubt: Handler(resolve, lambda request: [run.stream_of(request.run_id)]),
    FinishRestore: Handler(finish),
}
