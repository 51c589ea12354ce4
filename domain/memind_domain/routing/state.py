"""Routing's state, and the fold of its events."""

from datetime import datetime
from typing import ClassVar

from msgspec.structs import replace

from memind_domain.log.stream import Stream, StreamKind
from memind_schemas.base import Record
from memind_schemas.routing import (
    ExecutionStopped,
    GatesConfigured,
    Mode,
    RestoreDetected,
    RestoreFinished,
    RoutingEvent,
    RoutingSet,
    RoutingSnapshot,
    SetRouting,
)
from memind_schemas.runs import CODE_RUN


class RoutingConfig(Record):
    """One version of the routing configuration."""

    mode: Mode = "off"
    workflows: frozenset[str] = frozenset({CODE_RUN})
    users: frozenset[str] = frozenset()
    rollout_percent: int = 0
    execution_enabled: bool = False
    stopped: bool = False
    cancel_running: bool = False


class Routing(Record):
    """The routing configuration in force, and the gate settings. Earlier versions are only in the log."""

    is_open: ClassVar[bool] = True

    version: int = 0
    config: RoutingConfig = RoutingConfig()
    gates: GatesConfigured = GatesConfigured()
    allowed_users: frozenset[str] = frozenset()
    last_restore: RestoreDetected | None = None
    is_restoring: bool = False
    """Whether no operator has finished `last_restore` yet."""
    approvals_void_until: datetime | None = None
    """An approval given by this time may have been used or withdrawn in a part of the log that was lost."""


def config_of(source: SetRouting | RoutingSnapshot) -> RoutingConfig:
    return RoutingConfig(
        mode=source.mode,
        workflows=frozenset(source.workflow_allowlist),
        users=frozenset(source.user_allowlist),
        rollout_percent=source.rollout_percent,
        execution_enabled=source.execution_enabled,
        stopped=isinstance(source, RoutingSnapshot) and source.stopped,
    )


def evolve(routing: Routing | None, event: RoutingEvent, time: datetime) -> Routing:
    routing = routing or Routing()
    match event:
        case GatesConfigured():
            return replace(routing, gates=event, allowed_users=_users(event))
        case RestoreDetected():
            return replace(routing, last_restore=event, is_restoring=True)
        case RestoreFinished():
            if routing.last_restore and not event.approvals_kept:
                routing = replace(routing, approvals_void_until=routing.last_restore.last_event_at)
            return replace(routing, is_restoring=False)
        case ExecutionStopped():
            config = replace(
                routing.config, execution_enabled=False, stopped=True, cancel_running=event.cancel_running
            )
        case RoutingSet():
            workflows = frozenset(event.workflow_allowlist)
            config = RoutingConfig(
                event.mode, workflows, _users(event), event.rollout_percent, event.execution_enabled
            )
    return replace(routing, version=event.version, config=config)


KIND = StreamKind[Routing, RoutingEvent]("routing", evolve)
STREAM = KIND.stream_of("current")


def state_of(stream: Stream[Routing] | None) -> Routing:
    return stream.state if stream else Routing()


def snapshot(stream: Stream[Routing] | None) -> RoutingSnapshot:
    routing = state_of(stream)
    return RoutingSnapshot(
        version=routing.version,
        mode=routing.config.mode,
        workflow_allowlist=tuple(sorted(routing.config.workflows)),
        user_allowlist=tuple(sorted(routing.config.users)),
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
