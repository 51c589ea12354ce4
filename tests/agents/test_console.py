"""The console's page of a run in which a real agent, or a real MCP server, fails."""

import pytest
from playwright.async_api import expect

from ops.browser import log_in
from tests.agents.mcp_servers import installed_server
from tests.agents.scripted_model import say
from tests.agents.test_aider import edit
from tests.console.actions import card, confirm, press, route
from tests.console.conftest import console, page  # noqa: F401
from tests.integration.plans.plan_fixture import PlanFixture
from tests.unit.plan import given


@pytest.fixture
def open_run(stack, page, console):  # noqa: F811
    async def open_run(run_id):
        await log_in(page, f"{console}#/run?id={run_id}", stack.setting("admin_token"))
        return page

    return open_run


async def test_aiders_failure_is_put_in_words_above_its_log(run, aider, model, open_run):
    model.script = [say(edit("a.txt", "absent\n", "new\n"))]
    shown = await open_run((await run(aider, "Change a.txt.")).result.run_id)
    await expect(card(shown, "Outcome")).to_contain_text("The model's edits could not be applied")
    await expect(shown.get_by_role("group", name="Log")).to_contain_text("SearchReplaceNoExactMatch")
    await expect(card(shown, "Details")).to_contain_text("tokens in")


async def test_the_filesystem_servers_error_is_shown_at_its_step(stack, admin, tmp_path, open_run):
    site = PlanFixture(tmp_path, admin)
    site.serve(mcp={"fs": {"program": installed_server("filesystem"), "args": ["{workspace}"]}})
    imported = stack.cli("catalogue", "import", "-c", site.file)
    assert imported.returncode == 0, imported.stderr
    await route(admin, "active", workflow_allowlist=("code-run-v1", "plan-run-v1"), execution_enabled=True)
    async with stack.worker(site.file):
        started = await site.start(given.call("read_notes", "fs.read_text_file", {"path": "notes.md"}))
        shown = await open_run(started.run_id)
        await expect(card(shown, "Blocked by")).to_contain_text("ENOENT: no such file or directory")
        await expect(card(shown, "Outcome")).to_contain_text("read_notes")
        await press(shown, "Skip")
        await confirm(shown, "Skip the step")
        await press(shown, "Resume")
        await confirm(shown, "Resume")
        await expect(card(shown, "Outcome")).to_contain_text("Succeeded")
