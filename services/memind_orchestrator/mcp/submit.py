"""`submit_plan`: creates or replaces a whole plan, and freezes it."""

from uuid import uuid4

from memind_domain.plan.digest import canonical
from memind_orchestrator.client import Client
from memind_schemas.base import Request
from memind_schemas.errors import Refusal
from memind_schemas.fields import Count, Label
from memind_schemas.plan import ops
from memind_schemas.plan.graph import Bounds, Edge, Node, Target
from memind_schemas.plan.replies import CheckedPlan, PlanDocument
from memind_schemas.plan.requests import CreatePlan, EditPlan


class SubmitPlan(Request):
    """A whole plan, or only the id of one that is already written."""

    plan_id: Label
    target: Target | None = None
    request: str | None = None
    nodes: tuple[Node, ...] = ()
    edges: tuple[Edge, ...] = ()
    bounds: Bounds | None = None
    expected_revision: Count | None = None


async def submit(client: Client, sent: SubmitPlan) -> CheckedPlan:
    revision = sent.expected_revision
    has_content = sent != SubmitPlan(sent.plan_id, expected_revision=revision)
    if has_content:
        if sent.target is None or not sent.nodes:
            raise Refusal("invalid_request", "send `target`, `nodes` and `edges` together, or only `planId`")
        plan = CreatePlan(sent.plan_id, sent.target, sent.request, sent.nodes, sent.edges, sent.bounds)
        revision = await _write(client, plan, revision)
    return await client.freeze_plan(sent.plan_id, revision)


async def _write(client: Client, plan: CreatePlan, expected_revision: int | None) -> int:
    """Make the stored plan equal to this one, and return its revision."""
    try:
        if (reply := await client.create_plan(plan)).created:
            return reply.revision
    except Refusal as refusal:
        if refusal.code != "idempotency_conflict":
            raise
    stored = await client.get_plan(plan.plan_id, audience="model")
    # Agents share one token, so only the request tells a corrected plan from another agent's plan.
    if plan.request != stored.content.provenance.request:
        raise Refusal(
            "idempotency_conflict",
            "a plan for another request has this planId; use a new one, or to replace that plan send its `request`",
        )
    revision = stored.content.revision if expected_revision is None else expected_revision
    if not (changes := _changes(stored, plan)):
        return revision
    status = await client.plan_status(plan.plan_id)
    # An approved plan stays frozen, so that only the `unfreeze_plan` tool drops an approval.
    if status.state == "reviewable" and status.revision == revision:
        await client.unfreeze_plan(plan.plan_id, stored.digest)
    edits = tuple(ops.Edit(uuid4().hex, change) for change in changes)
    return (await client.edit_plan(EditPlan(plan.plan_id, edits, revision))).revision


def _changes(stored: PlanDocument, plan: CreatePlan) -> list[ops.Change]:
    graph, bounds = stored.content.graph, plan.bounds or Bounds()
    nodes = {node.id: canonical(node) for node in graph.nodes}
    changes: list[ops.Change] = [
        *map(ops.RemoveNode, sorted(nodes.keys() - {node.id for node in plan.nodes})),
        *(ops.AddNode(node) for node in plan.nodes if nodes.get(node.id) != canonical(node)),
    ]
    # The graph leaves out an edge that names a missing node, but an issue names it. The order of edges matters.
    faulty = {issue.edge for issue in stored.issues if issue.edge}
    if faulty or graph.edges != plan.edges:
        changes += map(ops.RemoveEdge, sorted(faulty | {edge.id for edge in graph.edges}))
        changes += map(ops.AddEdge, plan.edges)
    if graph.target != plan.target:
        changes.append(ops.SetTarget(plan.target))
    if graph.bounds != bounds:
        changes.append(ops.SetBounds(bounds))
    return changes
