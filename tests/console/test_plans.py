"""Plans in the console: the review queue, the review, the run's progress and its replay."""

import re

import pytest
from msgspec.structs import replace
from playwright.async_api import expect

from memind_schemas import commands
from memind_schemas.plan.catalogue import Tool, UpdateCatalogue
from memind_schemas.plan.graph import Node
from memind_schemas.plan.ops import Edit, SetNodeField
from memind_schemas.plan.requests import ClonePlan, EditPlan, UnfreezePlan
from ops.browser import log_in
from tests.console.actions import MARKUP, card, press, route
from tests.integration.plans.plan_fixture import PlanFixture, act, invocation
from tests.support import new_id
from tests.unit.plan import given


@pytest.fixture
def site(stack, tmp_path, admin):
    site = PlanFixture(tmp_path, admin)
    imported = stack.cli("catalogue", "import", "-c", site.file)
    assert imported.returncode == 0, imported.stderr
    return site


@pytest.fixture
async def reviewer(page, console, admin):
    """Opens a page of the console as a new person, by default a reviewer."""

    async def open_page(address, role="reviewer"):
        await log_in(page, f"{console}#/{address}", await admin.issue_token(f"p{new_id()}", role))

    return open_page


def renaming(plan):
    return EditPlan(plan.plan_id, (Edit(new_id(), SetNodeField("first", "args.name", "other")),))


def approve_button(page):
    return page.get_by_role("button", name="Approve", exact=True)


def write(path):
    claim = {"capability": "files", "scope": path, "verb": "update"}
    return given.call("save", "write", {"path": path, "text": MARKUP}, authority=[claim])


async def test_a_reviewer_approves_a_plan_watches_it_run_and_replays_it(stack, page, console, admin, site):
    await route(admin, "active", workflow_allowlist=("plan-run-v1",), execution_enabled=True)
    await log_in(page, f"{console}#/plans", await admin.issue_token("grace", "reviewer"))
    plan = await site.frozen(act("first", until="go"), write("<b>\u202eindex.html"))
    await page.get_by_role("link", name=plan.plan_id).click()
    await expect(card(page, "Authority")).to_contain_text("<b>⟨U+202E⟩index.html")
    await expect(card(page, "In words")).to_contain_text(plan.digest)
    await expect(card(page, "Graph").locator(".node")).to_have_count(3)
    await expect(page.locator("main :is(img, b)")).to_have_count(0)

    await press(page, "Approve")
    await press(page.get_by_role("dialog"), "Approve")
    await expect(card(page, "Reviews")).to_contain_text("grace")

    async with stack.worker(site.file):
        run = await admin.start_run(invocation(plan))
        await expect(page.locator(".node[data-node=first] .status")).to_have_text("Running")
        (site.workspace / "go").touch()
        await expect(card(page, "Progress")).to_contain_text("Succeeded")
    await page.get_by_role("link", name=run.run_id).click()
    await card(page, "Timeline").get_by_role("link", name="save Job started").click()
    await expect(page.get_by_role("region", name="Run at position")).to_contain_text("Running save")


async def test_an_approval_is_refused_if_the_plan_changed_while_the_dialog_was_open(
    stack, page, console, admin, site
):
    plan = await site.frozen(act("first"))
    await log_in(page, f"{console}#/plan?id={plan.plan_id}", stack.setting("admin_token"))
    await press(page, "Approve")
    await admin.send(commands.UNFREEZE_PLAN, UnfreezePlan(plan.plan_id, plan.digest))
    await admin.edit_plan(renaming(plan))
    changed = await admin.freeze_plan(plan.plan_id)
    await expect(card(page, "In words")).to_contain_text(changed.digest)

    dialog = page.get_by_role("dialog")
    await press(dialog, "Approve")
    await expect(dialog).to_contain_text("The plan is not the one with this digest")
    await press(dialog, "Back")
    await expect(page.get_by_text("The plan changed after you opened it")).to_be_visible()
    await expect(page.get_by_role("button", name="Approve")).to_have_count(0)
    await press(page, "Review the new version")
    await expect(page.get_by_role("button", name="Approve")).to_be_visible()
    await press(page, "Reject")
    await dialog.get_by_label("Reason").fill(MARKUP)
    await press(dialog, "Reject")
    await expect(card(page, "Reviews")).to_contain_text(MARKUP)
    await expect(page.locator(".heading").get_by_text("Rejected", exact=True)).to_be_visible()


