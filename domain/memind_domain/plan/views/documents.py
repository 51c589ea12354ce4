"""Builds the replies that show a plan: the full document for a reviewer, and outlines and excerpts for an agent."""

from collections import Counter
from collections.abc import Collection, Iterable

from memind_domain.plan.authority import unknown_effects
from memind_domain.plan.freeze.validation import Validation
from memind_domain.plan.quoting import choices
from memind_domain.plan.state import Plan
from memind_domain.plan.views.mermaid import mermaid
from memind_domain.plan.views.order import running_order
from memind_domain.plan.views.prose import prose
from memind_domain.plan.views.totals import limits
from memind_schemas.plan.issues import PlanRefusal
from memind_schemas.plan.ops import AddEdge, AddNode, Edit, NodeChange, RemoveNode
from memind_schemas.plan.replies import Excerpt, Outline, OutlineEntry, PlanDocument
from memind_schemas.plan.requests import Audience


def document(plan: Plan, validation: Validation, audience: Audience) -> PlanDocument:
    return PlanDocument(
        content=validation.content,
        digest=validation.digest,
        authority_set=validation.authority_set,
        issues=validation.issues,
        prose=prose(validation, audience),
        mermaid=mermaid(validation.content.graph),
        review_reason=plan.review_reason,
        unknown_effects=unknown_effects(validation.content),
        limits=limits(validation),
        running_order=tuple(running_order(validation.draft.topology)),
    )


def outline(validation: Validation) -> Outline:
    """One entry for each node, grouped by phase."""
    topology = validation.draft.topology
    issues = Counter(issue.node for issue in validation.issues)
    phases: dict[str | None, list[OutlineEntry]] = {}
    for name in running_order(topology):
        node = topology.nodes[name]
        tool = node.definition.get("tool")
        successors = tuple(edge.to for edge in topology.outgoing[name])
        entry = OutlineEntry(
            node.phase, name, node.kind, tool if isinstance(tool, str) else None, successors, issues[name]
        )
        phases.setdefault(node.phase, []).append(entry)
    return Outline(validation.content.revision, tuple(entry for phase in phases.values() for entry in phase))


def excerpt_by_name(validation: Validation, name: str) -> Excerpt:
    """The node with this id or, if there is none, the nodes of the phase with this name."""
    nodes = validation.content.graph.nodes
    ids = {node.id for node in nodes}
    if name in ids:
        return _excerpt(validation, {name})
    if in_phase := {node.id for node in nodes if node.phase == name}:
        return _excerpt(validation, in_phase)
    phases = {node.phase for node in nodes if node.phase}
    raise PlanRefusal("unknown_name", f"the nodes are {choices(ids)}, and the phases {choices(phases)}")


def excerpt_of_edits(validation: Validation, edits: Iterable[Edit]) -> Excerpt:
    """The current state of the nodes that these edits named."""
    names: set[str] = set()
    for edit in edits:
        if isinstance(edit.change, AddNode):
            names.add(edit.change.node.id)
        elif isinstance(edit.change, AddEdge):
            names |= {edit.change.edge.source, edit.change.edge.to}
        elif isinstance(edit.change, NodeChange | RemoveNode):
            names.add(edit.change.node_id)
    return _excerpt(validation, names)


def _excerpt(validation: Validation, names: Collection[str]) -> Excerpt:
    """These nodes with their edges and issues, and the issues that belong to no node."""
    graph = validation.content.graph
    edges = tuple(edge for edge in graph.edges if edge.source in names or edge.to in names)
    return Excerpt(
        revision=validation.content.revision,
        nodes=tuple(node for node in graph.nodes if node.id in names),
        edges=edges,
        neighbours=tuple(
            sorted({end for edge in edges for end in (edge.source, edge.to) if end not in names})
        ),
        issues=tuple(issue for issue in validation.issues if issue.node is None or issue.node in names),
    )
