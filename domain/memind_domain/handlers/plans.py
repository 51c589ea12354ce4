"""Handlers for the commands that review a plan, and for appending an optimistic unit of work's events."""

from typing import Any, cast

from memind_domain import run
from memind_domain.handlers import runs
from memind_domain.handlers.handler import Handler, Handlers
from memind_domain.handlers.unit_of_work import UnitOfWork
from memind_domain.log.stream import StreamName, has_state
from memind_domain.plan import catalogue, review, state
from memind_domain.plan import decide as plan_rules
from memind_domain.plan.state import Plan
from memind_schemas.base import Event, Record, Request
from memind_schemas.plan.events import PlanEvent
from memind_schemas.plan.replies import PlanSnapshot
from memind_schemas.plan.requests import ApprovePlan, RejectPlan, UnfreezePlan, WithdrawApproval
from memind_schemas.runs import CancelRun


class AppendIfUnchanged(Request):
    """Internal command: append an `OptimisticUnitOfWork`'s events, unless a stream that it read has changed."""

    stream: str
    events: tuple[Event, ...]
    read_sequences: dict[str, int]
    """The sequence of each stream that the handler read."""


class AppendResult(Record):
    recorded: bool
    """False if a stream had changed. The command must then be handled again."""
    position: int
    plan: PlanSnapshot | None = None


def append_if_unchanged(request: AppendIfUnchanged, uow: UnitOfWork) -> AppendResult:
    for name, sequence in request.read_sequences.items():
        stream = uow.find_any(name)
        if sequence != (stream.sequence if stream else 0):
            return AppendResult(False, uow.position)
    after = uow.record(cast("StreamName[Any, Event]", request.stream), *request.events)
    return AppendResult(
        True, uow.position, None if request.stream == catalogue.STREAM else state.snapshot(after)
    )


def unfreeze(request: UnfreezePlan, uow: UnitOfWork) -> PlanSnapshot:
    return _record(request.plan_id, plan_rules.unfreeze(_plan(request.plan_id, uow), request), uow)


def approve(request: ApprovePlan, uow: UnitOfWork) -> PlanSnapshot:
    plan = _plan(request.plan_id, uow)
    events = review.approve(plan, request, uow.actor, uow.catalogue, uow.engine.review_policy, uow.now)
    return _record(request.plan_id, events, uow)


def withdraw(request: WithdrawApproval, uow: UnitOfWork) -> PlanSnapshot:
    plan = _plan(request.plan_id, uow)
    plan_run = uow.find_any(run.stream_of(plan.run_id)) if plan.run_id else None
    run_is_open = has_state(plan_run, run.Run) and plan_run.state.is_open
    events = review.withdraw(plan, request, uow.actor, run_is_open=run_is_open)
    if events and plan.run_id:
        runs.cancel(CancelRun(plan.run_id), uow)
    return _record(request.plan_id, events, uow)


def reject(request: RejectPlan, uow: UnitOfWork) -> PlanSnapshot:
    return _record(request.plan_id, review.reject(_plan(request.plan_id, uow), request, uow.actor), uow)


def _plan(plan_id: str, uow: UnitOfWork) -> Plan:
    return state.existing(uow.find(state.stream_of(plan_id))).state


def _record(plan_id: str, events: list[PlanEvent], uow: UnitOfWork) -> PlanSnapshot:
    return state.snapshot(uow.record(state.stream_of(plan_id), *events))


def plan_stream(request: Any) -> list[str]:
    return [state.stream_of(request.plan_id)]


HANDLERS: Handlers = {
    AppendIfUnchanged: Handler(append_if_unchanged, lambda request: request.read_sequences),
    UnfreezePlan: Handler(unfreeze, plan_stream),
    ApprovePlan: Handler(approve, plan_stream),
    WithdrawApproval: Handler(withdraw, plan_stream),
    RejectPlan: Handler(reject, plan_stream),
}
