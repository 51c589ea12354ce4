"""Folds a plan's ops into its graph. The result does not depend on the ops' order of arrival, or on duplicates."""

from collections import defaultdict
from collections.abc import Iterable

from msgspec.structs import replace

from memind_domain.plan.paths import assign
from memind_domain.plan.quoting import quote_name
from memind_schemas.plan.graph import Bounds, Edge, Graph, Node, Target
from memind_schemas.plan.issues import Issue
from memind_schemas.plan.ops import (
    AddEdge,
    AddNode,
    Change,
    NodeChange,
    Op,
    RemoveEdge,
    RemoveNode,
    SetBounds,
    SetNodeDefinition,
    SetNodeField,
    SetNodePhase,
    SetTarget,
)


def fold_ops(target: Target, ops: Iterable[Op]) -> tuple[Graph, list[Issue]]:
    """Return the graph, and issues for the ops that could not take effect as intended."""
    builder = _GraphBuilder(target)
    distinct = {(op.lamport, op.actor_id, op.op_id): op.change for op in ops}
    for order in sorted(distinct):
        builder.apply(distinct[order])
    return builder.finish()


def changes_for(nodes: Iterable[Node], edges: Iterable[Edge], bounds: Bounds | None) -> list[Change]:
    """The changes that build a whole graph."""
    changes: list[Change] = [*map(AddNode, nodes), *map(AddEdge, edges)]
    return [*changes, SetBounds(bounds)] if bounds else changes


class _GraphBuilder:
    """The mutable graph that changes are applied to, in order."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.bounds = Bounds()
        self.nodes: dict[str, Node] = {}
        self.edges: dict[str, Edge] = {}
        self.edges_at: defaultdict[str, list[Edge]] = defaultdict(list)
        """Every edge ever added, by node. It includes edges that were later removed or replaced."""
        self.contested_edges: set[str] = set()
        self.absent_nodes: set[str] = set()

    def apply(self, change: Change) -> None:
        match change:
            case AddEdge(edge):
                if self.edges.get(edge.id, edge) != edge:
                    self.contested_edges.add(edge.id)
                self.edges[edge.id] = edge
                self.edges_at[edge.source].append(edge)
                self.edges_at[edge.to].append(edge)
            case AddNode(node):
                self.nodes[node.id] = node
            case RemoveEdge(edge_id):
                self.remove_edge(edge_id)
            case SetBounds(bounds):
                self.bounds = bounds
            case SetTarget(target):
                self.target = target
            case RemoveNode(node_id):
                self.nodes.pop(node_id, None)
                for edge in self.edges_at.pop(node_id, ()):
                    if self.edges.get(edge.id) == edge:
                        self.remove_edge(edge.id)
            case _ if change.node_id in self.nodes:
                self.nodes[change.node_id] = _changed(self.nodes[change.node_id], change)
            case _:
                self.absent_nodes.add(change.node_id)

    def remove_edge(self, edge_id: str) -> None:
        self.edges.pop(edge_id, None)
        self.contested_edges.discard(edge_id)

    def finish(self) -> tuple[Graph, list[Issue]]:
        op_issues, edges = [], []
        for node_id in sorted(self.absent_nodes):
            message = "an edit named this node while it did not exist, and did nothing; check its definition"
            op_issues.append(Issue("unknown_node", "warning", message, node=node_id))
        for edge_id in sorted(self.contested_edges):
            message = "two different edges were given this id; remove it, then add each under its own"
            op_issues.append(Issue("duplicate_edge_id", "error", message, edge=edge_id))
        for edge in self.edges.values():
            if edge.source in self.nodes and edge.to in self.nodes:
                edges.append(edge)
            else:
                absent = edge.to if edge.source in self.nodes else edge.source
                message = f"there is no node {quote_name(absent)}, so the edge is left out; add one or remove the edge"
                op_issues.append(Issue("dangling_edge", "warning", message, edge=edge.id))
        return Graph(self.target, tuple(self.nodes.values()), tuple(edges), self.bounds), op_issues


def _changed(node: Node, change: NodeChange) -> Node:
    match change:
        case SetNodeField():
            return replace(node, definition=assign(node.definition, change.path, change.value))
        case SetNodeDefinition():
            return replace(node, definition=change.definition)
        case SetNodePhase():
            return replace(node, phase=change.phase)
