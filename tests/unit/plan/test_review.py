"""Approvals that expire or are withdrawn, reviewers who act at once, and the history of reviews."""

from datetime import timedelta

import pytest
from msgspec import UNSET
from msgspec.structs import replace

from memind_domain.plan import decide as plan_rules
from memind_domain.plan import review
from memind_domain.plan.views import paging
from memind_schemas.execution import PlanInvocation
from memind_schemas.plan.ops import Edit, SetNodeField
from memind_schemas.plan.requests import EditPlan, RejectPlan, WithdrawApproval
from tests.unit.plan.given import (
    CATALOGUE,
    NOW,
    after,
    approval,
    approve,
    approved,
    call,
    draft,
    edited,
    frozen,
    write,
)
from tests.unit.plan.test_dispatch import PlanEngine
from tests.unit.plan.test_lifecycle import CHANGE, PLAN, REDEFINED, refused

HOUR = timedelta(hours=1)
FROZEN = frozen(PLAN)


def reserve(plan, now):
    return plan_rules.reserve_run(plan, "r1", PlanInvocation(plan.id, plan.digest, {}), CATALOGUE, now)


def rejected(plan, reason, reviewer="ada", digest=None):
    return after(plan, review.reject(plan, RejectPlan(plan.id, digest or plan.digest, reason), reviewer))


def withdraw(plan, reviewer="ada"):
    return review.withdraw(plan, WithdrawApproval(plan.id, plan.digest, "no"), reviewer, run_is_open=False)


def history(plan, catalogue=CATALOGUE):
    return [(each.reason, each.changes) for each in paging.reviews(plan, catalogue, 0).reviews]


def test_an_approval_names_the_unknown_effects():
    plan = frozen(draft(write("w", "docs/a"), call("wipe", "say")))
    for named in ((), ("say", "write")):
        with refused("digest_mismatch", "unknownEffects .*: say$"):
            approve(plan, replace(approval(plan), unknown_effects=named))
    assert approve(plan, replace(approval(plan), unknown_effects=("say",)))


def test_a_plan_that_an_earlier_release_froze_is_approved_without_naming_them():
    plan = frozen(draft(call("wipe", "say")))
    plan = replace(plan, frozen=replace(plan.frozen, content=replace(plan.frozen.content, format=UNSET)))
    assert approve(plan, replace(approval(plan), unknown_effects=()))


def test_an_expired_approval_starts_no_run_until_it_is_given_again():
    request = approval(FROZEN, expires_in_ms=3_600_000)
    plan = after(FROZEN, approve(FROZEN, request))
    assert reserve(plan, NOW + HOUR - timedelta(milliseconds=1))
    assert approve(plan, request, now=NOW + HOUR / 2) == []
    with refused("approval_expired"):
        reserve(plan, NOW + HOUR)
    assert reserve(after(plan, approve(plan, request, now=NOW + HOUR)), NOW + HOUR)


def test_the_engines_limit_is_an_approvals_default_and_longest_life():
    assert approve(FROZEN, approval(FROZEN), max_lifetime=HOUR)[0].expires_at == NOW + HOUR
    assert approve(FROZEN, approval(FROZEN))[0].expires_at is None
    with refused("expiresInMs", "at most 1 hours"):
        approve(FROZEN, approval(FROZEN, expires_in_ms=3_600_001), max_lifetime=HOUR)


def test_a_withdrawn_approval_starts_no_run_and_the_plan_awaits_review():
    with refused("illegal_transition", "no approval"):
        withdraw(FROZEN)
    plan = after(approved(PLAN), withdraw(approved(PLAN)))
    assert (plan.state, plan.digest, withdraw(plan)) == ("reviewable", FROZEN.digest, [])
    with refused("not_executable"):
        reserve(plan, NOW)
    with refused("already_reviewed", "ada has already withdrawn"):
        withdraw(plan, "bob")
    assert reserve(after(plan, approve(plan, approval(plan))), NOW)


def test_withdrawing_an_approval_cancels_the_run_under_way():
    engine = PlanEngine()
    engine.start_plan("p1")
    plan = engine.stream("plan/p1").state
    engine.when(WithdrawApproval("p1", plan.digest, "wrong site"))
    assert (engine.outcome("p1")[0], engine.claim()) == ("cancelled", [])
    with refused("already_reviewed", "its one run"):
        engine.when(approval(plan))


def test_the_approval_of_a_run_that_has_ended_cannot_be_withdrawn():
    plan = approved(PLAN)
    with refused("illegal_transition", "has ended"):
        withdraw(after(plan, reserve(plan, NOW)))


@pytest.mark.parametrize(
    ("reviewer", "terms"), [("bob", {}), ("ada", {"reason": "another"}), ("ada", {"expires_in_ms": 5})]
)
def test_a_second_approval_is_refused_and_names_the_first(reviewer, terms):
    plan = approved(PLAN)
    assert approve(plan, approval(plan)) == []
    with refused("already_reviewed", "ada has already approved"):
        approve(plan, approval(plan, **terms), reviewer)


def test_a_second_rejection_is_kept_with_the_revision_that_it_was_about():
    plan = rejected(edited(rejected(FROZEN, "first"), CHANGE), "second", "bob", FROZEN.digest)
    assert rejected(plan, "first", "ada", FROZEN.digest) == plan
    assert history(plan) == [
        ("second", ('changed nodes.w.definition.args.path: "docs/a" → "docs/b"',)),
        ("first", ()),
    ]
    with refused("digest_mismatch", "bob has rejected"):
        approve(plan, approval(FROZEN))


def test_a_rejection_survives_a_freeze_with_what_changed_since():
    plan = rejected(FROZEN, "not docs/a")
    assert (frozen(plan).last_review.disposition, history(frozen(plan))) == ("rejected", [("not docs/a", ())])
    assert history(frozen(edited(plan, CHANGE), REDEFINED))[0][1] == (
        "changed the catalogue's definition of the tool write",
        'changed nodes.w.definition.args.path: "docs/a" → "docs/b"',
    )


def test_long_histories_and_large_changes_are_paged_and_shortened():
    plan = PLAN
    for number in range(12):
        plan = rejected(frozen(plan), str(number))
    plan = edited(plan, *(SetNodeField("w", f"args.k{number}", "x" * 2000) for number in range(101)))
    first = paging.reviews(plan, CATALOGUE, 0)
    last = paging.reviews(plan, CATALOGUE, first.next_cursor)
    assert [int(each.reason) for each in first.reviews + last.reviews] == list(range(11, -1, -1))
    assert last.next_cursor is None
    changes = first.reviews[0].changes
    assert changes[0].endswith("more characters")
    assert changes[-1].startswith("and 1 more")


def test_an_author_cannot_approve_when_approval_must_be_independent():
    plan = frozen(after(PLAN, plan_rules.edit(PLAN, EditPlan("p1", (Edit("o", CHANGE),)), "ada", NOW)))
    for author_or_shared_token in ("ada", "admin"):
        assert approve(plan, approval(plan), author_or_shared_token)
        with refused("own_plan"):
            approve(plan, approval(plan), author_or_shared_token, independent_approval=True)
    assert approve(plan, approval(plan), "bob", independent_approval=True)
    assert approve(FROZEN, approval(FROZEN), "admin", independent_approval=True)
