"""A rollout's rules. It changes only routing's mode and percentage, and any other change of routing pauses it."""

from collections.abc import Collection, Iterator
from datetime import datetime
from itertools import pairwise
from typing import NamedTuple, get_args

from msgspec.structs import replace

from memind_domain.log.chain import MILLISECOND
from memind_domain.rollout.state import Rollout
from memind_domain.routing import Routing, decide, gates
from memind_schemas.errors import Refusal
from memind_schemas.rollout import (
    PauseCause,
    RolloutAborted,
    RolloutCompleted,
    RolloutEvent,
    RolloutPaused,
    RolloutResumed,
    RolloutStarted,
    RolloutWidened,
    StartRollout,
    StepEvidence,
)
from memind_schemas.routing import Mode, RoutingEvent


class Move(NamedTuple):
    """The events of one decision, by stream. They are recorded together."""

    routing: tuple[RoutingEvent, ...] = ()
    rollout: tuple[RolloutEvent, ...] = ()


def start(rollout: Rollout | None, routing: Routing, tripped: Collection[str], request: StartRollout) -> Move:
    """Set routing to the first step. Throughout this module, `tripped` lists the executors closed by the guard."""
    steps, config = request.steps, routing.config
    if rollout and rollout.is_unfinished:
        started = rollout.started
        if (started.routing_version, started.steps, started.min_step_ms) == (
            request.expected_version + 1,
            steps,
            request.min_step_ms,
        ):
            return Move()  # a retry
        raise Refusal("already_started", f"rollout {started.number} is {rollout.state}; abort it first")
    if any(step >= following for step, following in pairwise(steps)):
        raise Refusal("invalid_request", "steps: each must be larger than the one before")
    if routing.version != request.expected_version:
        raise decide.version_conflict(routing)
    _refuse_if_any(_obstacles(routing, tripped))
    if config.mode == "active":
        raise Refusal("invalid_request", "the mode is active, which already selects every user")
    if config.mode == "canary" and config.rollout_percent > steps[0]:
        raise Refusal(
            "invalid_request",
            f"steps: the canary is already at {config.rollout_percent}%; begin there, or narrow routing first",
        )
    number = rollout.started.number + 1 if rollout else 1
    change = decide.amend(
        routing, replace(config, mode="canary", rollout_percent=steps[0]), f"rollout {number} started"
    )
    event = RolloutStarted(
        number=number,
        percent=steps[0],
        routing_version=routing.version + 1,
        steps=steps,
        min_step_ms=request.min_step_ms,
        previous_mode=config.mode,
        previous_percent=config.rollout_percent,
        reason=request.reason,
    )
    return Move(change, (event,))


def advance(
    rollout: Rollout | None, routing: Routing, tripped: Collection[str], evidence: StepEvidence, now: datetime
) -> Move:
    """Widen to the next step, or complete the last, if nothing is left to wait for."""
    if rollout is None or rollout.state != "running":
        return Move()
    if cause := interruption(rollout, routing, tripped):
        return pause(rollout, routing, cause)
    if any(waiting_for(rollout, routing, evidence, now)):
        return Move()
    number, lasted_ms = rollout.started.number, (now - rollout.step_started_at) // MILLISECOND
    if (percent := rollout.next_percent) is None:
        return Move((), (RolloutCompleted(number, rollout.percent, routing.version, lasted_ms, evidence),))
    return Move(
        decide.amend(routing, replace(routing.config, rollout_percent=percent), f"rollout {number} widened"),
        (RolloutWidened(number, percent, routing.version + 1, rollout.percent, lasted_ms, evidence),),
    )


def interruption(rollout: Rollout, routing: Routing, tripped: Collection[str]) -> PauseCause | None:
    """Why a running rollout must pause, if it must."""
    if routing.config.stopped:
        return "emergency_stop"
    if routing.version != rollout.routing_version:
        return "routing_changed"
    return "guard" if _enabled(tripped, routing) else None


