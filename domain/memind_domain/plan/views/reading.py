"""A plan whole for a reviewer, and a piece at a time for an agent."""

from collections import Counter
from collections.abc import Collection, Iterable

from memind_domain.plan.freeze.inspection import Inspection
from memind_domain.plan.quoting import choices
from memind_domain.plan.state import Plan
from memind_domain.plan.views.mermaid import mermaid
from memind_domain.plan.views.prose import prose
from memind_schemas.plan.issues import PlanRefusal
from memind_schemas.plan.ops import AddEdge, AddNode, Edit, NodeChange, RemoveNode
from memind_schemas.plan.replies import Excerpt, Outline, OutlineEntry, PlanDocument
from memind_schemas.plan.requests import Audience


def document(plan: Plan, inspection: Inspection, audience: Audience) -> PlanDocument:
    return PlanDocument(
        content=inspection.content,
        digest=inspection.digest,
        authority_set=inspection.authority_set,
        issues=inspection.issues,
        prose=prose(inspection, audience),
        mermaid=mermaid(inspection.content.graph),
        review_reason=plan.review_reason,
    )


def outline(inspection: Inspection) -> Outline:
    """One line a node, with each phase's nodes together."""
    shape = inspection.draft.shape
    issues = Counter(issue.node for issue in inspection.issues)
    phases: dict[str | None, list[OutlineEntry]] = {}
    for name in shape.depth_first:
        node = shape.nodes[name]
        tool = node.definition.get("tool")
        successors = tuple(edge.to for edge in shape.outgoing[name])
        entry = OutlineEntry(
            node.phase, name, node.kind, tool if isinstance(tool, str) else None, successors, issues[name]
        )
        phases.setdefault(node.phase, []).append(entry)
    return Outline(inspection.content.revision, tuple(entry for phase in phases.values() for entry in phase))


def read(inspection: Inspection, name: str) -> Excerpt:
    """The node of this name, or else the phase."""
    nodes = inspection.content.graph.nodes
    chosen = {node.id for node in nodes if node.id == name} or {
        node.id for node in nodes if node.phase == name
    }
    if not chosen:
        ids, phases = (
            choices(node.id for node in nodes),
            choices({node.phase for node in nodes if node.phase}),
        )
        raise PlanRefusal("unknown_name", f"the nodes are {ids}, and the phases {phases}")
    return _excerpt(inspection, chosen)


def touched(inspection: Inspection, edits: Iterable[Edit]) -> Excerpt:
    """The nodes that some edits named, as they now stand."""
    names: set[str] = set()
    for edit in edits:
        if isinstance(edit.change, AddNode):
            names.add(edit.change.node.id)
        elif isinstance(edit.change, AddEdge):
            names |= {edit.change.edge.source, edit.change.edge.to}
        elif isinstance(edit.change, NodeChange | RemoveNode):
            names.add(edit.change.node_id)
    return _excerpt(inspection, names)


def _excerpt(inspection: Inspection, names: Collection[str]) -> Excerpt:
    """With the issues of these nodes, and those that belong to no node."""
    graph = inspection.content.graph
    edges = tuple(edge for edge in graph.edges if edge.source in names or edge.to in names)
    return Excerpt(
        revision=inspection.content.revision,
        nodes=tuple(node for node in graph.nodes if node.id in names),
        edges=edges,
        neighbours=tuple(
            sorted({end for edge in edges for end in (edge.source, edge.to) if end not in names})
        ),
        issues=tuple(issue for issue in inspection.issues if issue.node is None or issue.node in names),
    )
