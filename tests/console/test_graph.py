"""A plan's graph: its layout, zooming and panning, and its link with the prose."""

import pytest
from playwright.async_api import expect

from ops import sample_plans
from ops.browser import log_in
from tests.console.actions import card, press
from tests.support import new_id

CONTAINS = """([outer, inner]) => {
  const [a, b] = [outer, inner].map((each) => each.getBoundingClientRect());
  return a.left <= b.left && b.right <= a.right && a.top <= b.top && b.bottom <= a.bottom;
}"""


@pytest.fixture
def show(stack, page, console, admin):
    """Opens a plan, by default of 39 nodes, and returns its graph's box once that is drawn."""

    async def open_plan(size=39, routes=6):
        await admin.update_catalogue(sample_plans.CATALOGUE)
        plan = await admin.create_plan(sample_plans.translations(new_id(), size, routes))
        await log_in(page, f"{console}#/plan?id={plan.plan_id}", stack.setting("admin_token"))
        await expect(page.locator(".graph .node")).to_have_count(size)
        await page.get_by_role("application").scroll_into_view_if_needed()
        return page.get_by_role("application")

    return open_plan


async def view(box):
    """The part of the drawing that is in view: x, y, width and height."""
    return [float(each) for each in (await box.locator("svg").get_attribute("viewBox")).split()]


@pytest.mark.parametrize("width", [390, 1280])
async def test_every_node_is_in_the_box_with_its_whole_label(page, show, width):
    await page.set_viewport_size({"width": width, "height": 800})
    box = await show()
    assert await box.evaluate(
        f"""(box) => [...box.querySelectorAll(".node")].every((node) =>
          ({CONTAINS})([box, node]) && node.textContent.includes(node.dataset.node) &&
          [...node.querySelectorAll(".name, .minor")].every((text) => ({CONTAINS})([node.firstChild, text])))"""
    )
    assert await page.evaluate("document.documentElement.scrollWidth") == width


async def test_an_error_label_is_nearer_to_an_error_edge_than_to_any_other(show):
    nearest = await (await show()).evaluate(
        """(box) => {
          const points = [...box.querySelectorAll(".edge path")].flatMap((path) => {
            const [length, isError] = [path.getTotalLength(), path.parentNode.classList.contains("error")];
            return Array.from({ length: 40 }, (_, step) => [path.getPointAtLength(length * step / 39), isError]);
          });
          return [...box.querySelectorAll(".edge g")].map((label) => {
            const { e: x, f: y } = label.transform.baseVal[0].matrix;
            const distance = ([point]) => Math.hypot(point.x - x, point.y - y);
            return points.reduce((one, other) => (distance(other) < distance(one) ? other : one))[1];
          });
        }"""
    )
    assert nearest == [True] * 24


async def test_the_keyboard_zooms_pans_and_goes_between_the_graph_and_the_prose(page, show, admin):
    box = await show()
    whole = await view(box)
    for key in ("+", "+"):
        await box.press(key)
    zoomed = await view(box)
    assert zoomed[2] == pytest.approx(whole[2] / 2.25)
    await box.press("ArrowRight")
    assert (await view(box))[0] > zoomed[0]
    await box.press("0")
    assert await view(box) == whole

    for key in ("n", "n", "Enter"):
        await page.keyboard.press(key)
    await expect(page.get_by_role("button", name="2. read_source_0")).to_be_focused()
    for key in ("Tab", "Enter"):
        await page.keyboard.press(key)
    await expect(box).to_be_focused()
    await expect(box.locator(".chosen")).to_contain_text("3. translate_and_proofread_6")
    await expect(box.locator(".chosen")).to_be_in_viewport(ratio=1)

    revealed = await view(box)
    async with page.expect_response("**/commands/plan.status"):
        await admin.issue_token(f"p{new_id()}", "auditor")  # any event makes the page read again
    assert await view(box) == revealed


async def test_a_click_goes_to_the_prose_and_a_drag_only_pans(page, show):
    box = await show()
    await box.locator(".node[data-node=purge_cache]").click()
    await expect(page.locator(".step[aria-current]")).to_contain_text("39. purge_cache")
    await expect(page.locator(".step[aria-current] button")).to_be_in_viewport()

    before = await view(box)
    await box.locator(".node[data-node=purge_cache]").hover()
    await page.mouse.down()
    area = await box.bounding_box()
    await page.mouse.move(area["x"] + 5, area["y"] + 100, steps=3)
    await page.mouse.up()
    assert (await view(box))[0] > before[0]
    await press(card(page, "Graph"), "Fit")
    assert (await view(box))[2] > before[2]


async def test_two_fingers_zoom_and_one_pans(page, show):
    await page.set_viewport_size({"width": 390, "height": 800})
    browser = await page.context.new_cdp_session(page)
    await browser.send("Emulation.setTouchEmulationEnabled", {"enabled": True, "maxTouchPoints": 2})
    box = await show()
    area, whole = await box.bounding_box(), await view(box)

    async def gesture(*moments):
        """Each moment has each finger's distance from the box's middle."""
        for kind, offsets in (
            ("touchStart", moments[0]),
            *(("touchMove", m) for m in moments[1:]),
            ("touchEnd", ()),
        ):
            points = [{"x": 195 + each, "y": area["y"] + area["height"] / 2} for each in offsets]
            await browser.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})

    await gesture((-20, 20), (-50, 50), (-80, 80))
    zoomed = await view(box)
    assert zoomed[2] < whole[2] / 2
    await gesture((50,), (0,), (-50,))
    assert (await view(box))[0] > zoomed[0]


async def test_a_long_edge_ends_in_a_box_that_leads_to_its_target(page, show):
    box = await show(30, 1)
    await expect(box.locator(".edge")).to_have_count(28 + 18)
    await box.locator(".jump").first.click()
    await expect(box.locator(".chosen")).to_contain_text("purge_cache")


async def test_a_failed_layout_says_so_and_leaves_the_prose(stack, page, console, admin):
    await admin.update_catalogue(sample_plans.CATALOGUE)
    plan = await admin.create_plan(sample_plans.translations(new_id(), 5, 1))
    bad_edge = '{"nodes": [[1, 1]], "edges": [{"source": 0, "target": 1}]}'
    await page.route("**/layout", lambda route: route.continue_(post_data=bad_edge), times=1)
    await log_in(page, f"{console}#/plan?id={plan.plan_id}", stack.setting("admin_token"))
    await expect(card(page, "Graph")).to_contain_text("The graph cannot be drawn")
    await expect(card(page, "In words")).to_contain_text("purge_cache")
    await press(page, "Try again")
    await expect(page.locator(".graph .node")).to_have_count(5)
