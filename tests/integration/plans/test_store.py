"""Creating, editing, reviewing and deleting plans through a real engine, without a worker."""

import asyncio

import pytest
from msgspec.structs import replace

from memind_orchestrator.client import Client
from memind_schemas import feeds
from memind_schemas.plan import requests
from memind_schemas.plan.catalogue import Template, UpdateCatalogue
from memind_schemas.plan.definitions import Field
from memind_schemas.plan.graph import Node
from memind_schemas.plan.ops import AddNode, Edit, SetNodeField
from tests.integration.plans.plan_fixture import act, invocation
from tests.support import new_id, refused, take
from tests.unit.plan import given


def renaming(plan, name="other", **options):
    return requests.EditPlan(plan.plan_id, (Edit(new_id(), SetNodeField("a", "args.name", name)),), **options)


async def test_a_new_plan_is_editable_and_empty_and_its_id_cannot_be_reused(site, admin):
    request = requests.CreatePlan(new_id(), given.TARGET)
    plan = await admin.create_plan(request)
    assert (plan.state, plan.revision, plan.created) == ("editable", 0, True)
    assert (await admin.plan_ops(plan.plan_id)).ops == ()
    assert len((await admin.get_plan(plan.plan_id)).digest) == 64
    assert not (await admin.create_plan(request)).created
    with refused("idempotency_conflict", "duplicate_id"):
        await admin.create_plan(replace(request, request="something else"))


@pytest.mark.parametrize(("stage", "state"), [("frozen", "reviewable"), ("approved", "executable")])
async def test_only_an_editable_plan_takes_ops(site, admin, stage, state):
    plan = await getattr(site, stage)(act("a"))
    with refused("version_conflict", f"not_editable: the plan is {state}"):
        await admin.edit_plan(renaming(plan))
    assert (await admin.get_plan(plan.plan_id)).digest == plan.digest


async def test_concurrent_edits_all_apply_unless_they_expect_a_revision(site, admin):
    plan = await admin.create_plan(site.request(act("a")))
    edits = [renaming(plan, str(number)) for number in range(20)]
    await asyncio.gather(*map(admin.edit_plan, edits + edits))
    assert (await admin.plan_status(plan.plan_id)).revision == plan.revision + 20
    with refused("version_conflict", "revision_moved"):
        await admin.edit_plan(renaming(plan, expected_revision=plan.revision))


async def test_an_approval_binds_one_digest_and_one_authority_set(site, admin):
    plan = await site.frozen(act("a"))
    read = await admin.get_plan(plan.plan_id)
    with refused("version_conflict", "digest_mismatch"):
        await admin.unfreeze_plan(plan.plan_id, "0" * 64)
    await admin.unfreeze_plan(plan.plan_id, plan.digest)
    await admin.edit_plan(renaming(plan))
    refrozen = await admin.freeze_plan(plan.plan_id)
    with refused("version_conflict", "digest_mismatch"):
        await admin.approve_plan(read)
    with refused("version_conflict", "not_executable"):
        await admin.start_run(invocation(refrozen))
    assert (await admin.plan_status(plan.plan_id)).review is None

    await admin.approve_plan(await admin.get_plan(plan.plan_id))
    review = (await admin.plan_status(plan.plan_id)).review
    assert (review.disposition, review.digest, review.decided_by) == ("approved", refrozen.digest, "admin")
    with refused("version_conflict", "digest_mismatch"):
        await admin.start_run(invocation(plan))


async def test_of_concurrent_starts_one_wins_and_the_others_learn_its_id(site, admin):
    plan = await site.approved()
    started = await asyncio.gather(
        *(admin.start_run(invocation(plan)) for _ in range(8)), return_exceptions=True
    )
    (run,) = (each for each in started if not isinstance(each, Exception))
    assert all(run.run_id in each.message for each in started if each is not run)
    assert (run.status, (await admin.start_run(invocation(plan, run.run_id))).created) == ("succeeded", False)
    assert (await admin.resume_run(run.run_id)).position == run.position
    with refused("version_conflict", "illegal_transition"):
        await admin.unfreeze_plan(plan.plan_id, plan.digest)
    with refused("not_found"):
        await admin.resume_run(new_id())


async def test_revisions_are_served_and_clones_have_their_own_digest(site, admin):
    plan = await site.approved(act("a"))
    assert len((await admin.get_plan(plan.plan_id, revision=1)).content.graph.nodes) == 1
    assert [each.path for each in (await admin.diff_plan(plan.plan_id, 1, 2)).differences] == [("nodes", "a")]
    with refused("not_found", "unknown_revision"):
        await admin.get_plan(plan.plan_id, revision=99)
    clone = await admin.clone_plan(requests.ClonePlan(new_id(), plan.plan_id))
    assert (clone.state, clone.review, clone.run_id, clone.lineage.digest) == (
        "editable",
        None,
        None,
        plan.digest,
    )
    assert (await admin.freeze_plan(clone.plan_id)).digest not in (None, plan.digest)
    with refused("not_found", "source_missing"):
        await admin.clone_plan(requests.ClonePlan(new_id(), new_id()))


