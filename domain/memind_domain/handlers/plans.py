"""Deciding the commands that review plans, and recording what was decided at a desk."""

from typing import Any

from memind_domain.handlers.handler import Handler, Handlers
from memind_domain.handlers.unit_of_work import UnitOfWork
from memind_domain.plan import catalogue, state
from memind_domain.plan import decide as plan_rules
from memind_domain.plan.state import Plan
from memind_schemas.base import Event, Record, Request
from memind_schemas.plan.events import PlanEvent
from memind_schemas.plan.replies import PlanSnapshot
from memind_schemas.plan.requests import ApprovePlan, RejectPlan, UnfreezePlan


class AppendIfUnchanged(Request):
    """Events that took too long to decide on the engine's loop, and were decided beside it."""

    stream: str
    events: tuple[Event, ...]
    read_sequences: dict[str, int]
    """The sequence of each stream that the decision read."""


class AppendResult(Record):
    recorded: bool
    """False if something that the decision rests on has moved, so that it must be made again."""
    position: int
    plan: PlanSnapshot | None = None


def append_if_unchanged(request: AppendIfUnchanged, uow: UnitOfWork) -> AppendResult:
    for name, sequence in request.read_sequences.items():
        if (stream.sequence if (stream := uow.find(name)) else 0) != sequence:
            return AppendResult(False, uow.position)
    after = uow.record(request.stream, *request.events)
    return AppendResult(
        True, uow.position, None if request.stream == catalogue.STREAM else state.snapshot(after)
    )


def unfreeze(request: UnfreezePlan, uow: UnitOfWork) -> PlanSnapshot:
    return _apply(request.plan_id, plan_rules.unfreeze(_plan(request.plan_id, uow), request), uow)


def approve(request: ApprovePlan, uow: UnitOfWork) -> PlanSnapshot:
    events = plan_rules.approve(_plan(request.plan_id, uow), request, uow.actor, uow.catalogue)
    return _apply(request.plan_id, events, uow)


def reject(request: RejectPlan, uow: UnitOfWork) -> PlanSnapshot:
    return _apply(request.plan_id, plan_rules.reject(_plan(request.plan_id, uow), request, uow.actor), uow)


def _plan(plan_id: str, uow: UnitOfWork) -> Plan:
    return state.existing(uow.find(state.stream_of(plan_id))).state


def _apply(plan_id: str, events: list[PlanEvent], uow: UnitOfWork) -> PlanSnapshot:
    return state.snapshot(uow.record(state.stream_of(plan_id), *events))


def plan_stream(request: Any) -> list[str]:
    return [state.stream_of(request.plan_id)]


HANDLERS: Handlers = {
    AppendIfUnchanged: Handler(append_if_unchanged, lambda request: request.read_sequences),
    UnfreezePlan: Handler(unfreeze, plan_stream),
    ApprovePlan: Handler(approve, plan_stream),
    RejectPlan: Handler(reject, plan_stream),
}
