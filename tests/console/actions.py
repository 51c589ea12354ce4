"""Actions and locators that the console's tests share."""

from playwright.async_api import expect

from memind_schemas.routing import SetRouting

MARKUP = "<img src=x onerror=alert(1)><b>&amp;\"'"


def card(page, title):
    return page.get_by_role("region", name=title, exact=True)


def press(within, label):
    return within.get_by_role("button", name=label, exact=True).click()


async def route(admin, mode, **settings):
    return await admin.set_routing(SetRouting((await admin.get_routing()).version, mode, **settings))


async def confirm(page, label, reason=None):
    """Confirm the open dialog, and wait until the command has been carried out."""
    dialog = page.get_by_role("dialog")
    if reason:
        await dialog.locator("[name=reason]").fill(reason)
    await press(dialog, label)
    await expect(dialog).to_have_count(0)


def row(within, text):
    return within.locator("li, tr").filter(has_text=text)
