"""Routes. A route is a string that identifies one run of a node by the edges that led to it."""

from collections.abc import Iterable

from memind_domain.plan.topology import Topology

RouteChunks = tuple[str, ...]
"""A route split into chunks, so that thousands of frames can share a long prefix in memory."""

_CHUNK_LENGTH = 512


def edge_segment(edge_id: str) -> str:
    return f"e{len(edge_id)}:{edge_id}"


def join_segment(join: str, edge_ids: Iterable[str]) -> str:
    return f"j{len(join)}:{join}({''.join(map(edge_segment, sorted(edge_ids)))})"


def extend_route(route_chunks: RouteChunks, segment: str) -> RouteChunks:
    if route_chunks and len(route_chunks[-1]) < _CHUNK_LENGTH:
        return (*route_chunks[:-1], route_chunks[-1] + segment)
    return (*route_chunks, segment)


class Routes:
    """Finds and checks the routes of one graph, each by a single walk back to the entry."""

    def __init__(self, topology: Topology) -> None:
        self._topology = topology
        self._endings: dict[str, list[tuple[str, str]]] = {}

    def _endings_of(self, node: str) -> list[tuple[str, str]]:
        """Each possible last segment of a route to `node`, with the node that precedes that segment."""
        if node not in self._endings:
            incoming = self._topology.incoming[node]
            if self._topology.nodes[node].kind != "join":
                self._endings[node] = [(edge_segment(edge.id), edge.source) for edge in incoming]
            else:
                segment = join_segment(node, (edge.id for edge in incoming))
                fork = self._topology.fork_of(node)
                self._endings[node] = [(segment, fork)] if fork else []
        return self._endings[node]

    def example(self, node: str) -> str:
        segments = []
        while endings := self._endings_of(node):
            segment, node = endings[0]
            segments.append(segment)
        return "".join(reversed(segments))

    def leads_to(self, node: str, route: str) -> bool:
        end = len(route)
        while end:
            for segment, previous in self._endings_of(node):
                if route.endswith(segment, 0, end):
                    node, end = previous, end - len(segment)
                    break
            else:
                return False
        return self._topology.nodes[node].kind == "entry"
