"""What every page shares: logging in and out, outages, errors, dialogs, and the reader's place."""

from playwright.async_api import expect

from ops.browser import log_in
from tests.console.actions import card, press, route
from tests.support import observing


async def test_logging_in_and_out_does_not_store_the_token(stack, page, console):
    token, asked = stack.setting("admin_token"), []
    page.on("request", lambda request: asked.append(request.url))
    await page.goto(f"{console}#/jobs")
    await page.get_by_label("Token").fill("wrong")
    await press(page, "Log in")
    await expect(page.get_by_role("alert")).to_contain_text("not known")

    await log_in(page, f"{console}#/jobs", f" MEMIND_ORCHESTRATOR_ADMIN_TOKEN='{token}' ")
    await page.reload()
    await expect(page.get_by_role("heading", level=1)).to_have_text("Jobs")
    assert await page.evaluate("[document.cookie, localStorage.length, sessionStorage.length]") == ["", 0, 0]
    assert all(url.startswith(console) and token not in url for url in asked)
    await press(page, "Log out")
    await expect(page.get_by_label("Token")).to_have_value("")


async def test_a_page_says_when_it_is_stale_and_recovers(operator):
    await operator.context.set_offline(True)
    await expect(operator.get_by_role("alert")).to_contain_text("Not current")
    await expect(card(operator, "Gates")).to_be_visible()
    await operator.context.set_offline(False)
    await expect(operator.get_by_role("button", name="Live")).to_be_visible()


async def test_an_outage_is_never_shown_as_live_or_as_logged_out(operator):
    await operator.context.set_offline(True)
    await operator.get_by_role("link", name="Jobs", exact=True).click()
    await expect(operator.get_by_role("alert")).to_contain_text("The orchestrator does not answer")
    await expect(operator.get_by_role("button", name="Offline")).to_be_visible()
    await press(operator, "Log out")
    await expect(operator.get_by_text("You are still logged in")).to_be_visible()

    await operator.context.set_offline(False)
    await operator.route("**/api/session", lambda route: route.abort())
    await operator.reload()
    await expect(operator.get_by_role("alert")).to_contain_text("The console cannot start")
    await operator.unroute("**/api/session")
    await expect(operator.get_by_role("button", name="Live")).to_be_visible()


async def test_a_session_that_ends_clears_a_paused_page_and_its_dialog_and_says_why(page, console, admin):
    await log_in(page, f"{console}#/routing", await admin.issue_token("departing", "admin"))
    await press(page, "Live")
    await press(page, "Emergency stop")
    await admin.revoke_token("departing")
    await expect(page.get_by_role("alert")).to_contain_text("Your session has ended")
    await expect(page.locator("dialog, section")).to_have_count(0)


async def test_a_dialog_opens_once_and_ends_with_its_page(operator, console):
    await operator.goto(f"{console}#/routing")
    await operator.get_by_role("button", name="Edit", exact=True).dblclick()
    await expect(operator.locator("dialog").get_by_label("Mode")).to_be_visible()
    await expect(operator.locator("dialog")).to_have_count(1)
    await operator.go_back()
    await expect(operator.get_by_role("heading", level=1)).to_have_text("Overview")
    await expect(operator.locator("dialog")).to_have_count(0)


async def test_a_command_without_a_reply_is_not_called_done_or_refused(operator):
    await press(operator, "Emergency stop")
    await operator.context.set_offline(True)
    await press(operator.get_by_role("dialog"), "Stop")
    await expect(operator.get_by_role("dialog")).to_contain_text("It is not known whether this was done")


async def test_a_bad_address_is_explained_in_words(operator, console):
    for address, explanation in {
        "jobs?after=x": "The place in the list must be a whole number.",
        "job": "Job id is missing.",
        "nowhere": "The console has no page at this address.",
    }.items():
        await operator.goto(f"{console}#/{address}")
        await expect(operator.locator("main")).to_contain_text(explanation)


