"""The order in which a plan's nodes are shown."""

from memind_domain.plan.topology import Topology


def running_order(topology: Topology) -> list[str]:
    """Each node after all that lead to it, with a route kept together, and a failure's route after the others.

    Unreachable nodes come last.
    """
    awaited = {name: {edge.id for edge in edges} for name, edges in topology.incoming.items()}
    ready = [name for name in reversed(topology.entries) if not awaited[name]]
    order: dict[str, None] = {}
    while ready:
        name = ready.pop()
        order[name] = None
        edges = sorted(topology.outgoing[name], key=lambda edge: edge.handle == "error")
        for edge in reversed(edges):
            awaited[edge.to].discard(edge.id)
            if not awaited[edge.to] and edge.to not in order:
                ready.append(edge.to)
    return list(order | dict.fromkeys(topology.depth_first))
