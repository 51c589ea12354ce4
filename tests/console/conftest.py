"""One stack with open gates for the console's tests, and a page in Chromium for each."""

import pytest
from playwright.async_api import expect

from ops.browser import chromium, log_in
from ops.harness import Stack
from tests.support import OPEN_GATES

expect.set_options(timeout=30_000)


@pytest.fixture(scope="session")
def stack(tmp_path_factory):
    with Stack(
        tmp_path_factory.mktemp("console") / "stack",
        **OPEN_GATES,
        worker_timeout_ms=600_000,
        lease_ms=600_000,
    ) as stack:
        yield stack


@pytest.fixture
async def page():
    """Fails the test if a script throws, or the browser has to enforce the content security policy."""
    faults = []
    async with chromium() as browser:
        page = await browser.new_page()
        page.on("pageerror", faults.append)
        page.on(
            "console",
            lambda line: (
                line.type == "error" and "Failed to load" not in line.text and faults.append(line.text)
            ),
        )
        yield page
    assert faults == []


@pytest.fixture
def console(stack):
    return f"{stack.setting('url')}/console/"


@pytest.fixture
async def operator(stack, page, console):
    """A page that is logged in with the admin token."""
    await log_in(page, console, stack.setting("admin_token"))
    return page
