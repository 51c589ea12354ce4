"""Renders a plan as the prose that a reviewer approves.

All text from the plan's author must pass through `quote` or `quote_name`.
"""

from collections.abc import Iterator
from itertools import chain

from memind_domain.plan.execution.state import Execution
from memind_domain.plan.freeze.draft import Draft
from memind_domain.plan.freeze.validation import Validation
from memind_domain.plan.quoting import quote, quote_name
from memind_domain.plan.views.descriptions import describe_duration, describe_node, describe_tool
from memind_domain.plan.views.history import History
from memind_domain.plan.views.order import running_order
from memind_domain.plan.views.totals import describe_grants
from memind_schemas.plan.content import Content
from memind_schemas.plan.graph import Edge
from memind_schemas.plan.issues import Issue
from memind_schemas.plan.requests import Audience

_WHEN = {
    "always": "on success",
    "match": "if it holds",
    "no_match": "if it does not hold",
    "default": "if no edge fits the verdict",
    "error": "on failure, the run goes on",
}


def prose(validation: Validation, audience: Audience) -> str:
    return "\n".join(lines(validation, audience)) + "\n"


def lines(validation: Validation, audience: Audience, run: Execution | None = None) -> Iterator[str]:
    """The prose, a line at a time. Given a run, it includes what happened, and can be too large for memory."""
    content, draft = validation.content, validation.draft
    history = History(run, draft) if run else None
    yield from _heading(content, validation.digest)
    if history:
        yield from history.outcome()
    for number, node in enumerate(running_order(draft.topology), 1):
        title, *details = _node(draft, node)
        yield from ("", f"{number}. {title}")
        yield from (f"   {line}" for line in chain(details, history.of_node(node) if history else ()))
    for tool in content.tools:
        yield from ("", *describe_tool(tool))
    if validation.issues:
        yield from ("", "Issues", *(f"   {_issue(issue)}" for issue in validation.issues))
    if audience == "operator":
        yield from ("", *describe_grants(validation))


def _heading(content: Content, digest: str) -> Iterator[str]:
    target, bounds, origin = content.graph.target, content.graph.bounds, content.provenance
    yield f"Plan {quote_name(content.plan_id)}, revision {content.revision}"
    yield f"Digest {digest}"
    yield f"Acts for tenant {quote(target.tenant_id)} in workspace {quote(target.workspace)}."
    if target.model is not None:
        yield f"Reason steps ask the model {quote(target.model)}."
    yield (
        f"At most {bounds.max_nodes} nodes, {bounds.max_edges} edges, {bounds.max_encoded_bytes} bytes "
        f"and {bounds.max_steps} steps, {bounds.max_concurrent_frames} at a time."
    )
    if limit := content.max_halt_ms:
        yield f"If its run halts, it keeps the workspace for {describe_duration(limit)}, and then lets other runs in."
    if origin.request is not None:
        yield f"Its author says it was asked for: {quote(origin.request)}"
    if origin.template:
        yield f"Began as the template {quote_name(origin.template.template_id)} with {quote(origin.template.args)}."
    if lineage := origin.lineage:
        yield f"Cloned from {quote_name(lineage.parent_id)}, revision {lineage.revision}, digest {lineage.digest}."
        if lineage.completed_at_clone:
            repeated = ", ".join(map(quote_name, lineage.completed_at_clone))
            yield f"WARNING: these completed there, and run again if they are still here: {repeated}."


def _node(draft: Draft, name: str) -> Iterator[str]:
    topology, node = draft.topology, draft.topology.nodes[name]
    phase = "" if node.phase is None else f", in phase {quote(node.phase)}"
    yield f"{quote_name(name)} ({node.kind}){phase}"
    if name not in topology.reachable:
        yield "UNREACHABLE: no route leads here."
    elif topology.executions[name] > 1:
        yield f"Can run more than once: {topology.executions[name]} routes lead here; each one taken runs it."
    yield from describe_node(draft, name)
    edges = topology.outgoing[name]
    yield from map(_edge, edges)
    if node.kind not in ("entry", "join", "wait") and all(edge.handle != "error" for edge in edges):
        yield "On failure, the run halts."


def _edge(edge: Edge) -> str:
    when = _WHEN.get(edge.handle) or f"on {quote_name(edge.handle)}"
    return f"→ {quote_name(edge.to)} by edge {quote_name(edge.id)}: {when}"


def _issue(issue: Issue) -> str:
    places = (
        f" at {kind} {quote_name(at)}" for kind, at in (("node", issue.node), ("edge", issue.edge)) if at
    )
    return f"{issue.severity} {issue.code}{''.join(places)}: {issue.message}"
