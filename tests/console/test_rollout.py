"""The Rollout page: the verdict and its figures, the rollout's controls, the guard and the gates."""

from itertools import count

import pytest
from playwright.async_api import expect

from memind_domain.routing import bucket
from memind_schemas.gates import SetGates
from memind_schemas.results import AttemptReport, Usage
from memind_schemas.runs import CODE_RUN
from memind_schemas.workers import CompleteJob
from ops.browser import log_in
from ops.portal_events import decision, deliver, native
from tests.console.actions import card, confirm, press, route, row
from tests.support import OPEN_GATES, active, claim_and_start, new_id

SETTINGS = OPEN_GATES | {"guard_enabled": 1, "worker_timeout_ms": 600_000}
SELECTED_USERS = (user for user in map(str, count()) if bucket(CODE_RUN, user) < 10)


@pytest.fixture
def stack(own_stack):
    return own_stack


@pytest.fixture
async def dialog(stack, page, console):
    """The dialog of an admin who is on the Rollout page."""
    await log_in(page, f"{console}#/rollout", stack.setting("admin_token"))
    return page.get_by_role("dialog")


async def hand_off(admin, worker, error_code=None):
    run = await admin.start_run(active(user=next(SELECTED_USERS)))
    outcome, report = "failed" if error_code else "succeeded", AttemptReport("", usage=Usage(100, 10, 0.25))
    await worker.complete_job(
        CompleteJob(*await claim_and_start(worker, run), outcome, error_code=error_code, report=report)
    )
    return run


async def test_a_rollout_is_steered_until_the_guard_closes_and_its_failures_lead_to_the_runs(
    stack, page, dialog, admin, worker
):
    steps, executor = card(page, "Steps"), card(page, "Executor aider")
    await route(admin, "shadow", execution_enabled=True)
    await deliver(
        stack, [report for run in (new_id() for _ in range(100)) for report in (decision(run), native(run))]
    )
    await press(page, "Start a rollout")
    await dialog.get_by_label("Steps").fill("50, 10")
    await press(dialog, "Start")
    await expect(dialog.get_by_role("alert")).to_contain_text("Steps: each must be larger")
    await dialog.get_by_label("Steps").fill("10%, 50%")
    await confirm(page, "Start")
    await expect(steps.locator("[aria-current]")).to_have_text("10%")
    await expect(steps).to_contain_text("no handoff of this step has been counted yet")
    assert (await admin.rollout_status()).rollout.min_step_ms == 86_400_000

    for label, state in ("Pause", "Paused by an admin"), ("Resume", "Running"):
        await press(steps, f"{label} rollout")
        await confirm(page, label)
        await expect(steps).to_contain_text(state)

    await hand_off(admin, worker)
    unchanged = await hand_off(admin, worker, "no_changes")
    while (await admin.canary_verdict()).verdict != "worse":
        await hand_off(admin, worker, "verify_failed")
    await expect(card(page, "Verdict")).to_contain_text("Handoffs do worse than Native")
    await expect(steps).to_contain_text("Paused by the guard")
    await expect(executor).to_contain_text("The agent changed no file")
    figures = (await admin.canary_metrics()).overall.orchestrator
    await expect(executor).to_contain_text(
        f"1 of {figures.total} counted handoffs succeeded, against Native's 100.0%"
    )
    await expect(row(card(page, "Both engines"), "Orchestrator").first).to_contain_text(
        f"${figures.total / 4:.2f}"
    )
    chart = page.get_by_role("img", name="Native: 100% of 100 (96.3% to 100%)")
    await expect(chart.locator(".orchestrator .interval").first).to_be_attached()

    await executor.get_by_role("link", name="no_changes").click()
    await expect(row(page, unchanged.run_id)).to_contain_text("no_changes")
    await expect(page.locator("tbody tr")).to_have_count(1)
    await page.go_back()

    await press(executor, "Reopen")
    await confirm(page, "Reopen", "the model is back")
    await expect(card(page, "History")).to_contain_text("the model is back")
    await press(steps, "Abort rollout")
    await confirm(page, "Abort")
    assert (await admin.get_routing()).mode == "shadow"
    assert (await admin.canary_verdict()).executors[0].guard.tripped_at is None

    await admin.start_rollout(expected_version=(await admin.get_routing()).version)
    await expect(steps).to_contain_text("Rollout 2")
    await press(steps, "Abort rollout")
    await admin.abort_rollout()
    await admin.start_rollout(expected_version=(await admin.get_routing()).version)
    await press(dialog, "Abort")
    await expect(dialog).to_contain_text("The latest rollout is 3, not 2")
    assert (await admin.rollout_status()).rollout.state == "running"


async def test_a_closed_gate_is_opened_from_its_row_without_undoing_another_admins_change(
    page, dialog, admin
):
    async def set_gates(**settings):
        await admin.set_gates(SetGates((await admin.get_gates()).version, "a test", **settings))

    await set_gates(allowed_tenants=())
    admission = row(card(page, "Gates"), "Admission")
    await expect(admission).to_contain_text("no tenant is allowed")
    await press(admission, "Edit gates")
    await dialog.get_by_label("Tenants").fill("t1")
    await set_gates(allowed_tenants=("t2",), max_active_jobs=77)
    await dialog.get_by_label("Reason").fill("a new tenant")
    await press(dialog, "Apply")
    await expect(row(dialog.get_by_role("alert"), "Max active jobs")).to_contain_text("77")
    await confirm(page, "Apply")
    await expect(admission).to_contain_text("Open")
    gates = await admin.get_gates()
    assert (gates.allowed_tenants, gates.max_active_jobs) == (("t1", "t2"), 77)
