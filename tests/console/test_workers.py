"""The Workers page: workers, workspaces and holds."""

from playwright.async_api import expect

from memind_schemas.workers import CompleteJob, Heartbeat
from tests.console.actions import MARKUP, card, confirm, press, route, row
from tests.support import active, claim_and_start


async def hold(admin, worker):
    await route(admin, "active", execution_enabled=True)
    run = await admin.start_run(active())
    await worker.complete_job(
        CompleteJob(*await claim_and_start(worker, run), "failed", confirmed_stopped=False)
    )
    return run.gating.workspace, run.job_id


async def test_a_hold_is_released_and_one_that_is_gone_is_not_said_to_be(operator, admin, worker):
    (first, first_job), (second, second_job) = await hold(admin, worker), await hold(admin, worker)
    await worker.heartbeat(Heartbeat(MARKUP, ("goosed",), workspaces=(first,)))
    await row(card(operator, "Needs attention"), "held").get_by_role("link").click()
    await expect(row(card(operator, "Workspaces"), first)).to_contain_text(f"{MARKUP} Held")

    await worker.heartbeat(Heartbeat(MARKUP, (), workspaces=(first,)))
    await expect(row(card(operator, "Workers"), MARKUP)).to_contain_text("Drained")
    await expect(row(card(operator, "Workspaces"), first)).not_to_contain_text(MARKUP)

    dialog, holds = operator.get_by_role("dialog"), card(operator, "Held workspaces")
    await press(row(holds, first), "Release")
    await expect(dialog).to_contain_text(first_job)
    await confirm(operator, "Release")
    assert first not in [each.workspace for each in (await admin.get_fleet()).held_workspaces]

    await press(row(holds, second), "Release")
    await admin.release_workspace(second, second_job)
    await press(dialog, "Release")
    await expect(dialog).to_contain_text("This job no longer holds the workspace")
