"""Deciding the commands that review plans, and recording what was decided at a desk."""

from typing import Any

from memind_domain.deciders.decider import Decider, Deciders
from memind_domain.plan import catalogue, lifecycle, state
from memind_domain.plan.state import Plan
from memind_domain.turn import Turn
from memind_schemas.base import Event, Record, Request
from memind_schemas.plan.events import PlanEvent
from memind_schemas.plan.replies import PlanSnapshot
from memind_schemas.plan.requests import ApprovePlan, RejectPlan, UnfreezePlan


class RecordDecided(Request):
    """Events that took too long to decide on the engine's loop, and were decided beside it."""

    stream: str
    events: tuple[Event, ...]
    rests_on: dict[str, int]
    """The sequence of each stream that the decision read."""


class Outcome(Record):
    recorded: bool
    """False if something that the decision rests on has moved, so that it must be made again."""
    position: int
    plan: PlanSnapshot | None = None


def record_decided(request: RecordDecided, turn: Turn) -> Outcome:
    for name, sequence in request.rests_on.items():
        if (stream.sequence if (stream := turn.find(name)) else 0) != sequence:
            return Outcome(False, turn.position)
    after = turn.record(request.stream, *request.events)
    return Outcome(True, turn.position, None if request.stream == catalogue.STREAM else state.snapshot(after))


def unfreeze(request: UnfreezePlan, turn: Turn) -> PlanSnapshot:
    return _apply(request.plan_id, lifecycle.unfreeze(_plan(request.plan_id, turn), request), turn)


def approve(request: ApprovePlan, turn: Turn) -> PlanSnapshot:
    events = lifecycle.approve(_plan(request.plan_id, turn), request, turn.actor, turn.catalogue)
    return _apply(request.plan_id, events, turn)


def reject(request: RejectPlan, turn: Turn) -> PlanSnapshot:
    return _apply(request.plan_id, lifecycle.reject(_plan(request.plan_id, turn), request, turn.actor), turn)


def _plan(plan_id: str, turn: Turn) -> Plan:
    return state.existing(turn.find(state.stream_of(plan_id))).state


def _apply(plan_id: str, events: list[PlanEvent], turn: Turn) -> PlanSnapshot:
    return state.snapshot(turn.record(state.stream_of(plan_id), *events))


def its_plan(request: Any) -> list[str]:
    return [state.stream_of(request.plan_id)]


DECIDERS: Deciders = {
    RecordDecided: Decider(record_decided, lambda request: request.rests_on),
    UnfreezePlan: Decider(unfreeze, its_plan),
    ApprovePlan: Decider(approve, its_plan),
    RejectPlan: Decider(reject, its_plan),
}
