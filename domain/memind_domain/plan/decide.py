"""From editable to reviewable to executable, and then one run. A repeated command records nothing."""

import msgspec

from memind_domain.plan.authoring import check_revision
from memind_domain.plan.catalogue import Catalogue, changed_tools
from memind_domain.plan.fields import strict_violations
from memind_domain.plan.freeze.validation import Validation
from memind_domain.plan.quoting import choices, quote_name
from memind_domain.plan.state import Plan
from memind_schemas.execution import PlanInvocation
from memind_schemas.plan.content import Content
from memind_schemas.plan.definitions import Entry
from memind_schemas.plan.events import (
    Frozen,
    PlanApproved,
    PlanEvent,
    PlanFrozen,
    PlanRejected,
    PlanRunClaimed,
    PlanUnfrozen,
    Remark,
)
from memind_schemas.plan.issues import PlanRefusal
from memind_schemas.plan.requests import ApprovePlan, FreezePlan, RejectPlan, UnfreezePlan
from memind_schemas.plan.values import check_json


def freeze(plan: Plan, request: FreezePlan, validation: Validation) -> list[PlanEvent]:
    check_revision(plan, request.expected_revision)
    if plan.state != "editable" or not validation.passed:
        return []
    return [PlanFrozen(validation.digest, Frozen(validation.content, validation.authority_set))]


def unfreeze(plan: Plan, request: UnfreezePlan) -> list[PlanEvent]:
    if plan.state == "editable":
        return []
    if plan.run_id is not None:
        raise PlanRefusal("illegal_transition", "the plan has had its run; clone it to change it")
    _frozen_as(plan, request.digest)
    return [PlanUnfrozen(request.digest)]


def approve(plan: Plan, request: ApprovePlan, reviewer: str, catalogue: Catalogue) -> list[PlanEvent]:
    check_json(request.reason, "reason")
    frozen = _frozen_as(plan, request.digest)
    if set(request.authority_set) != set(frozen.authority_set):
        raise PlanRefusal("digest_mismatch", "authoritySet is not the plan's; send exactly the one it shows")
    if plan.state == "executable":
        return []
    _check_tools(frozen.content, catalogue)
    return [PlanApproved(request.digest, reviewer, Remark(request.reason))]


def reject(plan: Plan, request: RejectPlan, reviewer: str) -> list[PlanEvent]:
    check_json(request.reason, "reason")
    if plan.review and (plan.review.disposition, plan.review.digest) == ("rejected", request.digest):
        return []
    _frozen_as(plan, request.digest)
    if plan.run_id is not None:
        raise PlanRefusal("illegal_transition", "the plan's run has started; cancel that instead")
    return [PlanRejected(request.digest, reviewer, Remark(request.reason))]


def reserve_run(plan: Plan, run_id: str, invocation: PlanInvocation, catalogue: Catalogue) -> list[PlanEvent]:
    """Spend the plan's one run. Record this only if the run's gates are open."""
    if plan.state != "executable":
        raise PlanRefusal("not_executable", f"the plan is {plan.state}; it must be approved first")
    content = _frozen_as(plan, invocation.digest).content
    if plan.run_id == run_id:
        return []
    if plan.run_id is not None:
        raise PlanRefusal(
            "run_already_claimed", f"its one run is {quote_name(plan.run_id)}; clone it to run again"
        )
    _check_tools(content, catalogue)
    check_json(invocation.input, "input")
    entry = next(node for node in content.graph.nodes if node.kind == "entry")
    if problems := strict_violations(invocation.input, msgspec.convert(entry.definition, Entry).input):
        raise PlanRefusal("invalid_input", "; ".join(problems))
    return [PlanRunClaimed(run_id)]


def _frozen_as(plan: Plan, digest: str) -> Frozen:
    if plan.frozen is None:
        raise PlanRefusal("digest_mismatch", "the plan is editable, so no digest binds it; freeze it first")
    if plan.digest != digest:
        raise PlanRefusal("digest_mismatch", "the plan is not the one with this digest; read it again")
    return plan.frozen


def _check_tools(content: Content, catalogue: Catalogue) -> None:
    if changed := changed_tools(content, catalogue):
        message = f"{choices(changed)} changed in the catalogue; unfreeze the plan and have it reviewed again"
        raise PlanRefusal("catalogue_changed", message)
