"""Routing's rules: which tasks it selects, and how it changes. Portal and the engine both use `select`."""

import hashlib
from typing import NamedTuple

from msgspec.structs import replace

from memind_domain.routing.gate_settings import set_gates
from memind_domain.routing.state import Routing, RoutingConfig, config_of
from memind_schemas.errors import Refusal
from memind_schemas.gates import SetGates
from memind_schemas.routing import (
    ExecutionStopped,
    RollBackRouting,
    RoutingEvent,
    RoutingSet,
    SetRouting,
    UserIds,
)
from memind_schemas.runs import CODE_RUN, Decision


class Selection(NamedTuple):
    """Whether routing selects the orchestrator for a task, and why."""

    selected: bool
    reason: str


def bucket(workflow: str, user_id: str) -> int:
    """Return the user's rollout bucket, 0 to 99. It is stable, so raising the percentage only adds users."""
    return int.from_bytes(hashlib.sha256(f"{workflow}:{user_id}".encode()).digest()[:8]) % 100


def select(config: RoutingConfig, workflow: str, user_id: str) -> Selection:
    """Decide whether the orchestrator is the candidate engine. Shadow mode selects as canary mode does."""
    if config.mode == "off":
        return Selection(False, "mode_off")
    if workflow not in config.workflows:
        return Selection(False, "workflow_not_allowlisted")
    if config.mode == "active":
        return Selection(True, "active")
    if user_id in config.users:
        return Selection(True, "user_allowlisted")
    if bucket(workflow, user_id) < config.rollout_percent:
        return Selection(True, "rollout_percent")
    return Selection(False, "canary_not_selected")


def nominate(config: RoutingConfig, kill_switch: bool, workflow: str, user_id: str) -> Selection:
    """Like `select`, but the kill switch and an emergency stop take precedence."""
    if kill_switch:
        return Selection(False, "kill_switch")
    # A task that is not shadowed keeps `select`'s reason, which tells readiness to expect no shadow result.
    if config.stopped and is_shadowed(config, kill_switch, workflow):
        return Selection(False, "stopped")
    return select(config, workflow, user_id)


def is_shadowed(config: RoutingConfig, kill_switch: bool, workflow: str) -> bool:
    """Whether a task that stays on Native also gets an observe-only run. This does not depend on the user."""
    return records_decision(config, kill_switch, workflow) and workflow in config.workflows


def records_decision(config: RoutingConfig, kill_switch: bool, workflow: str) -> bool:
    """Whether Portal reports its routing decision for this task as evidence.

    Code runs are reported even when not allowlisted, because leaving them out would inflate the rates.
    """
    return not kill_switch and config.mode != "off" and (workflow == CODE_RUN or workflow in config.workflows)


def dry_run_decision(selection: Selection) -> Decision:
    """Return a decision that names the candidate engine but leaves the task on Native."""
    return Decision(
        engine="native",
        candidate_engine="orchestrator" if selection.selected else "native",
        dry_run=True,
        handoff_allowed=False,
        reason=selection.reason,
    )


def allows_handoff(config: RoutingConfig) -> bool:
    return config.mode in ("canary", "active") and config.execution_enabled


def set_routing(routing: Routing, request: SetRouting) -> list[RoutingEvent]:
    return new_version(routing, request.expected_version, config_of(request), request.reason)


def roll_back(routing: Routing, request: RollBackRouting, earlier: Routing) -> list[RoutingEvent]:
    """`earlier` is routing as of `request.to_version`, or as of its latest version if that is lower."""
    if earlier.version != request.to_version:
        raise Refusal("not_found", f"toVersion: the versions so far are 0 to {routing.version}")
    config = replace(earlier.config, stopped=False, cancel_running=False)
    return new_version(routing, request.expected_version, config, request.reason, request.to_version)


def new_version(
    routing: Routing,
    expected: int,
    config: RoutingConfig,
    reason: str | None,
    rolled_back_to: int | None = None,
) -> list[RoutingEvent]:
    if routing.is_restoring:
        raise Refusal(
            "in_doubt", "the log was restored, so execution stays stopped; see `memind-orchestrator doubts`"
        )
    if (routing.version, routing.config) == (expected + 1, config):
        return []  # a retry of the change that made this version
    if routing.version != expected:
        raise version_conflict(routing)
    return [
        RoutingSet(
            version=expected + 1,
            mode=config.mode,
            workflow_allowlist=tuple(sorted(config.workflows)),
            user_count=len(config.users),
            rollout_percent=config.rollout_percent,
            execution_enabled=config.execution_enabled,
            rolled_back_to=rolled_back_to,
            reason=reason,
            private=UserIds(tuple(sorted(config.users))),
        )
    ]


def amend(routing: Routing, config: RoutingConfig, reason: str) -> tuple[RoutingEvent, ...]:
    """Make a version on the engine's own behalf. `RoutingSet` ends an emergency stop, so the stop is recorded again."""
    events = new_version(routing, routing.version, config, reason)
    if config.stopped:
        events.append(
            ExecutionStopped(routing.version + 2, config.cancel_running, f"still in force: {reason}")
        )
    return tuple(events)


def unlist(routing: Routing, user_id: str, reason: str) -> list[RoutingEvent]:
    """Remove a user from the allowlists of routing and of the gates, and change nothing else."""
    events: list[RoutingEvent] = []
    if user_id in routing.config.users:
        # This only narrows routing, and keeps the stop, so it need not wait until a restore is finished.
        config = replace(routing.config, users=routing.config.users - {user_id})
        events += amend(replace(routing, is_restoring=False), config, reason)
    if user_id in routing.allowed_users:
        others = tuple(routing.allowed_users - {user_id})
        request = SetGates(routing.gates.gates_version, reason, allowed_users=others)
        events += set_gates(routing.gates, request, engines=())
    return events


def version_conflict(routing: Routing) -> Refusal:
    return Refusal(
        "version_conflict", f"expectedVersion: routing is at version {routing.version}; read it again"
    )


def stop(routing: Routing, cancel_running: bool, reason: str | None = None) -> list[RoutingEvent]:
    """Make an emergency stop. It takes no expected version, so the operator need not read routing first."""
    if routing.config.stopped and (routing.config.cancel_running or not cancel_running):
        return []
    return [ExecutionStopped(routing.version + 1, cancel_running, reason)]
