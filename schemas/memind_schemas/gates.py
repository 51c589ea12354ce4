"""The gate settings: the command that changes them, their snapshot, and the engines that they start from."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta

from memind_schemas.base import Record, Request
from memind_schemas.fields import Count, Id, Reason, WorkspacePattern
from memind_schemas.pages import Query

Ids = Annotated[tuple[Id, ...], Meta(max_length=10_000)]
Workspaces = Annotated[tuple[WorkspacePattern, ...], Meta(max_length=10_000)]

LIMIT_DESCRIPTIONS = {
    "max_active_jobs": "How many jobs may be unfinished at one time.",
    "max_active_jobs_per_subject": "The same, for one user in one tenant.",
    "max_jobs_per_minute": "How many jobs may be admitted in any minute.",
    "lease_ms": "How long a new lease lasts without a heartbeat.",
    "worker_timeout_ms": "How long a worker counts as healthy after a heartbeat.",
    "apply_timeout_ms": "How long a committed job waits for a worker to apply it.",
}


class SetGates(Request):
    """Change the gate settings that are given, if the gates are still at `expectedVersion`.

    A list replaces the one in force, and `*` in it allows all.
    """

    expected_version: Count
    reason: Reason
    kill_switch: Literal["off"] | None = None
    """End the kill switch. This is refused while a running engine has it."""
    execution_enabled: bool | None = None
    executors: Annotated[tuple[Id, ...], Meta(max_length=1000)] | None = None
    allowed_tenants: Ids | None = None
    allowed_users: Ids | None = None
    allowed_workspaces: Workspaces | None = None
    max_active_jobs: Count | None = None
    max_active_jobs_per_subject: Count | None = None
    max_jobs_per_minute: Count | None = None
    lease_ms: Annotated[int, Meta(ge=100, le=3_600_000)] | None = None
    worker_timeout_ms: Annotated[int, Meta(ge=100, le=3_600_000)] | None = None
    apply_timeout_ms: Annotated[int, Meta(ge=100, le=86_400_000)] | None = None


class GetGates(Query):
    """Get the gate settings in force."""


class GateSettings(Record):
    """A value for each of the settings that `gates.set` changes."""

    execution_enabled: bool
    executors: tuple[str, ...]
    allowed_tenants: tuple[str, ...]
    allowed_users: tuple[str, ...]
    allowed_workspaces: tuple[str, ...]
    max_active_jobs: int
    max_active_jobs_per_subject: int
    max_jobs_per_minute: int
    lease_ms: int
    worker_timeout_ms: int
    apply_timeout_ms: int


class GatesSnapshot(GateSettings):
    """The gate settings in force."""

    version: int
    kill_switch: bool
    kill_switch_engines: tuple[str, ...]
    """The engines that hold the kill switch on. They may have stopped since."""
    overridden: tuple[str, ...]
    """The settings whose value comes from `gates.set`, and differs from the one that an engine last recorded."""


class EngineStatus(Record):
    """A running engine, whether it leads or stands by."""

    engine: str
    """Its `ENGINE_ID`, a slash, its process id and a random suffix."""
    kill_switch: bool
    last_seen_at: datetime


class Disagreement(Record):
    """A setting that the running engines were started with different values of."""

    setting: str
    groups: tuple[tuple[str, ...], ...]
    """The engines, grouped by their value."""
