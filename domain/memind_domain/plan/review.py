"""Decides a plan's reviews: approvals, their withdrawal, and rejections.

A repeated command records nothing. Any other decision is either recorded or refused, so no reason is lost.
"""

from datetime import datetime, timedelta

from msgspec.structs import replace

from memind_domain.plan.authority import unknown_effects
from memind_domain.plan.catalogue import Catalogue
from memind_domain.plan.decide import check_tools, is_approved, require_digest
from memind_domain.plan.digest import digest_of
from memind_domain.plan.quoting import choices
from memind_domain.plan.state import Plan, RecordedReview
from memind_schemas.base import Record
from memind_schemas.errors import SETTING_PREFIX, Refusal
from memind_schemas.plan.content import Content
from memind_schemas.plan.events import (
    Frozen,
    PlanApprovalWithdrawn,
    PlanApproved,
    PlanEvent,
    PlanRejected,
    ReviewNote,
)
from memind_schemas.plan.issues import PlanRefusal
from memind_schemas.plan.replies import Review
from memind_schemas.plan.requests import ApprovePlan, RejectPlan, WithdrawApproval
from memind_schemas.plan.values import check_json
from memind_schemas.roles import ROLES

MAX_REVIEWS = 200
"""A plan with this many cannot be approved again. Its approval can always be taken back."""


class ReviewPolicy(Record):
    """The engine's settings for approvals."""

    independent_approval: bool = False
    max_lifetime: timedelta | None = None


def approve(
    plan: Plan, request: ApprovePlan, reviewer: str, catalogue: Catalogue, policy: ReviewPolicy, now: datetime
) -> list[PlanEvent]:
    check_json(request.reason, "reason")
    if plan.review and _rejects(plan.review, request.digest):
        message = f"{plan.review.decided_by} has rejected the plan, so it has no digest; read why"
        raise PlanRefusal("digest_mismatch", message)
    frozen = require_digest(plan, request.digest)
    _check_authority_named(frozen, request)
    lifetime = _lifetime(request, policy)
    if is_approved(plan, now) and _is_repeat(plan.reviews[-1], reviewer, request.reason):
        given = plan.reviews[-1].review
        if request.expires_in_ms is None or given.expires_at == _expiry(given.decided_at, lifetime):
            return []
    check_approvable(plan, reviewer, catalogue, policy, now)
    return [PlanApproved(request.digest, reviewer, _note(frozen, request.reason), _expiry(now, lifetime))]


def check_approvable(
    plan: Plan, reviewer: str, catalogue: Catalogue, policy: ReviewPolicy, now: datetime
) -> None:
    """Refuse unless this reviewer may approve the plan as it is now."""
    if plan.frozen is None:
        raise PlanRefusal("illegal_transition", "the plan is editable; its author must freeze it first")
    if plan.run_id is not None:
        raise PlanRefusal("already_reviewed", "the plan has had its one run; clone it to run it again")
    if plan.review and is_approved(plan, now):
        message = f"{plan.review.decided_by} has already approved the plan; withdraw that to approve it anew"
        raise PlanRefusal("already_reviewed", message)
    if len(plan.reviews) >= MAX_REVIEWS:
        raise Refusal(
            "too_large", f"a plan can be reviewed {MAX_REVIEWS} times; clone it, and review the clone"
        )
    if policy.independent_approval:
        _check_independent(plan, reviewer)
    check_tools(plan.frozen.content, catalogue)


def withdraw(plan: Plan, request: WithdrawApproval, reviewer: str, *, run_is_open: bool) -> list[PlanEvent]:
    """Take back an approval. The caller cancels the plan's run, if that is open."""
    check_json(request.reason, "reason")
    frozen = require_digest(plan, request.digest)
    if plan.review and plan.review.disposition == "withdrawn":
        if _is_repeat(plan.reviews[-1], reviewer, request.reason):
            return []
        raise PlanRefusal("already_reviewed", f"{plan.review.decided_by} has already withdrawn the approval")
    if plan.state != "executable":
        raise PlanRefusal("illegal_transition", "the plan has no approval to withdraw")
    if plan.run_id is not None and not run_is_open:
        raise PlanRefusal("illegal_transition", "the plan's run has ended, so its approval has been used")
    return [PlanApprovalWithdrawn(request.digest, reviewer, _note(frozen, request.reason))]


