"""Reviews through NATS, HTTP and the CLI, and finding plans by their progress."""

import asyncio
import json
from contextlib import AsyncExitStack

import pytest
from msgspec.structs import replace

from memind_orchestrator.client import Client
from memind_schemas.errors import Refusal
from memind_schemas.plan.graph import Target
from memind_schemas.plan.ops import Edit, SetNodeField, SetTarget
from memind_schemas.plan.requests import ClonePlan, EditPlan
from memind_schemas.plan.search import FindPlanBriefs, FindPlans
from ops.harness import Stack
from tests.integration.plans.plan_fixture import act, invocation
from tests.support import new_id, refused


@pytest.fixture
async def person(stack, admin):
    """Makes a client with a new personal token."""
    async with AsyncExitStack() as clients:

        async def connect(role="reviewer"):
            token = await admin.issue_token(f"p{new_id()}", role)
            return await clients.enter_async_context(Client(token=token, url=stack.setting("url")))

        yield connect


async def reaches(client, plan, progress):
    """Wait until the plan is found under this progress. Its run's read model may be behind."""
    async with asyncio.timeout(30):
        while not (await client.find_plans(FindPlans(progress, plan_id=plan.plan_id))).plans:  # noqa: ASYNC110
            await asyncio.sleep(0.02)


async def test_of_two_approvals_at_once_one_is_refused_and_both_of_two_rejections_are_kept(
    site, admin, person
):
    reviewers, plan = [await person(), await person()], await site.frozen(act("a"))
    read = await admin.get_plan(plan.plan_id)
    answers = await asyncio.gather(*(each.approve_plan(read) for each in reviewers), return_exceptions=True)
    accepted, refusal = sorted(answers, key=lambda answer: isinstance(answer, Refusal))
    assert f"{accepted.review.decided_by} has already approved" in refusal.message

    await asyncio.gather(
        *(each.reject_plan(plan.plan_id, plan.digest, why) for each, why in zip(reviewers, "xy", strict=True))
    )
    await reaches(admin, plan, "rejected")
    await admin.freeze_plan(plan.plan_id)
    assert sorted([each.reason async for each in admin.plan_reviews(plan.plan_id)]) == ["", "x", "y"]


async def test_an_approval_expires_and_can_be_given_again(site, admin):
    plan = await site.frozen(act("a"))
    read = await admin.get_plan(plan.plan_id)
    await admin.approve_plan(read, expires_in_ms=1)
    await reaches(admin, plan, "expired")
    with refused("version_conflict", "approval_expired"):
        await admin.start_run(invocation(plan))
    first, repeat = [await admin.approve_plan(read, expires_in_ms=60_000) for _ in range(2)]
    assert first.review == repeat.review
    await reaches(admin, plan, "approved")


async def test_withdrawing_an_approval_cancels_its_run_and_no_later_step_starts(stack, site, admin, person):
    async with stack.worker(site.file):
        plan = await site.approved(act("first", until="go"), act("second"))
        run = await admin.start_run(invocation(plan))
        await site.called("first")
        await reaches(admin, plan, "in_progress")
        await (await person()).withdraw_approval(plan.plan_id, plan.digest, "wrong site")
        (site.workspace / "go").touch()
        assert (await site.outcome(run))[0] == "cancelled"
    assert site.calls == ["first"]
    await reaches(admin, plan, "cancelled")
    await admin.delete_run(run.run_id)
    await reaches(admin, plan, "run_deleted")
    assert (await admin.plan_status(plan.plan_id)).run_deleted


async def test_the_cli_shows_an_earlier_rejection_before_it_approves_and_then_withdraws(stack, site, admin):
    async def cli(verb, *more):
        return (await asyncio.to_thread(stack.cli, "plans", verb, plan.plan_id, *more, check=True)).stdout

    plan = await site.frozen(act("a"))
    await admin.reject_plan(plan.plan_id, plan.digest, "not a")
    await admin.edit_plan(EditPlan(plan.plan_id, (Edit("o", SetNodeField("a", "args.name", "b")),)))
    digest = (await admin.freeze_plan(plan.plan_id)).digest
    shown = await cli("approve", "--digest", digest, "--expires-in-hours", "2")
    for expected in (
        "UNKNOWN EFFECTS",
        'Reason: "not a"',
        'args.name: "a" → "b"',
        "Approved by admin, until",
    ):
        assert expected in shown
    assert "awaits review again" in await cli("withdraw", "--reason", "too soon")
    reviews = json.loads(await cli("reviews", "--json"))["reviews"]
    assert [each["review"]["disposition"] for each in reviews] == ["withdrawn", "approved", "rejected"]
    assert "awaiting_review" in await cli("find")


async def test_plans_are_found_by_what_they_are_for_only_by_those_who_may_read_them(site, admin, person):
    word, moved = new_id(), Target("t2", new_id())
    requests = [f"Publish {word}", "something else", f"{'x' * 300_000} {word}"]
    small, _, large = [await admin.create_plan(replace(site.request(), request=text)) for text in requests]
    await admin.edit_plan(EditPlan(small.plan_id, (Edit("o", SetTarget(moved)),)))

    first = await admin.find_plans(FindPlanBriefs("draft", word.upper(), limit=1))
    page, rest = first, []
    while page.next_cursor:  # a slow search ends its page early
        page = await admin.find_plans(FindPlanBriefs("draft", word.upper(), after=page.next_cursor))
        rest += page.plans
    assert [[each.plan.plan_id for each in found] for found in (first.plans, rest)] == [
        [large.plan_id],
        [small.plan_id],
    ]
    assert (len(first.plans[0].brief.request), rest[0].brief.target) == (301, moved)

    auditor = await person("auditor")
    assert (await auditor.find_plans(FindPlans(text=word))).plans == []
    assert [each.brief for each in (await auditor.find_plans(FindPlans(text=small.plan_id))).plans] == [None]
    with refused("forbidden"):
        await auditor.find_plans(FindPlanBriefs())


class TestWithAReviewPolicy:
    @pytest.fixture
    def stack(self, tmp_path):
        with Stack(tmp_path / "stack", independent_approval=1, max_approval_hours=2) as stack:
            yield stack

    async def test_whoever_cloned_a_plan_cannot_approve_it_and_approvals_expire(self, site, admin, person):
        author, other = await person("admin"), await person()
        parent = await admin.create_plan(site.request())
        await author.clone_plan(ClonePlan("copy", parent.plan_id))
        await author.freeze_plan("copy")
        read = await author.get_plan("copy")
        assert "is an author" in (await author.plan_status("copy")).cannot_approve
        with refused("forbidden", "own_plan"):
            await author.approve_plan(read)
        review = (await other.approve_plan(read)).review
        assert (review.expires_at - review.decided_at).total_seconds() == 7200
