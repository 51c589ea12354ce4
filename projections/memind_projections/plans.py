"""The `plans` read model."""

from memind_domain.plan.state import Plan
from memind_domain.stream import Stream
from memind_projections.snapshots import Snapshots
from memind_schemas.plan.replies import PlanSummary


class Plans(Snapshots):
    name = "plans"
    version = 1
    kinds = ("plan",)
    tables = ("plans",)
    filters = ("stage",)

    def snapshot(self, stream: Stream[Plan]) -> PlanSummary:
        plan = stream.state
        return PlanSummary(plan.id, plan.state, plan.digest, stream.sequence, stream.position)
