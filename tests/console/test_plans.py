"""Plans in the console: the review queue, the review, the run's progress and its replay."""

import pytest
from playwright.async_api import expect

from memind_schemas import commands
from memind_schemas.plan.graph import Node
from memind_schemas.plan.ops import Edit, SetNodeField
from memind_schemas.plan.requests import EditPlan, UnfreezePlan
from ops.browser import log_in
from tests.console.actions import MARKUP, card, press, route
from tests.integration.plans.plan_fixture import PlanFixture, act, invocation
from tests.unit.plan import given


@pytest.fixture
def site(stack, tmp_path, admin):
    site = PlanFixture(tmp_path, admin)
    imported = stack.cli("catalogue", "import", "-c", site.file)
    assert imported.returncode == 0, imported.stderr
    return site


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
    await expect(card(page, "Graph").locator("rect")).to_have_count(3)
    await expect(page.locator("main :is(img, b)")).to_have_count(0)

    await press(page, "Approve")
    await press(page.get_by_role("dialog"), "Approve")
    await expect(card(page, "Review")).to_contain_text("grace")

    async with stack.worker(site.file):
        run = await admin.start_run(invocation(plan))
        await expect(card(page, "Graph")).to_contain_text("act · running")
        (site.workspace / "go").touch()
        await expect(card(page, "Progress")).to_contain_text("Succeeded")
    await page.get_by_role("link", name=run.run_id).click()
    await card(page, "Timeline").get_by_role("link", name="Run began").click()
    await expect(page.get_by_role("region", name="Run at position")).to_contain_text("Waiting")


async def test_an_approval_is_refused_if_the_plan_changed_while_the_dialog_was_open(
    stack, page, console, admin, site
):
    plan = await site.frozen(act("first"))
    await log_in(page, f"{console}#/plan?id={plan.plan_id}", stack.setting("admin_token"))
    await press(page, "Approve")
    await admin.send(commands.UNFREEZE_PLAN, UnfreezePlan(plan.plan_id, plan.digest))
    await admin.send(
        commands.EDIT_PLAN, EditPlan(plan.plan_id, (Edit("o1", SetNodeField("first", "args.name", "other")),))
    )
    changed = await admin.freeze_plan(plan.plan_id)
    await expect(page.locator("pre")).to_contain_text(changed.digest)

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
    await expect(card(page, "Review")).to_contain_text(MARKUP)
    await expect(page.get_by_text("Draft", exact=True)).to_be_visible()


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
