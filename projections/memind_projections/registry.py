"""Every read model, by the name of its projector."""

from memind_projections.jobs import JobsProjection
from memind_projections.plans import PlansProjection
from memind_projections.projection import Projection
from memind_projections.readiness import ReadinessProjection
from memind_projections.routing import RoutingProjection
from memind_projections.runs import RunsProjection
from memind_projections.shadow import ShadowProjection

PROJECTIONS: dict[str, type[Projection]] = {
    kind.name: kind
    for kind in (
        RunsProjection,
        JobsProjection,
        RoutingProjection,
        ShadowProjection,
        ReadinessProjection,
        PlansProjection,
    )
}
