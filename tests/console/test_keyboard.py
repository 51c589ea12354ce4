"""Every section by keyboard alone, in each role."""

import pytest
from playwright.async_api import expect

from ops.browser import log_in
from tests.support import new_id

SECTIONS = ("Overview", "Rollout", "Routing", "Runs", "Jobs", "Plans", "Workers", "System")
MAX_STOPS = 15

FOCUSED = """() => {
  const control = document.activeElement, { top, bottom } = control.getBoundingClientRect();
  return control.closest("main") && {
    name: control.ariaLabel || control.labels?.[0]?.textContent || control.textContent,
    isShown: getComputedStyle(control).outlineStyle !== "none" && bottom > 0 && top < innerHeight,
    opensDialog: control.matches("button[type=button]"),
  };
}"""


@pytest.mark.parametrize("role", ["admin", "reviewer", "auditor"])
async def test_the_focus_is_visible_and_returns_from_each_dialog(page, console, admin, role):
    await log_in(page, console, await admin.issue_token(f"p{new_id()}", role))
    dialog, opened = page.get_by_role("dialog"), set()
    for section in SECTIONS:
        await page.get_by_label("Sections").get_by_role("link", name=section).press("Enter")
        await expect(page.locator("main:not([inert]) h1")).to_have_text(section)
        await page.get_by_role("button", name="Skip to the page").press("Enter")
        for _ in range(MAX_STOPS):
            await page.keyboard.press("Tab")
            if not (control := await page.evaluate(FOCUSED)):
                break
            assert control["name"] and control["isShown"], (section, control)
            if control["opensDialog"] and control["name"] not in opened:
                opened.add(control["name"])
                await page.keyboard.press("Enter")
                await expect(dialog.locator("form :focus")).to_have_count(1)
                await page.keyboard.press("Escape")
                await expect(page.locator("main :focus")).to_have_text(control["name"])
    assert opened >= {"Emergency stop", "Edit", "Revoke"} if role == "admin" else not opened
