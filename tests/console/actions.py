"""Actions and locators that the console's tests share."""

from memind_schemas.routing import SetRouting

MARKUP = "<img src=x onerror=alert(1)><b>&amp;\"'"


def card(page, title):
    return page.get_by_role("region", name=title, exact=True)


def press(within, label):
    return within.get_by_role("button", name=label, exact=True).click()


async def route(admin, mode, **settings):
    return await admin.set_routing(SetRouting((await admin.get_routing()).version, mode, **settings))
