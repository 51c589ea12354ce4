"""Routing: the versioned configuration, and the engine's gate settings, which take precedence over it."""

from datetime import datetime
from typing import Annotated, ClassVar, Literal

from msgspec import UNSET, Meta, UnsetType, field

from memind_schemas.base import Event, Record, Request
from memind_schemas.fields import Count, Id, Label, Reason

Mode = Literal["off", "shadow", "canary", "active"]

RestoreCause = Literal["restored_backup", "events_missing"]
"""How the log was found to have gone back: it was loaded from a dump, or it lacks an event that was committed."""

RESTORE_CAUSES: dict[RestoreCause, str] = {
    "restored_backup": "it was restored from a backup",
    "events_missing": "it lacks events that were committed",
}


# These requests omit their defaults, so that an engine from before `reason` accepts one that gives none.
class SetRouting(Request, omit_defaults=True):
    """Replace the routing, if it is still at `expectedVersion`. This also ends an emergency stop."""

    # 10,000 ids of 64 characters fit, and so does the snapshot on its feed.
    MAX_BYTES: ClassVar[int] = 768 * 1024

    expected_version: Count
    mode: Mode
    workflow_allowlist: Annotated[tuple[Label, ...], Meta(max_length=100)] = ("code-run-v1",)
    user_allowlist: Annotated[tuple[Id, ...], Meta(max_length=10_000)] = ()
    rollout_percent: Annotated[int, Meta(ge=0, le=100)] = 0
    execution_enabled: bool = False
    reason: Reason | None = None


class RollBackRouting(Request, omit_defaults=True):
    """Make an earlier version's configuration current again, as a new version."""

    expected_version: Count
    to_version: Count
    reason: Reason | None = None


class StopExecution(Request, omit_defaults=True):
    """Emergency stop: decline every run that has not started, and every new run until routing is set again."""

    cancel_running: bool = False
    reason: Reason | None = None


class RoutingSnapshot(Record):
    """The current routing configuration."""

    version: int
    mode: Mode
    workflow_allowlist: tuple[str, ...]
    user_allowlist: tuple[str, ...]
    rollout_percent: int
    execution_enabled: bool
    stopped: bool
    """An emergency stop is in force."""
    kill_switch: bool
    """An engine's `KILL_SWITCH` setting is on, so every run stays Native regardless of the other fields."""
    updated_at: datetime | None
    revision: int
    position: int


class UserIds(Record):
    ids: tuple[str, ...]


class RoutingSet(Event):
    TYPE = "routing_set"

    version: int
    mode: Mode
    workflow_allowlist: tuple[str, ...]
    user_count: int
    rollout_percent: int
    execution_enabled: bool
    rolled_back_to: int | None = None
    reason: str | None = None
    private: UserIds | UnsetType = UNSET


class ExecutionStopped(Event):
    TYPE = "execution_stopped"

    version: int
    cancel_running: bool
    reason: str | None = None


class PrivateGates(Record):
    ids: tuple[str, ...]
    """The allowed users."""
    recorded: dict[str, str] = field(default_factory=dict)
    """For each setting, a digest of the value that an engine last recorded. If absent, it is the value in force."""


class GatesConfigured(Event):
    """These gate settings are now in force. Until the first such event, the gates are closed."""

    TYPE = "gates_configured"

    kill_switch: bool = False
    execution_enabled: bool = False
    executors: tuple[str, ...] = ()
    allowed_tenants: tuple[str, ...] = ()
    allowed_workspaces: tuple[str, ...] = ()
    max_active_jobs: int = 100
    max_active_jobs_per_subject: int = 10
    max_jobs_per_minute: int = 600
    lease_ms: int = 30_000
    worker_timeout_ms: int = 30_000
    apply_timeout_ms: int = 600_000
    gates_version: int = 0
    """0 in the events of release 0.1.0, which also lack the next four fields."""
    changed: tuple[str, ...] = ()
    reason: str = ""
    allowed_user_count: int = 0
    kill_switch_engines: tuple[str, ...] = ()
    private: PrivateGates | UnsetType = UNSET


class RestoreDetected(Event):
    """The log was found to have gone back. Until `restore_finished`, a run that it lacks may have run."""

    TYPE = "restore_detected"

    restore_id: str
    cause: RestoreCause
    last_event_at: datetime | None


class RestoreFinished(Event):
    TYPE = "restore_finished"

    reason: str
    runs_in_doubt: int
    approvals_kept: bool = False


RoutingEvent = RoutingSet | ExecutionStopped | GatesConfigured | RestoreDetected | RestoreFinished
