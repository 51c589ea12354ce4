"""The Overview page: readiness, its causes and remedies, and the next step."""

import re

import pytest
from playwright.async_api import expect

from memind_schemas.workers import Heartbeat
from ops import portal_events
from tests.console.actions import MARKUP, card, confirm, press, row
from tests.support import new_id, paused


@pytest.fixture
def stack(new_stack):
    return new_stack(readiness_max_skip_rate=0.003, worker_timeout_ms=600_000)


def samples(count, outcome="completed"):
    for number in range(count):
        yield portal_events.sample(run := new_id(), outcome, sessionBucket=number)
        yield portal_events.native(run)


async def test_each_next_step_and_remedy_leads_from_an_empty_stack_to_a_rollout(stack, operator, admin):
    page, verdict, checks = operator, card(operator, "Verdict"), card(operator, "Readiness")
    await expect(verdict).to_contain_text("Not ready to hand over")
    await expect(checks).to_contain_text("Needs 100 more samples")
    await press(page, "Turn on shadow mode")
    await confirm(page, "Apply")
    await expect(page.get_by_text("Next step: connect Portal")).to_be_visible()

    refused = portal_events.sample("r1", latencyMs="fast")
    await portal_events.deliver(
        stack, [portal_events.wiring(MARKUP), *samples(299), *samples(1, "skipped"), refused]
    )
    await expect(card(page, "Shadow wiring")).to_contain_text(MARKUP)
    await expect(page.get_by_role("img", name="299 completed, 0 failed, 1 skipped")).to_be_visible()
    await expect(row(checks, "Skip rate")).to_contain_text("0.33% (needs at most 0.3%)")
    await expect(row(checks, "Service health").get_by_role("img", name="passed")).to_be_visible()
    await row(checks, "Holes in the evidence").get_by_role("link").click()
    await expect(row(page, refused["eventId"])).to_contain_text("latencyMs")
    await press(page, "Acknowledge")
    await confirm(page, "Acknowledge")
    await expect(page.get_by_text("No hole blocks readiness")).to_be_visible()

    await portal_events.deliver(stack, samples(40))
    await page.go_back()
    await expect(verdict).to_contain_text("Ready for a canary review")
    await press(page.locator(".notice"), "Edit gates")
    dialog = page.get_by_role("dialog")
    await dialog.get_by_label("Execution allowed").check()
    for label, names in {
        "Executors": "aider, goosed",
        "Tenants": "t1",
        "Users": "*",
        "Workspaces": "*",
    }.items():
        await dialog.get_by_label(label, exact=True).fill(names)
    await confirm(page, "Apply", "for the canary")
    await expect(page.get_by_text("Next step: start a worker")).to_be_visible()

    async with stack.client("worker") as worker:
        await worker.heartbeat(Heartbeat("w1", ("aider",)))
    await press(page, "Enable execution")
    await confirm(page, "Apply")
    await expect(page.get_by_text("Next step: start a rollout")).to_be_visible()
    await admin.start_rollout(expected_version=(await admin.get_routing()).version)
    await expect(verdict).to_contain_text("1 gate partly open")
    health = row(card(page, "Gates"), "Worker health")
    await expect(health).to_contain_text(re.compile("none offers goosed.*See the workers.*Partly open"))
    await expect(card(page, "Needs attention")).to_contain_text("No healthy worker offers goosed")

    with paused(stack.processes()["projector shadow"]):
        await portal_events.deliver(stack, [portal_events.wiring("second")])
        await expect(verdict).to_contain_text("Not ready to hand over")
        await row(checks, "Service health").get_by_role("link").click()
        await expect(row(card(page, "Projectors"), "Shadow")).to_contain_text("behind")