async def test_a_draft_that_is_changed_and_frozen_while_it_is_read_says_so(stack, page, console, admin, site):
    plan_id = (await admin.create_plan(site.request(act("first")))).plan_id
    await log_in(page, f"{console}#/plan?id={plan_id}", stack.setting("admin_token"))
    await expect(card(page, "In words")).to_contain_text("first")
    await admin.send(
        commands.EDIT_PLAN, EditPlan(plan_id, (Edit("o1", SetNodeField("first", "args.name", "other")),))
    )
    await admin.freeze_plan(plan_id)
    await expect(page.get_by_text("The plan changed after you opened it")).to_be_visible()
    await expect(page.get_by_role("button", name="Approve")).to_have_count(0)


async def test_a_broken_draft_is_drawn_and_hidden_from_an_auditor(stack, page, console, admin, site):
    nodes = Node("a", "call", {"tool": MARKUP}), Node("b", "call", {"tool": 5})
    draft = await admin.create_plan(site.request(*nodes, wiring="start>a a>b b>a"))
    address = f"{console}#/plan?id={draft.plan_id}"
    await log_in(page, address, stack.setting("admin_token"))
    await expect(card(page, "Graph").locator(".edge")).to_have_count(3)
    await expect(page.get_by_role("button", name="Approve")).to_have_count(0)

    await press(page, "Log out")
    await log_in(page, address, await admin.issue_token("bystander", "auditor"))
    await expect(page.get_by_text("Its content is private")).to_be_visible()
    assert "onerror" not in await page.content()


async def test_unknown_effects_come_first_on_the_page_and_in_the_dialog(page, reviewer, admin, site):
    check = Node("check", "validate", {"source": "docs/a.md", "fields": {"value": {"under": "docs"}}})
    plan = await site.frozen(check, write("a.md"), act("first"))
    await reviewer(f"plan?id={plan.plan_id}")
    in_order = re.compile(r"Unknown effects.*act.*Update.*a\.md.*Limits.*NO SANDBOX.*check.*docs")
    await expect(card(page, "Authority")).to_contain_text(in_order)
    await expect(card(page, "Summary")).to_contain_text(re.compile(f"t1.*{site.alias}"))

    await approve_button(page).focus()
    await page.keyboard.press("Enter")
    dialog = page.get_by_role("dialog")
    await expect(dialog).to_contain_text(in_order)
    await expect(dialog).to_contain_text(re.compile(f"{plan.plan_id}.*t1.*{site.alias}"))
    for key in ("Tab", "ArrowDown", "Tab", "Enter"):
        await page.keyboard.press(key)
    await expect(card(page, "Reviews")).to_contain_text("Valid until")
    review = (await admin.plan_status(plan.plan_id)).review
    assert (review.expires_at - review.decided_at).total_seconds() == 3600


async def test_a_plan_that_comes_back_shows_its_rejection_and_what_changed(page, reviewer, admin, site):
    plan = await site.frozen(act("first"))
    await admin.reject_plan(plan.plan_id, plan.digest, "wrong name")
    await admin.freeze_plan(plan.plan_id)
    await reviewer(f"plan?id={plan.plan_id}")
    await expect(page.get_by_text("It has come back unchanged.")).to_be_visible()

    await admin.unfreeze_plan(plan.plan_id, plan.digest)
    await admin.edit_plan(renaming(plan))
    changed = await admin.freeze_plan(plan.plan_id)
    await expect(card(page, "Reviews")).to_contain_text(re.compile('wrong name.*name: "first" → "other"'))

    await admin.approve_plan(await admin.get_plan(plan.plan_id))
    await admin.unfreeze_plan(plan.plan_id, changed.digest)
    await expect(page.get_by_text("The approval by admin no longer holds")).to_be_visible()


async def test_a_clones_approval_warns_of_the_calls_that_it_repeats(stack, page, reviewer, admin, site):
    await route(admin, "active", execution_enabled=True)
    async with stack.worker(site.file):
        run = await site.start(act("first"))
        assert (await site.outcome(run))[0] == "succeeded"
    clone = await admin.clone_plan(ClonePlan(new_id(), run.plan.plan_id))
    await admin.freeze_plan(clone.plan_id)
    await reviewer(f"plan?id={clone.plan_id}")
    await approve_button(page).click()
    await expect(page.get_by_role("dialog")).to_contain_text(re.compile("first: Completed in .* runs again"))


async def test_an_edit_is_announced_to_someone_who_reads_further_down(page, reviewer, admin, site):
    plan = await admin.create_plan(site.request(act("first"), *(act(f"n{n}") for n in range(12))))
    await reviewer(f"plan?id={plan.plan_id}")
    await page.get_by_role("button", name="14. n11").scroll_into_view_if_needed()
    await admin.edit_plan(renaming(plan))
    await expect(page.get_by_text("was just changed")).to_be_in_viewport()


