"""The projection streams, and the message that each carries."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from memind_schemas import reads
from memind_schemas.base import Record
from memind_schemas.jobs import JobSnapshot
from memind_schemas.metrics import ShadowMetrics
from memind_schemas.plan.replies import PlanSummary
from memind_schemas.readiness import Readiness
from memind_schemas.routing import RoutingSnapshot
from memind_schemas.runs import RunSnapshot

StateT = TypeVar("StateT")

CURRENT = "current"
"""The key of a feed that has only one."""


class Update(Record, Generic[StateT]):
    key: str
    position: int
    revision: int
    """Rises for each key. An update may come twice: drop one whose revision is not higher."""
    state: StateT | None
    """What the matching GET returns, or null once deleted."""


@dataclass(frozen=True)
class Feed(Generic[StateT]):
    name: str
    state: type[StateT]
    single: reads.Read[Any, Any]
    """The read that gives one key's present state."""
    listing: reads.Read[Any, Any] | None = None
    key_field: str | None = None

    def update(self, state: Any) -> Update[StateT]:
        """What the stream carries for a state that a read gave."""
        key = getattr(state, self.key_field) if self.key_field else CURRENT
        return Update(key, state.position, state.revision, state)


RUNS = Feed("runs", RunSnapshot, reads.GET_RUN, reads.LIST_RUNS, "run_id")
JOBS = Feed("jobs", JobSnapshot, reads.GET_JOB, reads.LIST_JOBS, "job_id")
PLANS = Feed("plans", PlanSummary, reads.PLAN_SUMMARY, reads.LIST_PLANS, "plan_id")
ROUTING = Feed("routing", RoutingSnapshot, reads.GET_ROUTING)
SHADOW = Feed("shadow", ShadowMetrics, reads.SHADOW_METRICS)
READINESS = Feed("readiness", Readiness, reads.CANARY_READINESS)

FEEDS: tuple[Feed[Any], ...] = (RUNS, JOBS, PLANS, ROUTING, SHADOW, READINESS)