def reject(plan: Plan, request: RejectPlan, reviewer: str) -> list[PlanEvent]:
    check_json(request.reason, "reason")
    if plan.review and _rejects(plan.review, request.digest):
        return _reject_again(plan, request, reviewer)
    frozen = require_digest(plan, request.digest)
    if plan.run_id is not None:
        raise PlanRefusal(
            "illegal_transition", "the plan's run has started; withdraw the approval to cancel it"
        )
    return [PlanRejected(request.digest, reviewer, _note(frozen, request.reason))]


def _reject_again(plan: Plan, request: RejectPlan, reviewer: str) -> list[PlanEvent]:
    """Keep a rejection that arrives just after another of the same digest: the author needs both reasons."""
    for earlier in reversed(plan.reviews):
        if not _rejects(earlier.review, request.digest):
            break
        if _is_repeat(earlier, reviewer, request.reason):
            return []
    if len(plan.reviews) >= MAX_REVIEWS:
        raise Refusal(
            "too_large", f"the plan is already rejected, and holds no more than {MAX_REVIEWS} reviews"
        )
    note = plan.reviews[-1].note
    assert note is not None
    return [PlanRejected(request.digest, reviewer, replace(note, reason=request.reason))]


def _rejects(review: Review, digest: str) -> bool:
    return review.disposition == "rejected" and review.digest == digest


def _is_repeat(earlier: RecordedReview, reviewer: str, reason: str) -> bool:
    return (
        earlier.review.decided_by == reviewer and earlier.note is not None and earlier.note.reason == reason
    )


def _check_authority_named(frozen: Frozen, request: ApprovePlan) -> None:
    if set(request.authority_set) != set(frozen.authority_set):
        raise PlanRefusal("digest_mismatch", "authoritySet is not the plan's; send exactly the one it shows")
    if frozen.content.is_legacy and not request.unknown_effects:
        return
    unknown = unknown_effects(frozen.content)
    if set(request.unknown_effects) != set(unknown):
        message = f"unknownEffects must name the tools that may do anything in this plan: {choices(unknown)}"
        raise PlanRefusal("digest_mismatch", message)


def _check_independent(plan: Plan, reviewer: str) -> None:
    assert plan.origin is not None
    authors = {op.actor_id for op in plan.ops} | ({plan.origin.created_by} - {None})
    if reviewer in authors:
        raise PlanRefusal("own_plan", f"{reviewer} is an author of the plan, so someone else must approve it")
    if reviewer in ROLES and authors - set(ROLES):
        message = "the plan's author could hold the shared admin token; approve it with a personal token"
        raise PlanRefusal("own_plan", message)


def _lifetime(request: ApprovePlan, policy: ReviewPolicy) -> timedelta | None:
    if request.expires_in_ms is None:
        return policy.max_lifetime
    lifetime = timedelta(milliseconds=request.expires_in_ms)
    if policy.max_lifetime and lifetime > policy.max_lifetime:
        hours = policy.max_lifetime / timedelta(hours=1)
        message = (
            f"expiresInMs: an approval lasts at most {hours:g} hours ({SETTING_PREFIX}MAX_APPROVAL_HOURS)"
        )
        raise Refusal("invalid_request", message)
    return lifetime


def _expiry(start: datetime, lifetime: timedelta | None) -> datetime | None:
    return None if lifetime is None else start + lifetime


def _note(frozen: Frozen, reason: str) -> ReviewNote:
    return ReviewNote(reason, tool_digests(frozen.content))


def tool_digests(content: Content) -> dict[str, str]:
    return {tool.name: digest_of(tool)[:16] for tool in content.tools}
