"""The guard's state and rules. It closes handoff to an executor, and only an admin reopens it."""

from datetime import datetime
from typing import ClassVar

from msgspec import field
from msgspec.structs import replace

from memind_domain.log.stream import Stream, StreamKind
from memind_schemas.base import Record
from memind_schemas.canary import (
    Guard,
    GuardCaughtUp,
    GuardEvent,
    GuardFellBehind,
    GuardReopened,
    GuardTripped,
    ReopenGuard,
)
from memind_schemas.errors import Refusal


class Guards(Record):
    """The guard of each executor that has ever been closed or reopened."""

    is_open: ClassVar[bool] = True

    by_executor: dict[str, Guard] = field(default_factory=dict)
    is_behind: bool = False
    """Whether the evidence is too old to judge by, which closes handoff to every executor."""

    def of(self, executor: str) -> Guard:
        return self.by_executor.get(executor) or Guard(executor)

    def is_tripped(self, executor: str) -> bool:
        return executor in self.by_executor and self.by_executor[executor].tripped_at is not None

    @property
    def tripped(self) -> list[str]:
        return sorted(filter(self.is_tripped, self.by_executor))


def evolve(guards: Guards | None, event: GuardEvent, time: datetime) -> Guards:
    guards = guards or NO_GUARDS
    if isinstance(event, GuardFellBehind | GuardCaughtUp):
        return replace(guards, is_behind=isinstance(event, GuardFellBehind))
    guard = Guard(event.executor, event.epoch, time if isinstance(event, GuardTripped) else None)
    return replace(guards, by_executor=guards.by_executor | {event.executor: guard})


NO_GUARDS = Guards()
KIND = StreamKind[Guards, GuardEvent]("guard", evolve)
STREAM = KIND.stream_of("current")


def state_of(stream: Stream[Guards] | None) -> Guards:
    return stream.state if stream else NO_GUARDS


def trip(guards: Guards, finding: GuardTripped) -> list[GuardEvent]:
    """Close handoff to the executor, unless the evidence is from before the latest reopening."""
    guard = guards.of(finding.executor)
    if guard.tripped_at or finding.epoch != guard.epoch or finding.evidence.verdict != "worse":
        return []
    return [finding]


def record_lag(guards: Guards, is_behind: bool) -> list[GuardEvent]:
    if is_behind == guards.is_behind:
        return []
    return [GuardFellBehind() if is_behind else GuardCaughtUp()]


def reopen(guards: Guards, request: ReopenGuard) -> list[GuardEvent]:
    """Reopen handoff. The expected epoch keeps a delayed repeat from reopening a guard that has tripped again."""
    guard = guards.of(request.executor)
    if guard.epoch == request.expected_epoch + 1 and not guard.tripped_at:
        return []
    if guard.epoch != request.expected_epoch:
        raise Refusal(
            "version_conflict", f"expectedEpoch: this guard is in epoch {guard.epoch}; read the verdict again"
        )
    return [GuardReopened(request.executor, guard.epoch + 1, request.reason)]
