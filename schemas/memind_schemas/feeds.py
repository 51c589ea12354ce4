"""The feeds: one stream of updates for each published read model."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from memind_schemas import reads
from memind_schemas.base import Record
from memind_schemas.canary import CanaryVerdict
from memind_schemas.jobs import JobSnapshot
from memind_schemas.metrics import ShadowMetrics
from memind_schemas.plan.replies import PlanSummary
from memind_schemas.readiness import Readiness
from memind_schemas.routing import RoutingSnapshot
from memind_schemas.runs import RunSnapshot

StateT = TypeVar("StateT")

CURRENT = "current"
"""The key used by feeds that have a single state, such as routing."""


class Update(Record, Generic[StateT]):
    """The new state of one key in a feed."""

    key: str
    position: int
    revision: int
    """Increases with each update of a key. An update may arrive twice, so drop one whose revision is not higher."""
    state: StateT | None
    """The same body as the matching GET returns. Null if it has been deleted."""


@dataclass(frozen=True)
class Feed(Generic[StateT]):
    """Describes one feed: the type of its state, and the reads that return its current state."""

    name: str
    state: type[StateT]
    single: reads.Read[Any, Any]
    """The read that returns the current state of one key."""
    listing: reads.Read[Any, Any] | None = None
    key_field: str | None = None

    def update(self, state: Any) -> Update[StateT]:
        """Wrap the result of a read as an update of this feed."""
        key = getattr(state, self.key_field) if self.key_field else CURRENT
        return Update(key, state.position, state.revision, state)


RUNS = Feed("runs", RunSnapshot, reads.GET_RUN, reads.LIST_RUNS, "run_id")
JOBS = Feed("jobs", JobSnapshot, reads.GET_JOB, reads.LIST_JOBS, "job_id")
PLANS = Feed("plans", PlanSummary, reads.PLAN_SUMMARY, reads.LIST_PLANS, "plan_id")
ROUTING = Feed("routing", RoutingSnapshot, reads.GET_ROUTING)
SHADOW = Feed("shadow", ShadowMetrics, reads.SHADOW_METRICS)
READINESS = Feed("readiness", Readiness, reads.CANARY_READINESS)
CANARY = Feed("canary", CanaryVerdict, reads.CANARY_VERDICT)

FEEDS: tuple[Feed[Any], ...] = (RUNS, JOBS, PLANS, ROUTING, SHADOW, READINESS, CANARY)
