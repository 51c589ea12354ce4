"""The `routing` read model: one row, the configuration in force."""

from memind_domain import routing
from memind_domain.log.stream import Stream
from memind_projections.snapshots import SnapshotProjection
from memind_schemas.routing import RoutingSnapshot


class RoutingProjection(SnapshotProjection):
    name = "routing"
    version = 2
    kinds = ("routing",)
    tables = ("routing",)
    filters = ("mode",)
    sees_private = True

    def snapshot(self, stream: Stream[routing.Routing]) -> RoutingSnapshot:
        return routing.snapshot(stream)