async def test_going_back_restores_the_scroll_position_and_the_focus(operator, console, client):
    runs = [await client.start_run(observing(task_type="place")) for _ in range(40)]
    await operator.goto(f"{console}#/runs?taskType=place")
    oldest = operator.get_by_role("link", name=runs[0].run_id)
    await oldest.focus()
    top = await operator.evaluate("scrollY")
    await operator.keyboard.press("Enter")
    await expect(operator.get_by_role("heading", level=1)).to_contain_text(runs[0].run_id)
    await expect(operator.locator("main")).to_be_focused()
    await operator.go_back()
    await expect(operator.get_by_role("heading", level=1)).to_have_text("Runs")
    await expect(oldest).to_be_focused()
    assert await operator.evaluate("scrollY") == top > 0


async def test_a_list_is_held_while_it_is_pointed_at_and_not_once_it_is_clicked(operator, console, client):
    await client.start_run(observing(task_type="pointed"))
    await operator.goto(f"{console}#/runs?taskType=pointed")
    cell = operator.locator("tbody time").first
    await cell.hover()
    await expect(operator.get_by_role("button", name="Held")).to_be_visible()
    await client.start_run(observing(task_type="pointed"))
    await cell.click()
    await expect(operator.locator("tbody tr")).to_have_count(2)


async def test_an_update_does_not_move_a_button_while_it_is_pressed(operator, console, admin):
    await route(admin, "shadow")
    await operator.goto(f"{console}#/routing")
    await expect(operator.get_by_role("heading", level=1)).to_have_text("Routing")
    await card(operator, "Gates").get_by_role("button", name="Edit gates").first.hover()
    await operator.mouse.down()
    await admin.stop_execution()  # its notice pushes the page down
    for _ in range(2):
        async with operator.expect_response("**/reads/GetGates*"):
            await operator.evaluate("dispatchEvent(new Event('reload'))")
    await operator.mouse.up()
    await expect(operator.get_by_role("dialog")).to_contain_text("Edit the gates")
    await expect(operator.get_by_text("An emergency stop is in force", exact=True)).to_be_visible()
    await route(admin, "shadow")


async def test_joiners_are_spelled_out_only_where_they_are_not_spelling(operator):
    ordinary = ["می\u200cخواهم", "👩\u200d💻", "❤\ufe0f", "👩🏽\u200d⚕\ufe0f", "a\tb"]  # noqa: RUF001
    script = "async (texts) => texts.map((await import('./lib/dom.js')).visible)"
    shown = await operator.evaluate(script, [*ordinary, "pay\u200cpal", "a\ufe0f\r"])
    assert shown == [*ordinary, "pay⟨U+200C⟩pal", "a⟨U+FE0F⟩⟨U+000D⟩"]


async def test_an_auditor_reads_every_operating_page_on_a_phone_and_is_offered_nothing(page, console, admin):
    await route(admin, "shadow", user_allowlist=("private-user",))
    await page.set_viewport_size({"width": 360, "height": 740})
    await log_in(page, console, await admin.issue_token("w" * 64, "auditor"))
    for name in "overview", "evidence", "rollout", "routing?version=1", "workers", "system", "doubts":
        await page.goto(f"{console}#/{name}")
        await expect(page.locator(f"main[data-key^={name.partition('?')[0]}] section").first).to_be_visible()
        await expect(page.get_by_role("button", name="Live")).to_be_visible()
        await expect(page.locator("main button")).to_have_count(0)
        assert await page.evaluate("document.documentElement.scrollWidth") == 360
        assert "private-user" not in await page.content()


async def test_holding_enter_opens_a_dialog_but_does_not_confirm_it(operator):
    await operator.get_by_role("button", name="Emergency stop").focus()
    for _ in range(3):
        await operator.keyboard.down("Enter")
    await expect(operator.locator("dialog button.danger:not([aria-disabled])")).to_be_visible()