async def test_an_expired_approval_is_given_again_and_withdrawn(page, reviewer, admin, site):
    plan = await site.frozen(act("first"))
    await admin.approve_plan(await admin.get_plan(plan.plan_id), expires_in_ms=1)
    await reviewer(f"plan?id={plan.plan_id}")
    await expect(page.get_by_text("Its approval has expired")).to_be_visible()
    await approve_button(page).click()
    await press(page.get_by_role("dialog"), "Approve")
    await press(page, "Withdraw approval")
    await page.get_by_role("dialog").get_by_label("Reason").fill("not yet")
    await press(page.get_by_role("dialog"), "Withdraw")
    await expect(card(page, "Reviews")).to_contain_text(re.compile("Approval withdrawn.*not yet"))
    await expect(page.locator(".heading")).to_contain_text("Awaiting review")


async def test_a_second_reviewer_is_told_that_their_approval_was_not_recorded(page, reviewer, admin, site):
    plan = await site.frozen(act("first"))
    await reviewer(f"plan?id={plan.plan_id}")
    await approve_button(page).click()
    await admin.approve_plan(await admin.get_plan(plan.plan_id))
    await press(page.get_by_role("dialog"), "Approve")
    await expect(page.get_by_role("dialog")).to_contain_text(re.compile("Not done.*has already approved"))


async def test_a_plan_whose_tool_has_changed_cannot_be_approved(page, reviewer, admin, site):
    tool = Tool(f"t{new_id()}")
    await admin.update_catalogue(UpdateCatalogue((tool,)))
    plan = await site.frozen(given.call("first", tool.name))
    await reviewer(f"plan?id={plan.plan_id}")
    await expect(approve_button(page)).to_be_visible()
    await admin.update_catalogue(UpdateCatalogue((replace(tool, description="deletes it all"),)))
    await expect(page.get_by_text(f"Changed in the catalogue since the freeze: {tool.name}")).to_be_visible()
    await expect(approve_button(page)).to_have_count(0)


@pytest.mark.parametrize("role", ["reviewer", "auditor"])
async def test_a_plan_names_its_approver_digest_and_run_even_once_that_is_deleted(
    page, reviewer, admin, site, role
):
    await route(admin, "active", workflow_allowlist=("plan-run-v1",), execution_enabled=True)
    plan = await site.frozen()
    await admin.approve_plan(await admin.get_plan(plan.plan_id), "a private reason")
    run = await admin.start_run(invocation(plan))
    await reviewer(f"plan?id={plan.plan_id}", role)
    await expect(card(page, "Summary")).to_contain_text(
        re.compile(f"{site.alias}.*{plan.digest}.*{run.run_id}")
    )
    await expect(card(page, "Reviews")).to_contain_text("Approved by admin")
    assert ("a private reason" in await page.content()) == (role == "reviewer")
    await admin.delete_run(run.run_id)
    await expect(card(page, "Summary")).to_contain_text("which has been deleted")
    await expect(page.locator(".heading")).to_contain_text("Run deleted")
    await expect(page.locator(".heading button")).to_have_count(0)


async def test_persian_and_emoji_are_text_and_a_spoofing_mark_is_shown(page, reviewer, admin, site):
    text = "می\u200cشود 👩\u200d💻"
    plan = await admin.create_plan(replace(site.request(), request=f"{text} a\u202eb"))
    await reviewer(f"plan?id={plan.plan_id}")
    await expect(card(page, "Summary")).to_contain_text(f"{text} a⟨U+202E⟩b")
    await expect(card(page, "In words").locator("bdi")).to_have_text(f"{text} a\\u202eb")


async def test_the_list_leads_with_halted_runs_and_searches_requests(stack, page, reviewer, admin, site):
    await route(admin, "active", workflow_allowlist=("plan-run-v1",), execution_enabled=True)
    async with stack.worker(site.file):
        halted = await site.start(write("no/such/folder.md"))
        assert (await site.outcome(halted))[0] == "halted"
    word = new_id()
    waiting = await admin.create_plan(replace(site.request(), request=f"Publish {word}"))
    await admin.freeze_plan(waiting.plan_id)
    await reviewer("plans")
    await expect(page.locator("main section").first).to_contain_text(
        re.compile(f"^Halted.*{halted.plan.plan_id}")
    )
    row = card(page, "Awaiting review").get_by_role("row").filter(has_text=waiting.plan_id)
    await expect(row).to_contain_text(re.compile(rf"Publish {word}.*{site.alias}.*\d\d:\d\d"))

    await admin.cancel_run(halted.run_id)
    for text, found in ((word, ["Awaiting review"]), (site.alias, ["Awaiting review", "Cancelled"])):
        await page.get_by_role("searchbox").fill(text)
        await page.keyboard.press("Enter")
        await expect(page.locator("tbody .badge")).to_have_text(found)
