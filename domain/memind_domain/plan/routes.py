"""A route names one execution of a node, by the edges that led to it."""

from collections.abc import Iterable, Iterator

from memind_domain.plan.shape import Shape


def edge_segment(edge_id: str) -> str:
    return f"e{len(edge_id)}:{edge_id}"


def join_segment(join: str, edge_ids: Iterable[str]) -> str:
    return f"j{len(join)}:{join}({''.join(map(edge_segment, sorted(edge_ids)))})"


def output_key(node: str, route: str) -> str:
    return f"{node}:{route}"


class Routes:
    """Questions about one graph's routes. Each answer takes a single walk back towards the entry."""

    def __init__(self, shape: Shape) -> None:
        self._shape = shape
        self._known = {(entry, "") for entry in shape.entries}

    def _last_segments(self, node: str) -> Iterator[tuple[str, str]]:
        """Each way that a route to `node` can end, with the node that the rest of it leads to."""
        incoming = self._shape.incoming[node]
        if self._shape.nodes[node].kind != "join":
            yield from ((edge_segment(edge.id), edge.source) for edge in incoming)
        elif fork := self._shape.fork_of(node):
            yield join_segment(node, (edge.id for edge in incoming)), fork

    def example(self, node: str) -> str:
        route = ""
        while last := next(self._last_segments(node), None):
            route, node = last[0] + route, last[1]
        return route

    def leads_to(self, node: str, route: str) -> bool:
        walked = []
        while (node, route) not in self._known:
            walked.append((node, route))
            for segment, previous in self._last_segments(node):
                if route.endswith(segment):
                    node, route = previous, route.removesuffix(segment)
                    break
            else:
                return False
        self._known.update(walked)
        return True
