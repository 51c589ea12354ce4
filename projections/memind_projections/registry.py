"""Every read model, by the name of its projector."""

from memind_projections.jobs import Jobs
from memind_projections.plans import Plans
from memind_projections.projection import Projection
from memind_projections.readiness import Readiness
from memind_projections.routing import Routing
from memind_projections.runs import Runs
from memind_projections.shadow import Shadow

PROJECTIONS: dict[str, type[Projection]] = {
    kind.name: kind for kind in (Runs, Jobs, Routing, Shadow, Readiness, Plans)
}
