"""What `/v1/status` answers: the gates, the work in hand, and how current the read models are."""

from typing import Literal

from memind_schemas.base import Record
from memind_schemas.execution import Gate
from memind_schemas.jobs import JobStatus
from memind_schemas.pages import Query
from memind_schemas.routing import Mode
from memind_schemas.runs import RunStatus
from memind_schemas.workers import Fleet


class GetStatus(Query):
    """The deployment as it stands. It waits for no projector, and holds nothing private."""


class GateStatus(Record):
    gate: Gate
    state: Literal["open", "closed", "per_run"]
    """`open` lets some runs through, perhaps not all. `per_run` is up to each request."""
    detail: str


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


class ProjectorStatus(Record):
    name: str
    position: int
    lag: int
    """Events in the log that it has not looked at yet."""
    lag_seconds: float
    """The age of the oldest of them."""


class Status(Record):
    routing: RoutingSummary
    gates: list[GateStatus]
    runs: dict[RunStatus, int]
    """Like `jobs`, only the states that are not terminal, and as far as the read model has come."""
    jobs: dict[JobStatus, int]
    fleet: Fleet
    projectors: list[ProjectorStatus]
    position: int
