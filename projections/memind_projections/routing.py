"""The `routing` read model: one row, the configuration in force."""

from memind_domain import routing
from memind_domain.stream import Stream
from memind_projections.snapshots import Snapshots
from memind_schemas.routing import RoutingSnapshot


class Routing(Snapshots):
    name = "routing"
    version = 1
    kinds = ("routing",)
    tables = ("routing",)
    filters = ("mode",)
    sees_private = True

    def snapshot(self, stream: Stream[routing.Routing]) -> RoutingSnapshot:
        return routing.snapshot(stream)
