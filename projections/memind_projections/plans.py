"""The `plans` read model."""

from memind_domain.log.stream import Stream
from memind_domain.plan.state import Plan
from memind_projections.snapshots import SnapshotProjection
from memind_schemas.plan.replies import PlanSummary


class PlansProjection(SnapshotProjection):
    name = "plans"
    version = 2
    kinds = ("plan",)
    tables = ("plans",)
    filters = ("stage", "run_id")

    def snapshot(self, stream: Stream[Plan]) -> PlanSummary:
        plan = stream.state
        return PlanSummary(
            plan.id,
            plan.state,
            plan.digest,
            stream.sequence,
            stream.position,
            plan.last_review,
            plan.run_id,
            stream.created_at,
            stream.updated_at,
        )