async def test_a_template_s_plan_is_validated_outlined_and_read(admin):
    greet = replace(act("a"), definition=act("a").definition | {"args": {"name": {"$param": "who"}}})
    nodes, who = (given.ENTRY, greet, replace(act("b"), phase="later")), Field("who", "enum", values=("ada",))
    template = Template(new_id(), "Greets.", nodes, tuple(given.edges("start>a")), (who,))
    await admin.update_catalogue(UpdateCatalogue(templates=(template,)))
    request = requests.InstantiatePlan(new_id(), given.TARGET, template.id, {"who": "ada"})
    with refused("invalid_request", "invalid_args: who must be one of ada"):
        await admin.instantiate_plan(replace(request, args={"who": "bob"}))
    plan_id = (await admin.instantiate_plan(request)).plan_id

    issues = (await admin.validate_plan(plan_id)).issues
    assert [(issue.code, issue.node) for issue in issues] == [("unreachable_call", "b")]
    entries = (await admin.outline_plan(plan_id)).entries
    assert [(each.node, each.issues) for each in entries] == [("start", 0), ("a", 0), ("b", 1)]
    assert (await admin.read_plan(plan_id, "a")).nodes[0].definition["args"] == {"name": "ada"}
    assert (await admin.read_plan(plan_id, "later")).issues == issues


async def test_a_plan_too_large_to_review_is_not_frozen_and_its_ops_are_paged(site, admin):
    plan = await admin.create_plan(site.request(act("a"), act("b"), act("c")))
    for node in "abc":
        change = SetNodeField(node, "args.name", "x" * 300_000)
        await admin.edit_plan(requests.EditPlan(plan.plan_id, (Edit(node, change),)))
    with refused("too_large", "split the plan"):
        await admin.freeze_plan(plan.plan_id)
    assert (await admin.plan_status(plan.plan_id)).state == "editable"
    pages = [await admin.plan_ops(plan.plan_id)]
    while pages[-1].next_cursor:
        pages.append(await admin.plan_ops(plan.plan_id, pages[-1].next_cursor))
    assert (len(pages), sum(len(page.ops) for page in pages)) == (3, plan.revision + 3)


async def test_an_edit_whose_reply_would_not_fit_is_not_committed(site, admin):
    plan = await admin.create_plan(site.request())
    for name in "abc":
        change = AddNode(Node(name, "call", {"text": "x" * 400_000}))
        edited = await admin.edit_plan(requests.EditPlan(plan.plan_id, (Edit(name, change),)))
    with refused("too_large", "fewer nodes"):
        edits = tuple(Edit(new_id(), SetNodeField(name, "more", 1)) for name in "abc")
        await admin.edit_plan(requests.EditPlan(plan.plan_id, edits))
    assert (await admin.plan_status(plan.plan_id)).revision == edited.revision


async def test_the_stream_shows_only_id_state_and_digest_and_then_the_deletion(stack, site, admin, db):
    plan = await site.approved(act("a", until="SECRET"))
    listed = (await admin.list_plans(state="executable")).plans[0]
    assert (listed.plan_id, listed.digest) == (plan.plan_id, plan.digest)
    rows = "select string_agg(convert_from({}, 'utf8'), '') from memind_orchestrator.events where stream = $1"
    assert "SECRET" not in await db.fetchval(rows.format("body"), f"plan/{plan.plan_id}")

    async with admin.subscribe(feeds.PLANS, plan.plan_id, from_current=True) as updates:
        assert (await take(updates, 1))[0].state == listed
        assert [(await admin.delete_plan(plan.plan_id)).deleted for _ in range(2)] == [True, False]
        assert (await take(updates, 1))[0].state is None
    assert await db.fetchval(rows.format("private"), f"plan/{plan.plan_id}") is None
    assert f"{plan.digest} by admin" in await db.fetchval(rows.format("body"), f"plan/{plan.plan_id}")
    with refused("run_deleted"):
        await admin.get_plan(plan.plan_id)
    with refused("run_deleted"):
        await admin.create_plan(requests.CreatePlan(plan.plan_id, given.TARGET))


async def test_a_reviewer_reads_and_approves_by_name_and_an_auditor_does_neither(stack, site, admin):
    async def person(role):
        token = await admin.issue_token(f"{role}@example.com", role)
        return Client(token=token, url=stack.setting("url"), role=role)

    plan = await site.frozen(act("a"))
    async with await person("auditor") as auditor:
        assert (await auditor.get_plan_summary(plan.plan_id)).state == "reviewable"
        with refused("forbidden"):
            await auditor.get_plan(plan.plan_id)
    async with await person("reviewer") as reviewer:
        approved = await reviewer.approve_plan(await reviewer.get_plan(plan.plan_id))
        with refused("forbidden"):
            await reviewer.start_run(invocation(plan))
        with refused("forbidden"):
            await reviewer.unfreeze_plan(plan.plan_id, plan.digest)
    assert approved.review.decided_by == "reviewer@example.com"
