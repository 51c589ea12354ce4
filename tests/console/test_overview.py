"""The Overview page: readiness, its causes and remedies, and the next step."""

from playwright.async_api import expect

from ops import portal_events
from tests.console.actions import MARKUP, card, route
from tests.support import new_id, paused


async def test_the_verdict_follows_the_evidence_and_a_dead_projector(stack, operator, admin):
    verdict = card(operator, "Verdict")
    await route(admin, "shadow")
    await expect(verdict).to_contain_text("Not ready to hand over")
    await expect(card(operator, "Readiness")).to_contain_text("Needs 100 more samples")

    runs = [new_id() for _ in range(120)]
    samples = (portal_events.sample(run, sessionBucket=number) for number, run in enumerate(runs))
    await portal_events.deliver(
        stack, [portal_events.wiring(MARKUP), *samples, *map(portal_events.native, runs)]
    )
    await expect(verdict).to_contain_text("Ready for a canary review")
    await expect(operator.get_by_role("img", name="120 completed, 0 failed")).to_be_visible()
    await expect(card(operator, "Shadow wiring")).to_contain_text(MARKUP)

    with paused(stack.processes()["projector shadow"]):
        await portal_events.deliver(stack, [portal_events.wiring("second")])
        await expect(verdict).to_contain_text("Not ready to hand over")
        await expect(card(operator, "Projectors")).to_contain_text("behind")
