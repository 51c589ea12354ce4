"""The Routing page: edits, rollbacks and the emergency stop."""

from playwright.async_api import expect

from tests.console.actions import card, press, route


async def test_routing_is_previewed_applied_rolled_back_and_stopped(operator, console, admin):
    first = await route(admin, "shadow", user_allowlist=(" spaced ",))
    dialog = operator.get_by_role("dialog")
    await operator.goto(f"{console}#/routing")
    await press(operator, "Edit")
    await dialog.get_by_label("Mode").select_option("canary")
    await dialog.get_by_label("Rollout percent").fill("15")
    await dialog.get_by_label("Execution enabled").check()
    await expect(dialog).to_contain_text("15% of users and 1 named user are handed over")
    assert await admin.get_routing() == first
    await press(dialog, "Apply")
    await expect(card(operator, "In force")).to_contain_text("Canary")
    applied = await admin.get_routing()
    assert (applied.rollout_percent, applied.user_allowlist) == (15, (" spaced ",))

    await operator.get_by_role("button", name="Roll back to this").first.click()
    await press(dialog, "Roll back")
    await expect(card(operator, "History")).to_contain_text(f"back to version {first.version}")
    assert (await admin.get_routing()).mode == "shadow"

    await press(operator, "Emergency stop")
    await press(dialog, "Stop")
    await expect(operator.get_by_text("An emergency stop is in force", exact=True)).to_be_visible()


async def test_an_edit_does_not_overwrite_a_change_made_meanwhile(operator, console, admin):
    await operator.goto(f"{console}#/routing")
    await press(operator, "Edit")
    await operator.get_by_label("Named users").fill(" new-user \n\n")
    await expect(operator.get_by_role("row", name="Users added")).to_contain_text("new-user")
    theirs = await route(admin, "off")
    await press(operator, "Apply")
    await expect(operator.get_by_role("dialog")).to_contain_text(f"Routing is at version {theirs.version}")
    assert await admin.get_routing() == theirs
