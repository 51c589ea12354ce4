"""Decides a plan's events: create, edit, freeze, and reserve its one run. `review` has the rest.

A plan goes from editable to reviewable to executable. A repeated command records nothing.
"""

from datetime import datetime

import msgspec
from msgspec import to_builtins
from msgspec.structs import replace

from memind_domain.plan.catalogue import Catalogue, changed_tools
from memind_domain.plan.digest import canonical
from memind_domain.plan.fields import strict_violations
from memind_domain.plan.freeze.validation import Validation
from memind_domain.plan.quoting import choices, quote_name
from memind_domain.plan.state import Plan
from memind_schemas.codec import count_values, encode
from memind_schemas.errors import Refusal
from memind_schemas.execution import PlanInvocation
from memind_schemas.plan.content import Content
from memind_schemas.plan.definitions import Entry
from memind_schemas.plan.events import (
    Frozen,
    Ops,
    Origin,
    PlanCreated,
    PlanEdited,
    PlanEvent,
    PlanFrozen,
    PlanRunClaimed,
    PlanUnfrozen,
)
from memind_schemas.plan.issues import PlanRefusal
from memind_schemas.plan.ops import Op
from memind_schemas.plan.requests import EditPlan, FreezePlan, UnfreezePlan
from memind_schemas.plan.values import check_json

MAX_OPS = 10_000
MAX_OPS_BYTES = 8 * 1024 * 1024
MAX_OPS_VALUES = 400_000
"""A small JSON value takes many times its text in memory, so values are limited as well as bytes."""
MAX_FREEZES = 100
"""Each freeze stores a copy of the plan."""


def create(existing: Plan | None, plan_id: str, origin: Origin) -> list[PlanEvent]:
    if existing is None:
        _check_size(Plan(plan_id, 0, None), origin.ops)
        return [PlanCreated(plan_id, len(origin.ops), origin.provenance.lineage, origin)]
    if existing.origin is None or _fingerprint(existing.origin) != _fingerprint(origin):
        raise PlanRefusal("duplicate_id", "planId: another plan has this id; use a new one")
    return []


def _fingerprint(origin: Origin) -> bytes:
    """The parts of an origin that are the same when a request is retried: no times, no parent's state."""
    lineage = origin.provenance.lineage
    provenance = replace(origin.provenance, lineage=None)
    parent_id = lineage.parent_id if lineage else None
    return canonical([origin.target, provenance, parent_id, [op.change for op in origin.ops]])


def edit(plan: Plan, request: EditPlan, actor: str, now: datetime) -> list[PlanEvent]:
    check_json(to_builtins(request), "edits")
    ops = _new_ops(plan, request, actor, now)
    if not ops:
        return []
    if plan.state != "editable":
        raise PlanRefusal("not_editable", f"the plan is {plan.state}; unfreeze it, or clone it if it has run")
    _check_revision(plan, request.expected_revision)
    _check_size(plan, ops)
    return [PlanEdited(plan.revision + len(ops), Ops(ops))]


def _new_ops(plan: Plan, request: EditPlan, actor: str, now: datetime) -> tuple[Op, ...]:
    """Turn edits into ops with Lamport timestamps, leaving out those that are already recorded."""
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


def _check_revision(plan: Plan, expected: int | None) -> None:
    if expected not in (None, plan.revision):
        raise PlanRefusal("revision_moved", f"the plan is at revision {plan.revision}; read it again")


def _check_size(plan: Plan, new_ops: tuple[Op, ...]) -> None:
    encoded = encode(new_ops)
    if (
        plan.revision + len(new_ops) > MAX_OPS
        or plan.ops_bytes + len(encoded) > MAX_OPS_BYTES
        or plan.ops_values + count_values(encoded) > MAX_OPS_VALUES
    ):
        limit = f"{MAX_OPS} ops and {MAX_OPS_BYTES} bytes of them, with {MAX_OPS_VALUES} JSON values"
        raise Refusal("too_large", f"a plan holds at most {limit}; create a new one from its graph")


def freeze(plan: Plan, request: FreezePlan, validation: Validation) -> list[PlanEvent]:
    _check_revision(plan, request.expected_revision)
    if plan.state != "editable" or not validation.passed:
        return []
    if plan.freezes >= MAX_FREEZES:
        raise Refusal(
            "too_large", f"a plan can be frozen {MAX_FREEZES} times; clone it, and freeze the clone"
        )
    return [PlanFrozen(validation.digest, Frozen(validation.content, validation.authority_set))]


def unfreeze(plan: Plan, request: UnfreezePlan) -> list[PlanEvent]:
    if plan.state == "editable":
        return []
    if plan.run_id is not None:
        raise PlanRefusal("illegal_transition", "the plan has already run; clone it to change it")
    require_digest(plan, request.digest)
    return [PlanUnfrozen(request.digest)]


def reserve_run(
    plan: Plan, run_id: str, invocation: PlanInvocation, catalogue: Catalogue, now: datetime
) -> list[PlanEvent]:
    """Use up the plan's one run. The caller records the event only if the run's gates are open."""
    if plan.state != "executable":
        raise PlanRefusal("not_executable", f"the plan is {plan.state}; it must be approved first")
    content = require_digest(plan, invocation.digest).content
    if plan.run_id == run_id:
        return []
    if plan.run_id is not None:
        raise PlanRefusal(
            "run_already_claimed", f"its one run is {quote_name(plan.run_id)}; clone it to run again"
        )
    if not is_approved(plan, now):
        raise PlanRefusal("approval_expired", "the plan's approval has expired; it must be approved again")
    check_tools(content, catalogue)
    check_json(invocation.input, "input")
    entry = msgspec.convert(content.graph.entry.definition, Entry)
    if problems := strict_violations(invocation.input, entry.input):
        raise PlanRefusal("invalid_input", "; ".join(problems))
    return [PlanRunClaimed(run_id)]


def check_approval_not_void(plan: Plan, void_until: datetime | None) -> None:
    """Refuse an approval from before a restore: the plan may already have had its one run."""
    if void_until and plan.review and plan.review.decided_at <= void_until:
        raise PlanRefusal(
            "approval_expired",
            "the plan was approved before the log was restored, and may have run since; "
            "if it has not, withdraw the approval and approve it again",
        )


def is_approved(plan: Plan, now: datetime) -> bool:
    """Whether the plan has an approval that has neither expired nor been withdrawn."""
    review = plan.review
    if review is None or review.disposition != "approved":
        return False
    return review.expires_at is None or now < review.expires_at


def require_digest(plan: Plan, digest: str) -> Frozen:
    """Return the plan's frozen content, or refuse if it is not frozen with this digest."""
    if plan.frozen is None:
        raise PlanRefusal("digest_mismatch", "the plan is editable, so it has no digest; freeze it first")
    if plan.digest != digest:
        raise PlanRefusal("digest_mismatch", "the plan is not the one with this digest; read it again")
    return plan.frozen


def check_tools(content: Content, catalogue: Catalogue) -> None:
    if changed := changed_tools(content, catalogue):
        message = f"{choices(changed)} changed in the catalogue; unfreeze the plan and have it reviewed again"
        raise PlanRefusal("catalogue_changed", message)
