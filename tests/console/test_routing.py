"""The Routing page: edits, rollbacks and the emergency stop."""

import pytest
from playwright.async_api import expect

from ops.browser import log_in
from tests.console.actions import MARKUP, card, confirm, press, route, row


@pytest.fixture
async def dialog(stack, page, console):
    """The dialog of an admin who is on the Routing page."""
    await log_in(page, f"{console}#/routing", stack.setting("admin_token"))
    return page.get_by_role("dialog")


async def test_an_edit_is_previewed_and_keeps_saved_names_whole(page, dialog, admin):
    first = await route(admin, "shadow", user_allowlist=(" spaced ", "x, y"))
    await press(page, "Edit")
    await dialog.get_by_label("Mode").select_option("canary")
    await dialog.get_by_label("Percent of users").fill("15")
    await dialog.get_by_label("Execution enabled").check()
    await dialog.get_by_label("Named users").fill(" spaced \nx, y\na, b\n\n")
    await expect(dialog).to_contain_text("15% of users and 4 named users are handed over")
    assert await admin.get_routing() == first
    await confirm(page, "Apply", MARKUP)
    await expect(card(page, "History")).to_contain_text(MARKUP)
    applied = await admin.get_routing()
    assert (applied.rollout_percent, applied.user_allowlist) == (15, (" spaced ", "a", "b", "x, y"))


async def test_a_rollback_shows_which_users_change(page, dialog, admin):
    first = await route(admin, "shadow", user_allowlist=("ann", "bob"))
    await route(admin, "shadow", user_allowlist=("cyd", "dee"))
    await page.get_by_role("link", name=f"Show version {first.version}", exact=True).click()
    await expect(card(page, "In force")).to_contain_text("cyd dee")
    await press(row(card(page, "History"), "ann bob"), "Roll back to this")
    await expect(row(dialog, "Named users").locator("td")).to_have_text(
        ["Named users", "Removes cyd dee", "Adds ann bob"]
    )
    await confirm(page, "Roll back")
    assert (await admin.get_routing()).user_allowlist == ("ann", "bob")


async def test_the_second_of_two_admins_keeps_what_they_typed_and_undoes_nothing(page, dialog, admin):
    await route(admin, "shadow", user_allowlist=("kept", "old"), execution_enabled=True)
    await press(page, "Edit")
    await dialog.get_by_label("Named users").fill("kept\nmine")
    await route(admin, "shadow", user_allowlist=("kept", "old", "theirs"), rollout_percent=7)
    stopped = await admin.stop_execution()
    await press(dialog, "Apply")
    await expect(dialog).to_contain_text(f"someone else made version {stopped.version}")
    await expect(dialog.get_by_label("Named users")).to_have_value("kept\nmine\ntheirs")

    await press(dialog, "Apply")
    await expect(dialog.get_by_label("End the emergency stop")).to_be_focused()
    assert await admin.get_routing() == stopped
    await page.keyboard.press("Space")
    await confirm(page, "Apply")
    merged = await admin.get_routing()
    assert merged.user_allowlist == ("kept", "mine", "theirs")
    assert (merged.rollout_percent, merged.execution_enabled) == (7, False)


async def test_widening_against_the_verdict_needs_agreement_and_a_bad_value_names_its_field(
    page, dialog, admin
):
    await route(admin, "shadow", execution_enabled=True)
    await press(page, "Edit")
    await dialog.get_by_label("Workflows").fill("code run")
    await press(dialog, "Apply")
    await expect(dialog.get_by_role("alert")).to_contain_text("Workflows may contain only letters")
    await expect(dialog.get_by_label("Workflows")).to_be_focused()

    await dialog.get_by_label("Workflows").fill("")
    await dialog.get_by_label("Mode").select_option("active")
    await press(dialog, "Apply")
    await expect(dialog.get_by_label("Hand more work over anyway")).to_be_focused()
    await page.keyboard.press("Space")
    await confirm(page, "Apply")
    await expect(card(page, "In force")).to_contain_text("Native runs every task, because no workflow")


async def test_an_emergency_stop_is_made_and_ended_by_keyboard_alone(page, dialog, admin):
    async def tab_to(control):
        await control.wait_for()
        for _ in range(40):
            if await control.evaluate("(control) => control === document.activeElement"):
                return
            await page.keyboard.press("Tab")
        pytest.fail(f"Tab never reaches {control}")

    await route(admin, "shadow", execution_enabled=True)
    stop = page.get_by_role("button", name="Emergency stop")
    await tab_to(stop)
    await page.keyboard.press("Enter")
    await tab_to(dialog.get_by_label("Reason"))
    await page.keyboard.type("an incident\n")
    await expect(page.get_by_text("An emergency stop is in force", exact=True)).to_be_visible()
    await expect(stop).to_be_focused()
    assert (await admin.get_routing()).stopped

    await tab_to(page.locator(".notice").get_by_role("button", name="Resume"))
    await page.keyboard.press("Enter")
    await tab_to(dialog.get_by_label("End the emergency stop"))
    await page.keyboard.type(" \n")
    await expect(dialog).to_have_count(0)
    resumed = await admin.get_routing()
    assert (resumed.stopped, resumed.execution_enabled) == (False, True)
