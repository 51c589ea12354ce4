"""The state of the latest rollout, and the fold of its events."""

from datetime import datetime
from typing import ClassVar

from msgspec.structs import replace

from memind_domain.log.stream import Stream, StreamKind
from memind_schemas.base import Record
from memind_schemas.rollout import (
    PauseCause,
    RolloutAborted,
    RolloutCompleted,
    RolloutEvent,
    RolloutPaused,
    RolloutResumed,
    RolloutSnapshot,
    RolloutStarted,
    RolloutState,
    RolloutWidened,
)


class Rollout(Record):
    """The latest rollout. Earlier ones are only in the log."""

    is_open: ClassVar[bool] = True

    started: RolloutStarted
    state: RolloutState
    percent: int
    routing_version: int
    step_started_at: datetime
    reason: str | None
    paused_by: PauseCause | None = None

    @property
    def is_unfinished(self) -> bool:
        return self.state in ("running", "paused")

    @property
    def next_percent(self) -> int | None:
        """None on the last step."""
        return next((step for step in self.started.steps if step > self.percent), None)


def evolve(rollout: Rollout | None, event: RolloutEvent, time: datetime) -> Rollout:
    if isinstance(event, RolloutStarted):
        return Rollout(event, "running", event.percent, event.routing_version, time, event.reason)
    assert rollout
    match event:
        case RolloutWidened():
            return Rollout(
                rollout.started, "running", event.percent, event.routing_version, time, rollout.reason
            )
        case RolloutResumed():
            return Rollout(
                rollout.started, "running", event.percent, event.routing_version, time, event.reason
            )
        case RolloutPaused():
            return replace(rollout, state="paused", paused_by=event.cause, reason=event.reason)
        case RolloutCompleted():
            return replace(rollout, state="completed")
        case RolloutAborted():
            return replace(rollout, state="aborted", paused_by=None, reason=event.reason)


KIND = StreamKind[Rollout, RolloutEvent]("rollout", evolve)
STREAM = KIND.stream_of("current")


def snapshot(stream: Stream[Rollout] | None) -> RolloutSnapshot:
    if stream is None:
        return RolloutSnapshot("none")
    rollout = stream.state
    return RolloutSnapshot(
        state=rollout.state,
        number=rollout.started.number,
        steps=rollout.started.steps,
        min_step_ms=rollout.started.min_step_ms,
        percent=rollout.percent,
        routing_version=rollout.routing_version,
        step_started_at=rollout.step_started_at,
        paused_by=rollout.paused_by,
        reason=rollout.reason,
        position=stream.position,
    )
