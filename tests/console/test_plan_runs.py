"""The page of a plan's run: its steps, what it waits for, and the decisions on a halted call."""

import pytest
from playwright.async_api import expect

from memind_schemas.plan.graph import Node
from ops.browser import log_in
from tests.console.actions import card, confirm, press, route, row
from tests.integration.plans.plan_fixture import PlanFixture, act
from tests.support import new_id
from tests.unit.plan import given


@pytest.fixture
async def site(stack, tmp_path, admin):
    site = PlanFixture(tmp_path, admin)
    assert stack.cli("catalogue", "import", "-c", site.file).returncode == 0
    await route(admin, "active", workflow_allowlist=("plan-run-v1",), execution_enabled=True)
    async with stack.worker(site.file):
        yield site


def load(name):
    path = f"{name}.md"
    return given.call(
        name, "load", {"path": path}, authority=[{"capability": "files", "scope": path, "verb": "read"}]
    )


async def test_an_admin_retries_skips_and_fails_the_calls_that_halt_a_run(operator, console, site):
    run = await site.start(load("notes"), load("news"), load("prices"))
    await operator.goto(f"{console}#/run?id={run.run_id}")
    outcome, blocked = card(operator, "Outcome"), card(operator, "Blocked by")

    async def decide(node, resolution):
        await expect(outcome).to_contain_text(f"must retry, skip or fail {node}")
        await expect(row(blocked, node)).to_contain_text("No such file")
        await expect(operator.get_by_role("button", name="Resume")).to_have_count(0)
        await press(blocked, resolution)
        await expect(operator.get_by_role("dialog").locator("dt:text('Step') + dd")).to_have_text(node)
        await confirm(operator, f"{resolution} the step", "I looked")

    async def resume():
        await press(operator, "Resume")
        await confirm(operator, "Resume")

    await expect(blocked).to_be_visible()
    site.write({"notes.md": "Release notes"})
    await decide("notes", "Retry")
    await resume()
    await expect(row(card(operator, "Steps"), "notes")).to_contain_text("Release notes")
    await decide("news", "Skip")
    await resume()
    await decide("prices", "Fail")
    await expect(outcome).to_contain_text("An operator chose to fail one of its calls.")
    await expect(row(card(operator, "Timeline"), "Call resolved by admin, fail")).to_contain_text("prices")
    await expect(operator.locator("main")).not_to_contain_text("Native")


async def test_a_run_shows_its_items_and_what_it_waits_for_and_hides_results_from_an_auditor(
    page, console, admin, site
):
    loop = given.call(
        "each", "look", {"name": {"$ref": {"node": "$item"}}}, forEach={"in": ["x", "y"], "maxItems": 2}
    )
    first = await site.start(
        loop, given.call("big", "large", {"size": 300_000}), Node("pause", "wait", {"durationMs": 600_000})
    )
    await log_in(
        page, f"{console}#/run?id={first.run_id}", await admin.issue_token(f"p{new_id()}", "reviewer")
    )
    steps = card(page, "Steps")
    await expect(card(page, "Outcome")).to_contain_text("Waits for the delay of pause")
    await expect(row(steps, "pause")).to_contain_text("The delay ends at")
    await expect(row(steps, "each, item 1").locator("pre")).to_contain_text("y")
    await row(steps, "big").get_by_text("Result", exact=True).click()
    async with page.expect_download() as download:
        await page.get_by_role("link", name="Download all of it").click()
    assert (await (await download.value).path()).stat().st_size > 300_000
    await row(steps, "each, item 1").get_by_role("link").click()
    await expect(card(page, "Result")).to_contain_text("y")

    second = await site.start(act("a"))
    await page.goto(f"{console}#/run?id={second.run_id}")
    await expect(card(page, "Outcome")).to_contain_text("has the workspace")
    await card(page, "Outcome").get_by_role("link", name=first.run_id).click()

    await press(page, "Log out")
    await log_in(page, page.url, await admin.issue_token(f"p{new_id()}", "auditor"))
    await expect(row(steps, "pause")).to_contain_text("Delayed")
    await expect(steps.locator("pre")).to_have_count(0)
    await expect(card(page, "Timeline")).to_contain_text("pause Step delayed")
    request = {"data": {"runId": first.run_id}, "headers": {"Memind-Console": "1"}}
    assert (await page.request.post(f"{console}api/commands/run.steps", **request)).status == 403
    for run in second, first:
        await admin.cancel_run(run.run_id)


async def test_an_agents_step_leads_a_reviewer_to_its_log_and_diff(stack, page, console, admin, tmp_path):
    site = PlanFixture(tmp_path, admin)
    site.shell_config("echo made > b.txt; echo 'I wrote b.txt'")
    await route(admin, "active", workflow_allowlist=("plan-run-v1",), execution_enabled=True)
    async with stack.worker(site.file):
        run = await site.start(given.agent("mend", "Add b.txt.", executor="command"))
        assert await site.outcome(run) == ("succeeded", None)
    await log_in(page, f"{console}#/run?id={run.run_id}", await admin.issue_token(f"p{new_id()}", "reviewer"))
    await row(card(page, "Steps"), "mend").get_by_role("link", name="Log and diff").click()
    await expect(page.get_by_role("group", name="Log")).to_contain_text("I wrote b.txt")
    await expect(card(page, "Changes")).to_contain_text("+made")
    await expect(card(page, "Outcome")).to_contain_text("Its changes to 1 file were applied")
