"""Routing: its versions, and which tasks it selects. Portal and the engine both decide with `select`."""

import hashlib
from collections.abc import Collection
from datetime import datetime
from typing import ClassVar, NamedTuple

from msgspec.structs import replace

from memind_domain.log.stream import Stream
from memind_schemas.base import Record
from memind_schemas.errors import Refusal
from memind_schemas.routing import (
    ExecutionStopped,
    GatesConfigured,
    Mode,
    RollBackRouting,
    RoutingEvent,
    RoutingSet,
    RoutingSnapshot,
    SetRouting,
    UserIds,
)
from memind_schemas.runs import CODE_RUN, Decision

STREAM = "routing/current"


class RoutingConfig(Record):
    mode: Mode = "off"
    workflows: frozenset[str] = frozenset({CODE_RUN})
    users: frozenset[str] = frozenset()
    rollout_percent: int = 0
    execution_enabled: bool = False
    stopped: bool = False
    cancel_running: bool = False


class Routing(Record):
    is_open: ClassVar[bool] = True

    versions: tuple[RoutingConfig, ...] = (RoutingConfig(),)
    gates: GatesConfigured = GatesConfigured()
    allowed_users: frozenset[str] = frozenset()

    @property
    def version(self) -> int:
        return len(self.versions) - 1

    @property
    def config(self) -> RoutingConfig:
        return self.versions[-1]


class Selection(NamedTuple):
    selected: bool
    reason: str


def bucket(workflow: str, user_id: str) -> int:
    """0 to 99. It does not depend on the percentage, so raising that only adds users."""
    return int.from_bytes(hashlib.sha256(f"{workflow}:{user_id}".encode()).digest()[:8]) % 100


def select(config: RoutingConfig, workflow: str, user_id: str) -> Selection:
    """Whether the orchestrator is the candidate. Shadow asks what canary would, and hands nothing over."""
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
    """`select`, under the switches that stand above all routing."""
    if kill_switch:
        return Selection(False, "kill_switch")
    # Of a run that is not observed, the reason must say so: no outcome is awaited for it.
    if config.stopped and is_shadowed(config, kill_switch, workflow):
        return Selection(False, "stopped")
    return select(config, workflow, user_id)


def is_shadowed(config: RoutingConfig, kill_switch: bool, workflow: str) -> bool:
    """Whether a run that stays Native is shadowed. Who its user is makes no difference."""
    return records_decision(config, kill_switch, workflow) and workflow in config.workflows


def records_decision(config: RoutingConfig, kill_switch: bool, workflow: str) -> bool:
    """Whether its decision is evidence. A code run's is even when it is not listed, or the rates would flatter."""
    return not kill_switch and config.mode != "off" and (workflow == CODE_RUN or workflow in config.workflows)


def dry_run_decision(selection: Selection) -> Decision:
    """Native runs the task, whichever engine is the candidate."""
    return Decision(
        engine="native",
        candidate_engine="orchestrator" if selection.selected else "native",
        dry_run=True,
        handoff_allowed=False,
        reason=selection.reason,
    )


def allows_handoff(config: RoutingConfig) -> bool:
    return config.mode in ("canary", "active") and config.execution_enabled


def config_of(source: SetRouting | RoutingSnapshot) -> RoutingConfig:
    return RoutingConfig(
        mode=source.mode,
        workflows=frozenset(source.workflow_allowlist),
        users=frozenset(source.user_allowlist),
        rollout_percent=source.rollout_percent,
        execution_enabled=source.execution_enabled,
        stopped=isinstance(source, RoutingSnapshot) and source.stopped,
    )


def set_routing(routing: Routing, request: SetRouting) -> list[RoutingEvent]:
    return _change(routing, request.expected_version, config_of(request), None)


def roll_back(routing: Routing, request: RollBackRouting) -> list[RoutingEvent]:
    if request.to_version > routing.version:
        raise Refusal("not_found", f"toVersion: the versions so far are 0 to {routing.version}")
    config = replace(routing.versions[request.to_version], stopped=False, cancel_running=False)
    return _change(routing, request.expected_version, config, request.to_version)


def _change(
    routing: Routing, expected: int, config: RoutingConfig, rolled_back_to: int | None
) -> list[RoutingEvent]:
    if (routing.version, routing.config) == (expected + 1, config):
        return []  # a retry of the change that made this version
    if routing.version != expected:
        raise Refusal(
            "version_conflict", f"expectedVersion: routing is at version {routing.version}; read it again"
        )
    return [
        RoutingSet(
            version=expected + 1,
            mode=config.mode,
            workflow_allowlist=_listed(config.workflows),
            user_count=len(config.users),
            rollout_percent=config.rollout_percent,
            execution_enabled=config.execution_enabled,
            rolled_back_to=rolled_back_to,
            private=UserIds(_listed(config.users)),
        )
    ]


def stop(routing: Routing, cancel_running: bool) -> list[RoutingEvent]:
    """It takes no expected version: in an emergency, nobody should have to read first."""
    if routing.config.stopped and (routing.config.cancel_running or not cancel_running):
        return []
    return [ExecutionStopped(routing.version + 1, cancel_running)]


def evolve(routing: Routing | None, event: RoutingEvent, time: datetime) -> Routing:
    routing = routing or Routing()
    match event:
        case GatesConfigured():
            return replace(routing, gates=event, allowed_users=_users(event))
        case ExecutionStopped():
            config = replace(
                routing.config, execution_enabled=False, stopped=True, cancel_running=event.cancel_running
            )
        case RoutingSet():
            # Most changes leave a long allowlist as it was, and every version is kept.
            users = routing.config.users if routing.config.users == _users(event) else _users(event)
            workflows = frozenset(event.workflow_allowlist)
            config = RoutingConfig(
                event.mode, workflows, users, event.rollout_percent, event.execution_enabled
            )
    return replace(routing, versions=(*routing.versions, config))


def state_of(stream: Stream[Routing] | None) -> Routing:
    return stream.state if stream else Routing()


def snapshot(stream: Stream[Routing] | None) -> RoutingSnapshot:
    routing = state_of(stream)
    return RoutingSnapshot(
        version=routing.version,
        mode=routing.config.mode,
        workflow_allowlist=_listed(routing.config.workflows),
        user_allowlist=_listed(routing.config.users),
        rollout_percent=routing.config.rollout_percent,
        execution_enabled=routing.config.execution_enabled,
        stopped=routing.config.stopped,
        kill_switch=routing.gates.kill_switch,
        updated_at=stream.updated_at if stream else None,
        revision=stream.sequence if stream else 0,
        position=stream.position if stream else 0,
    )


def _users(event: RoutingSet | GatesConfigured) -> frozenset[str]:
    return frozenset(event.private.ids if event.private else ())


def _listed(names: Collection[str]) -> tuple[str, ...]:
    return tuple(sorted(names))
