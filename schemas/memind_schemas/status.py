"""The reply of `/v1/status`: the gates, unfinished work, and how far the read models lag."""

from typing import Literal

from memind_schemas.base import Record
from memind_schemas.execution import Gate
from memind_schemas.gates import Disagreement, EngineStatus
from memind_schemas.jobs import JobStatus
from memind_schemas.pages import Query
from memind_schemas.routing import Mode
from memind_schemas.runs import RunStatus
from memind_schemas.workers import Fleet


class GetStatus(Query):
    """Get the deployment's status. It does not wait for any projector, and contains nothing private."""


class GateStatus(Record):
    gate: Gate
    state: Literal["open", "closed", "per_run"]
    """`open` means that at least some runs pass. `per_run` means that it depends on each request."""
    detail: str
    temporary: bool = False
    """Whether it is closed only by the current load, and so opens again without a change of settings."""
    partial: bool = False
    """Whether it is open, but stops every code run, or every run of one executor. `detail` says which."""


class RoutingSummary(Record):
    """Routing, without the user allowlist."""

    version: int
    mode: Mode
    workflow_allowlist: tuple[str, ...]
    user_count: int
    rollout_percent: int
    execution_enabled: bool
    stopped: bool
    kill_switch: bool
    revision: int
    restoring: bool = False
    """The log was found to have gone back, and no operator has finished the restore."""
    effect: str = ""
    """What becomes of Portal's tasks, in a sentence."""


class ProjectorStatus(Record):
    name: str
    position: int
    lag: int
    """How many events in the log the projector has not processed yet."""
    lag_seconds: float
    """The age of the oldest unprocessed event."""


class Status(Record):
    routing: RoutingSummary
    gates: list[GateStatus]
    runs: dict[RunStatus, int]
    """Unfinished runs by status. Like `jobs`, it comes from a read model, which may lag."""
    jobs: dict[JobStatus, int]
    fleet: Fleet
    projectors: list[ProjectorStatus]
    position: int
    executors: tuple[str, ...] = ()
    """The executors that the gates allow."""
    executors_without_worker: tuple[str, ...] = ()
    """The allowed executors that no healthy worker offers in an allowed workspace."""
    engines: tuple[EngineStatus, ...] = ()
    disagreements: tuple[Disagreement, ...] = ()
    runs_in_doubt: int = 0
