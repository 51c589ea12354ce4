"""How a plan comes to be, and how it is edited.

Each `origin_of_*` prepares what `create` records, and may be slow. `create` and `edit` decide.
"""

from collections.abc import Iterable
from datetime import datetime

from msgspec import to_builtins
from msgspec.structs import replace

from memind_domain.plan import templates
from memind_domain.plan.catalogue import Catalogue
from memind_domain.plan.digest import canonical, digest_of
from memind_domain.plan.oplog import changes_for
from memind_domain.plan.quoting import choices, quote_name
from memind_domain.plan.state import Plan, content_at, ops_at
from memind_schemas.codec import encode
from memind_schemas.errors import Refusal
from memind_schemas.plan.content import Lineage, Provenance, TemplateUse
from memind_schemas.plan.events import Ops, Origin, PlanCreated, PlanEdited, PlanEvent
from memind_schemas.plan.issues import PlanRefusal
from memind_schemas.plan.ops import Change, Op
from memind_schemas.plan.requests import ClonePlan, CreatePlan, EditPlan, InstantiatePlan
from memind_schemas.plan.values import check_json

MAX_OPS = 10_000
MAX_OPS_BYTES = 8 * 1024 * 1024


def origin_of_request(request: CreatePlan, actor: str, now: datetime) -> Origin:
    check_json(to_builtins(request), "the plan")
    if len({node.id for node in request.nodes}) < len(request.nodes):
        raise Refusal("invalid_request", "nodes: two have the same id; give each its own")
    changes = changes_for(request.nodes, request.edges, request.bounds)
    return Origin(request.target, Provenance(request.request), _first_ops(changes, actor, now))


def origin_of_template(request: InstantiatePlan, catalogue: Catalogue, actor: str, now: datetime) -> Origin:
    template = catalogue.templates.get(request.template_id)
    if template is None:
        raise PlanRefusal("unknown_template", f"use one of {choices(catalogue.templates)}")
    nodes = templates.instantiate(template, request.args, catalogue.tools)
    ops = _first_ops(changes_for(nodes, template.edges, template.bounds), actor, now)
    return Origin(request.target, Provenance(template=TemplateUse(template.id, request.args)), ops)


def origin_of_clone(
    request: ClonePlan, parent: Plan | None, catalogue: Catalogue, completed: Iterable[str] = ()
) -> Origin:
    """`completed` names the nodes that have succeeded in the parent's run."""
    if parent is None or parent.origin is None:
        raise PlanRefusal("source_missing", "parentId: no plan has this id")
    content, _ = content_at(parent, catalogue.tools, request.revision)
    lineage = Lineage(parent.id, digest_of(content), content.revision, tuple(sorted(completed)))
    provenance = replace(parent.origin.provenance, lineage=lineage)
    return Origin(parent.origin.target, provenance, ops_at(parent, request.revision))


def _first_ops(changes: list[Change], actor: str, now: datetime) -> tuple[Op, ...]:
    return tuple(Op(f"origin:{place}", actor, place, now, change) for place, change in enumerate(changes, 1))


def create(existing: Plan | None, plan_id: str, origin: Origin) -> list[PlanEvent]:
    if existing is None:
        _check_room(len(origin.ops), len(encode(origin.ops)))
        return [PlanCreated(plan_id, len(origin.ops), origin.provenance.lineage, origin)]
    if existing.origin is None or _intent(existing.origin) != _intent(origin):
        raise PlanRefusal("duplicate_id", "planId: another plan has this id; use a new one")
    return []


def _intent(origin: Origin) -> bytes:
    """What a repeated request has in common with the first, though time has passed."""
    lineage = origin.provenance.lineage
    provenance = replace(origin.provenance, lineage=None)
    return canonical(
        [origin.target, provenance, lineage and lineage.parent_id, [op.change for op in origin.ops]]
    )


def edit(plan: Plan, request: EditPlan, actor: str, now: datetime) -> list[PlanEvent]:
    check_json(to_builtins(request), "edits")
    ops = _new_ops(plan, request, actor, now)
    if not ops:
        return []
    if plan.state != "editable":
        raise PlanRefusal("not_editable", f"the plan is {plan.state}; unfreeze it, or clone it if it has run")
    check_revision(plan, request.expected_revision)
    _check_room(plan.revision + len(ops), plan.ops_bytes + len(encode(ops)))
    return [PlanEdited(plan.revision + len(ops), Ops(ops))]


def _new_ops(plan: Plan, request: EditPlan, actor: str, now: datetime) -> tuple[Op, ...]:
    known = {op.op_id: op.change for op in plan.ops}
    clock = max((op.lamport for op in plan.ops), default=0)
    ops = []
    for sent in request.edits:
        if sent.op_id not in known:
            lamport = clock + 1 if sent.lamport is None else sent.lamport
            clock = max(clock, lamport)
            known[sent.op_id] = sent.change
            ops.append(Op(sent.op_id, actor, lamport, now, sent.change))
        elif canonical(known[sent.op_id]) != canonical(sent.change):
            raise PlanRefusal(
                "duplicate_op", f"opId {quote_name(sent.op_id)} names another change; use a new one"
            )
    return tuple(ops)


def check_revision(plan: Plan, expected: int | None) -> None:
    if expected not in (None, plan.revision):
        raise PlanRefusal("revision_moved", f"the plan is at revision {plan.revision}; read it again")


def _check_room(count: int, size: int) -> None:
    if count > MAX_OPS or size > MAX_OPS_BYTES:
        limit = f"{MAX_OPS} ops and {MAX_OPS_BYTES} bytes of them"
        raise Refusal("too_large", f"a plan holds at most {limit}; create a new one from its graph")
