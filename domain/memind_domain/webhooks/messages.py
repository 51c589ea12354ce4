"""Turns events into messages. Each field is picked by name, so no free text and nothing private gets in."""

from collections.abc import Sequence
from typing import get_args

from memind_domain.log.fold import fold_all
from memind_domain.run import Run
from memind_schemas.canary import GuardTripped
from memind_schemas.plan.events import PlanApprovalWithdrawn, PlanFrozen
from memind_schemas.rollout import RolloutEvent, RolloutMoved, RolloutPaused
from memind_schemas.runs import RunFinalized, RunHalted
from memind_schemas.stored import RecordedEvent
from memind_schemas.webhooks import (
    GuardTrippedData,
    Message,
    MessageData,
    MessageType,
    PlanAwaitsReviewData,
    ReadinessChanged,
    ReadinessChangedData,
    RolloutMovedData,
    RunData,
)

BY_EVENT_TYPE: dict[str, MessageType] = {
    GuardTripped.TYPE: "guard.tripped",
    **{move.TYPE: "rollout.moved" for move in get_args(RolloutEvent)},
    ReadinessChanged.TYPE: "readiness.changed",
    PlanFrozen.TYPE: "plan.awaits_review",
    PlanApprovalWithdrawn.TYPE: "plan.awaits_review",
    RunHalted.TYPE: "run.halted",
    RunFinalized.TYPE: "run.ended",
}
"""The type of message that each type of event causes. A run's events cause one only if the run was admitted."""

NEEDS_HISTORY = frozenset({PlanApprovalWithdrawn.TYPE, RunHalted.TYPE, RunFinalized.TYPE})
"""For an event of these types, the functions below take the whole history of its stream up to there."""


def has_message(events: Sequence[RecordedEvent]) -> bool:
    """False if the events were erased, or if a withdrawal cancelled a run, after which no review can follow."""
    if events and isinstance(events[-1].event, PlanApprovalWithdrawn):
        return fold_all(events)[events[-1].stream].state.run_id is None
    return bool(events)


def message(events: Sequence[RecordedEvent]) -> Message:
    """The message for the last of `events`."""
    last = events[-1]
    return Message(BY_EVENT_TYPE[last.event.TYPE], last.time, last.position, _data(events))


def _data(events: Sequence[RecordedEvent]) -> MessageData:
    stream = events[-1].stream
    key = stream.partition("/")[2]
    match event := events[-1].event:
        case GuardTripped(evidence=evidence):
            return GuardTrippedData(
                event.executor,
                event.epoch,
                evidence.counted_runs,
                evidence.counted_failures,
                evidence.baseline.success_rate,
            )
        case RolloutMoved():
            move = event.TYPE.removeprefix("rollout_")
            paused_by = event.cause if isinstance(event, RolloutPaused) else None
            return RolloutMovedData(event.number, move, event.percent, event.routing_version, paused_by)
        case ReadinessChanged():
            return ReadinessChangedData(event.ready, event.failed_checks)
        case PlanFrozen() | PlanApprovalWithdrawn():
            return PlanAwaitsReviewData(key, event.digest)
    return _run_data(key, fold_all(events)[stream].state)


def _run_data(run_id: str, run: Run) -> RunData:
    assert run.request and run.gating
    return RunData(
        run_id=run_id,
        status=run.status,
        reason=run.reason,
        native_may_run=run.native_may_run,
        task_type=run.request.task_type,
        executor=run.gating.executor,
        plan_id=run.plan.plan_id if run.plan else None,
    )
