"""The canary's verdict, and the guard that closes handoff to an executor whose verdict is `worse`."""

from datetime import datetime
from typing import Literal

from msgspec import field

from memind_schemas.base import Event, Record, Request
from memind_schemas.fields import Count, Id, Label
from memind_schemas.metrics import CanaryUsage
from memind_schemas.pages import Query

Verdict = Literal["worse", "inconclusive", "no_worse"]


class GetCanaryVerdict(Query):
    """Get whether handoffs succeed as often as Native's runs. With `executor`, only that one is judged."""

    executor: Label | None = None


class ReopenGuard(Request):
    """Reopen handoff to an executor, and start its evidence afresh, if it is still in `expectedEpoch`."""

    executor: Label
    expected_epoch: Count
    reason: Id
    """It is public, and stays in the log."""


class RunFigures(Record):
    """The runs that ended on one engine. `successRate` is over those that succeeded or failed."""

    succeeded: int = 0
    failed: int = 0
    excluded: int = 0
    """Runs that say nothing about the engine, such as cancelled ones."""
    success_rate: float | None = None
    duration_p50_ms: int | None = None
    duration_p95_ms: int | None = None
    usage: CanaryUsage | None = None
    failure_reasons: dict[str, int] = field(default_factory=dict)


class NativeBaseline(Record):
    """The success rate that handoffs are compared with."""

    source: Literal["native", "floor"]
    """`native` is Native's last known rate. `floor` stands in until Native has a sample."""
    success_rate: float
    last_sample_at: datetime | None


class Outlier(Record):
    """A user or workspace whose handoffs fail while the others' do not. Its runs are set aside."""

    kind: Literal["user", "workspace"]
    name: str
    """A workspace's alias, or a user's tag. The tag does not reveal the user, but `exampleRunIds` lead to them."""
    failures: int
    runs: int
    example_run_ids: tuple[str, ...]


class Comparison(Record, kw_only=True):
    """Some handoffs, judged against Native."""

    verdict: Verdict
    explanation: str
    counted_runs: int
    """The handoffs in the test: without outliers, and without the excess of any one user or workspace."""
    counted_failures: int
    handoffs: RunFigures
    proposals: RunFigures
    """Proposals are shown, but not judged."""
    baseline: NativeBaseline
    outliers: tuple[Outlier, ...]


class TaskTypeVerdict(Comparison, kw_only=True):
    task_type: str
    native: RunFigures


class Guard(Record):
    """The state of one executor's guard."""

    executor: str
    epoch: int = 0
    """How many times it has been reopened."""
    tripped_at: datetime | None = None
    """Null while handoff is open."""


class ExecutorVerdict(Comparison, kw_only=True):
    executor: str
    enabled: bool
    """Whether the gate settings allow it."""
    guard: Guard
    task_types: tuple[TaskTypeVerdict, ...]


class CanaryVerdict(Record):
    """Whether handoffs succeed as often as Native's runs."""

    verdict: Verdict
    """The worst executor's verdict. One that is disabled, or has no counted handoff, counts only if `worse`."""
    explanation: str
    margin: float
    """`no_worse` means that the success rate is shown to be less than this far below Native's."""
    success_floor: float
    """The success rate that stands in for Native's until Native has a sample."""
    native: RunFigures
    executors: tuple[ExecutorVerdict, ...]
    """Worst first."""
    omitted_executors: int
    """How many executors are not listed. They count towards `verdict`, and can be asked for by name."""
    position: int
    revision: int


class GuardTripped(Event):
    """The guard closed handoff to an executor, because its verdict was `worse`."""

    TYPE = "guard_tripped"

    executor: str
    epoch: int
    evidence: Comparison
    evidence_position: int
    """The log position up to which the evidence was counted."""


class GuardReopened(Event):
    """An admin reopened handoff to an executor. Only runs that start after this count towards its verdict."""

    TYPE = "guard_reopened"

    executor: str
    epoch: int
    """The epoch that begins."""
    reason: str


class GuardFellBehind(Event):
    """The guard's evidence is too far behind the log to judge by, so handoff to every executor is closed."""

    TYPE = "guard_fell_behind"


class GuardCaughtUp(Event):
    """The guard's lag no longer closes handoff. An executor whose guard has tripped stays closed."""

    TYPE = "guard_caught_up"


GuardEvent = GuardTripped | GuardReopened | GuardFellBehind | GuardCaughtUp


class ValidationFailed(Event):
    """A run that had ended failed its validation for the first time. This is kept when the run is deleted."""

    TYPE = "canary_validation_failed"


class CanaryCheckpointed(Event):
    """The verdict's evidence up to the position `through`, so that a rebuild needs no event that retention erases."""

    TYPE = "canary_checkpointed"

    through: int
    rows: dict[str, str]


CanaryEvent = GuardEvent | ValidationFailed | CanaryCheckpointed
