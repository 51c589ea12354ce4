"""The System page, and the runs in doubt after a restore."""

import asyncio

from aiohttp.test_utils import unused_port
from playwright.async_api import expect

from memind_schemas.errors import SETTING_PREFIX
from memind_schemas.workers import Heartbeat
from ops.browser import log_in
from tests.console.actions import card, confirm, press, route, row
from tests.support import EXECUTORS, OPEN_GATES, active, extra_process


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
