"""The System page, the holes in the evidence, and the runs in doubt after a restore."""

import asyncio

from aiohttp.test_utils import unused_port
from playwright.async_api import expect

from memind_schemas.errors import SETTING_PREFIX
from memind_schemas.workers import Heartbeat
from ops import portal_events
from ops.browser import log_in
from tests.console.actions import card, confirm, press, route, row
from tests.support import EXECUTORS, OPEN_GATES, active, eventually, extra_process, paused


async def test_a_token_is_revoked_and_a_failing_webhook_is_removed(operator, admin, worker):
    await admin.issue_token("mallory", "reviewer")
    await admin.add_webhook("pager", f"http://127.0.0.1:{unused_port()}/secret-path", ["run.ended"])
    await route(admin, "active", execution_enabled=True)
    await admin.cancel_run((await admin.start_run(active())).run_id)
    await row(card(operator, "Needs attention"), "The webhook pager is failing").get_by_role("link").click()
    await expect(row(operator, "pager").last).to_contain_text("Failing")
    assert "secret-path" not in await operator.content()

    await press(row(card(operator, "Webhooks"), "pager"), "Remove")
    await confirm(operator, "Remove")
    await press(row(card(operator, "People"), "mallory"), "Revoke")
    await confirm(operator, "Revoke")
    assert (await admin.list_webhooks()).webhooks == []
    assert not next(each for each in (await admin.list_people()).people if each.name == "mallory").active


async def test_a_hole_is_acknowledged_although_a_projector_was_behind_when_the_page_showed_it(
    stack, operator, console, admin
):
    async def services_are_healthy():
        checks = (await admin.canary_readiness()).checks
        return next(check.passed for check in checks if check.id == "service_healthy")

    refused, dialog = portal_events.sample("r1", latencyMs="fast"), operator.get_by_role("dialog")
    state = row(card(operator, "Refused events"), refused["eventId"])
    with paused(stack.processes()["projector routing"]):
        await portal_events.deliver(stack, [refused])
        await operator.goto(f"{console}#/evidence")
        await expect(state).to_contain_text("Unrepaired")
        await expect(operator.get_by_role("button", name="Acknowledge")).to_be_visible()
        await press(operator, "Live")  # the page keeps what it has read
        await press(operator, "Acknowledge")
        await expect(dialog).to_contain_text("The newest holes may be after this position")
        await press(dialog, "Back")
    await eventually(services_are_healthy)
    await press(operator, "Acknowledge")
    await confirm(operator, "Acknowledge")
    await press(operator, "Paused")
    await expect(state).to_contain_text("Acknowledged")
    await expect(operator.get_by_text("No hole blocks readiness")).to_be_visible()


async def test_a_kill_switch_is_ended_once_no_running_engine_has_it(stack, operator, admin):
    settings = {f"{SETTING_PREFIX}KILL_SWITCH": "1", f"{SETTING_PREFIX}ENGINE_ID": "standby"}
    with extra_process(stack, "engine", env=stack.environment | settings):
        await expect(operator.get_by_text("To end it, restart standby/")).to_be_visible()
        await expect(operator.get_by_role("button", name="End the kill switch")).to_have_count(0)
    await press(operator, "End the kill switch")
    await confirm(operator, "End it", "the incident is over")
    assert not (await admin.get_gates()).kill_switch


async def test_a_restore_is_resolved_and_finished_and_execution_resumes(new_stack, page, tmp_path):
    stack = new_stack(**OPEN_GATES, worker_timeout_ms=600_000)
    async with stack.client("admin") as admin, stack.client("worker") as worker:
        await route(admin, "canary", user_allowlist=("u1",), execution_enabled=True)
        await worker.heartbeat(Heartbeat("w1", EXECUTORS))
        run = await admin.start_run(active())

    def restore():
        stack.cli("backup", tmp_path / "backup", check=True)
        stack.stop()
        stack.cli("restore", tmp_path / "backup", "--data-dir", stack.data_dir, "--replace", check=True)
        stack.start()

    await asyncio.to_thread(restore)
    await log_in(page, f"{stack.setting('url')}/console/", stack.setting("admin_token"))
    await page.get_by_role("link", name="Resolve the restore").first.click()
    await expect(page.locator("main")).to_contain_text("it was restored from a backup")
    dialog = page.get_by_role("dialog")
    await press(row(page, "Job queued"), "Resolve")
    await expect(dialog).to_contain_text(run.run_id)
    await dialog.get_by_label("Give it to Native").check()
    await confirm(page, "Record it", "the workspace is untouched")
    await press(page, "Resolve an unlisted run")
    await dialog.get_by_label("Run id").fill("lost")
    await dialog.get_by_label("It ran and succeeded").check()
    await confirm(page, "Record it", "Portal has its result")
    await press(page, "Finish the restore")
    await confirm(page, "Finish", "Portal has no more")
    await press(page, "Resume")
    await dialog.get_by_label("End the emergency stop").check()
    await confirm(page, "Apply")

    async with stack.client("admin") as admin:
        assert (await admin.get_run(run.run_id)).native_may_run
        assert (await admin.get_run("lost")).status == "succeeded"
        assert (await admin.start_run(active())).status == "waiting"
