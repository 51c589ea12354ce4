"""A rollout: an admin's decision to widen the canary step by step, for as long as the evidence allows."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta

from memind_schemas.base import Event, Record, Request
from memind_schemas.canary import Verdict
from memind_schemas.fields import Count, Reason
from memind_schemas.pages import PageQuery, Query
from memind_schemas.routing import Mode

DEFAULT_STEPS = (1, 5, 25, 100)
DEFAULT_MIN_STEP_MS = 24 * 3600 * 1000
"""A day, so that every step sees the traffic of every hour."""

RolloutState = Literal["none", "running", "paused", "completed", "aborted"]
PauseCause = Literal["admin", "guard", "emergency_stop", "routing_changed"]
PAUSED_BY: dict[PauseCause, str] = {
    "admin": "an admin",
    "guard": "the guard",
    "emergency_stop": "an emergency stop",
    "routing_changed": "a change of routing",
}


class StartRollout(Request):
    """Put routing in canary mode at the first step's percentage, if it is still at `expectedVersion`."""

    expected_version: Count
    steps: Annotated[tuple[Annotated[int, Meta(ge=1, le=100)], ...], Meta(min_length=1, max_length=100)] = (
        DEFAULT_STEPS
    )
    """Rising percentages of users."""
    min_step_ms: Annotated[int, Meta(ge=0, le=365 * DEFAULT_MIN_STEP_MS)] = DEFAULT_MIN_STEP_MS
    reason: Reason | None = None


class MoveRollout(Request):
    reason: Reason | None = None
    number: Count | None = None
    """If given, the request is refused unless this is still the latest rollout."""


class PauseRollout(MoveRollout):
    """Stop widening. Routing stays as it is."""


class ResumeRollout(MoveRollout):
    """Begin a step afresh, at the percentage that routing has now."""


class AbortRollout(MoveRollout):
    """End the rollout, and return routing to the mode and percentage that it had before."""


class GetRolloutStatus(Query):
    """Get the latest rollout, the evidence of its step, and what it is waiting for."""


class ListRolloutEvents(PageQuery):
    """List every move of every rollout, oldest first."""


class ExecutorStep(Record):
    """One executor's counted handoffs in a step."""

    executor: str
    runs: int
    failures: int
    verdict: Verdict
    """`no_worse` needs both the executor's whole record and this step's runs alone to show it."""


class StepEvidence(Record):
    """What the handoffs that began under one version of routing show."""

    routing_version: int
    position: int
    """The evidence covers the log up to here."""
    executors: tuple[ExecutorStep, ...]
    native_success_rate: float | None
    margin: float


class RolloutSnapshot(Record):
    """The latest rollout."""

    state: RolloutState
    number: int = 0
    """Rollouts are numbered from 1."""
    steps: tuple[int, ...] = ()
    min_step_ms: int = 0
    percent: int = 0
    """The percentage of the current step, or of the last one."""
    routing_version: int = 0
    """The version of routing that the step is judged under."""
    step_started_at: datetime | None = None
    paused_by: PauseCause | None = None
    reason: str | None = None
    """What the admin gave as the reason for the latest start, pause, resume or abort."""
    position: int = 0


class RolloutStatus(Record):
    rollout: RolloutSnapshot
    evidence: StepEvidence | None
    """Null unless the rollout is running."""
    waiting_for: tuple[str, ...]
    """What keeps a running rollout from its next move, or a paused one from being resumed, in words."""


class RolloutMoved(Event):
    """The fields of every event of a rollout."""

    number: int
    percent: int
    """Routing's percentage after the move."""
    routing_version: int
    """Routing's version after the move."""


class RolloutStarted(RolloutMoved):
    TYPE = "rollout_started"

    steps: tuple[int, ...]
    min_step_ms: int
    previous_mode: Mode
    previous_percent: int
    reason: str | None = None


class RolloutWidened(RolloutMoved):
    TYPE = "rollout_widened"

    previous_percent: int
    lasted_ms: int
    evidence: StepEvidence


class RolloutCompleted(RolloutMoved):
    """The last step has passed too."""

    TYPE = "rollout_completed"

    lasted_ms: int
    evidence: StepEvidence


class RolloutPaused(RolloutMoved):
    """Unless an admin paused it, the event that caused this is just before it in the log."""

    TYPE = "rollout_paused"

    cause: PauseCause
    reason: str | None = None


class RolloutResumed(RolloutMoved):
    TYPE = "rollout_resumed"

    reason: str | None = None


class RolloutAborted(RolloutMoved):
    TYPE = "rollout_aborted"

    reason: str | None = None


RolloutEvent = (
    RolloutStarted | RolloutWidened | RolloutCompleted | RolloutPaused | RolloutResumed | RolloutAborted
)
"""The events of the stream `rollout/current`. A `reason` is an admin's free text: send it nowhere outside."""