def waiting_for(rollout: Rollout, routing: Routing, evidence: StepEvidence, now: datetime) -> Iterator[str]:
    """What a running rollout lacks for its next move."""
    due = rollout.step_started_at + rollout.started.min_step_ms * MILLISECOND
    if now < due:
        yield f"the step lasts until {due:%Y-%m-%d %H:%M:%S}Z"
    if routing.gates.kill_switch:
        yield "the kill switch is on"
    if evidence.routing_version != rollout.routing_version or not evidence.executors:
        yield "no handoff of this step has been counted yet"
        return
    if evidence.native_success_rate is None:
        yield "Native has no runs to compare with"
    for each in evidence.executors:
        if each.verdict != "no_worse":
            yield f"{each.executor} is {each.verdict}: {each.failures} of this step's {each.runs} handoffs failed"


def pause(rollout: Rollout, routing: Routing, cause: PauseCause, reason: str | None = None) -> Move:
    if rollout.state != "running":
        return Move()
    percent = routing.config.rollout_percent
    return Move((), (RolloutPaused(rollout.started.number, percent, routing.version, cause, reason),))


def resume(rollout: Rollout, routing: Routing, tripped: Collection[str], reason: str | None) -> Move:
    """Begin a step at the percentage that routing has now, so that a change made by hand stays.

    Routing gets a new version with the same content, because a step's evidence is counted from its version.
    """
    if rollout.state == "running":
        return Move()
    _refuse_if_any(obstacles_to_resuming(routing, tripped))
    number, config = rollout.started.number, routing.config
    return Move(
        decide.amend(routing, config, f"rollout {number} resumed"),
        (RolloutResumed(number, config.rollout_percent, routing.version + 1, reason),),
    )


def obstacles_to_resuming(routing: Routing, tripped: Collection[str]) -> Iterator[str]:
    yield from _obstacles(routing, tripped)
    if routing.config.mode != "canary":
        yield f"the mode is {routing.config.mode} (`routing set --mode canary`)"


def abort(rollout: Rollout | None, routing: Routing, reason: str | None) -> Move:
    """Return to the mode and percentage from before the rollout, except where routing is narrower already."""
    if rollout and rollout.state == "aborted":
        return Move()
    started, config = unfinished(rollout).started, routing.config
    mode = min(started.previous_mode, config.mode, key=get_args(Mode).index)
    percent = started.previous_percent
    if started.previous_mode == "canary" and config.mode != "active":
        percent = min(percent, config.rollout_percent)
    restored = replace(config, mode=mode, rollout_percent=percent)
    change = (
        () if restored == config else decide.amend(routing, restored, f"rollout {started.number} aborted")
    )
    return Move(change, (RolloutAborted(started.number, percent, routing.version + len(change), reason),))


def named(latest: Rollout | None, number: int | None) -> Rollout | None:
    """The latest rollout, unless the request was meant for another."""
    if latest and number not in (None, latest.started.number):
        raise Refusal("version_conflict", f"the latest rollout is {latest.started.number}, not {number}")
    return latest


def unfinished(rollout: Rollout | None) -> Rollout:
    if rollout is None:
        raise Refusal("not_found", "no rollout has been started")
    if not rollout.is_unfinished:
        raise Refusal(
            "not_found",
            f"rollout {rollout.started.number} is {rollout.state}; use `routing set`, or start another",
        )
    return rollout


def _obstacles(routing: Routing, tripped: Collection[str]) -> Iterator[str]:
    """What keeps work on Native on purpose. A rollout never clears these itself: an admin must."""
    if routing.config.stopped:
        yield "an emergency stop is in force (`routing set --execution` ends it)"
    elif not routing.config.execution_enabled:
        yield "execution is disabled in routing (`routing set --execution`)"
    for executor in _enabled(tripped, routing):
        yield f"the guard has closed {executor} (`canary reopen {executor}`)"


def _enabled(executors: Collection[str], routing: Routing) -> list[str]:
    """Those of the executors that the gates allow. A tripped one that they do not allow blocks no rollout."""
    return sorted(name for name in executors if gates.allows(routing.gates.executors, name))


def _refuse_if_any(obstacles: Iterator[str]) -> None:
    if found := "; ".join(obstacles):
        raise Refusal("invalid_request", found)
