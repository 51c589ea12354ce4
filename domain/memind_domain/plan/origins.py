"""Builds a new plan's `Origin` (its target, provenance and first ops) from a request, a template or a parent."""

from collections.abc import Iterable
from datetime import datetime

from msgspec import to_builtins
from msgspec.structs import replace

from memind_domain.plan import templates
from memind_domain.plan.catalogue import Catalogue
from memind_domain.plan.digest import digest_of
from memind_domain.plan.oplog import changes_for
from memind_domain.plan.quoting import choices
from memind_domain.plan.state import Plan, content_at, ops_at
from memind_schemas.errors import Refusal
from memind_schemas.plan.content import Lineage, Provenance, TemplateUse
from memind_schemas.plan.events import Origin
from memind_schemas.plan.issues import PlanRefusal
from memind_schemas.plan.ops import Change, Op
from memind_schemas.plan.requests import ClonePlan, CreatePlan, InstantiatePlan
from memind_schemas.plan.values import check_json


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
    """Copy the parent's ops. `completed` names the nodes that have succeeded in the parent's run."""
    if parent is None or parent.origin is None:
        raise PlanRefusal("source_missing", "parentId: no plan has this id")
    content, _ = content_at(parent, catalogue.tools, request.revision)
    lineage = Lineage(parent.id, digest_of(content), content.revision, tuple(sorted(completed)))
    provenance = replace(parent.origin.provenance, lineage=lineage)
    return Origin(parent.origin.target, provenance, ops_at(parent, request.revision))


def _first_ops(changes: list[Change], actor: str, now: datetime) -> tuple[Op, ...]:
    return tuple(
        Op(f"origin:{number}", actor, number, now, change) for number, change in enumerate(changes, 1)
    )
