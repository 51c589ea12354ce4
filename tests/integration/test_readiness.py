"""Readiness on a real stack. Each test starts with a ready verdict, and restores it."""

import asyncio
import json

import pytest

from memind_schemas import feeds
from ops.portal_events import ago, decision, deliver, native, sample, wiring
from tests.portals import set_routing_mode
from tests.support import database_of, eventually, new_id, paused


@pytest.fixture(scope="module")
def stack(own_stack):
    return own_stack


def successful_runs(count):
    for session in range(count):
        run = new_id()
        yield from (sample(run, sessionBucket=session), native(run))


async def missing(client):
    verdict = await client.canary_readiness()
    wanted = {check.id: check.missing for check in verdict.checks if not check.passed}
    assert verdict.ready == (not wanted)
    return wanted


async def until(updates, ready):
    async with asyncio.timeout(30):
        return await anext(update async for update in updates if update.state.ready == ready)


@pytest.fixture
async def ready(stack, admin):
    await set_routing_mode(stack, "shadow")
    await deliver(stack, [wiring("p1"), wiring("p2"), *successful_runs(100)])
    await eventually(lambda: is_ready(admin))


async def is_ready(client):
    return not await missing(client)


async def test_missing_evidence_is_repaired_by_a_resend_in_either_order(stack, client, ready):
    early, late = sample(new_id()), sample(new_id())
    await deliver(stack, [early])
    await deliver(stack, [early | {"stray": 1}, late | {"stray": 1}])
    assert await missing(client) == {"evidence_complete": "1 refused event to be resent or acknowledged"}
    first = await client.refused_events(limit=1)
    second = await client.refused_events(limit=1, after=first.next_cursor)
    listed = [(each.event_id, each.mended) for each in first.events + second.events]
    assert listed == [(late["eventId"], False), (early["eventId"], True)]

    one, two, three, four = (wiring("p1") | {"bootId": "b1", "serial": serial} for serial in range(1, 5))
    await deliver(stack, [late, four, decision("overdue", ago(301)), decision("in grace", ago(1))])
    assert "3 lost events, 1 missing shadow outcome" in (await missing(client))["evidence_complete"]
    await deliver(stack, [two, sample("overdue"), sample("in grace")])
    assert "2 lost events to" in (await missing(client))["evidence_complete"]
    await deliver(stack, [three, one])
    assert await is_ready(client)


async def test_an_acknowledgement_covers_only_problems_up_to_its_position(stack, client, ready):
    taken = sample(new_id())
    gap = wiring("p1") | {"bootId": "b2", "serial": 3}
    await deliver(stack, [taken, taken | {"runId": "another"}, taken, gap, decision(new_id(), ago(400))])
    seen = json.loads((result := stack.cli("readiness", "--json")).stdout)
    assert (result.returncode, seen["recommendation"]) == (1, "keep_shadow")
    assert "1 refused event, 2 lost events, 1 missing shadow outcome" in result.stdout

    await deliver(stack, [wiring("p1") | {"bootId": "b2", "serial": 5}])
    assert stack.cli("shadow", "acknowledge", seen["position"]).returncode == 0
    assert await missing(client) == {"evidence_complete": "1 lost event to be resent or acknowledged"}
    await deliver(stack, [wiring("p1") | {"bootId": "b2", "serial": 4}])
    result = stack.cli("readiness")
    assert result.returncode == 0
    assert result.stdout.startswith("Ready: manual_canary_review")


async def test_requested_and_effective_wiring_are_shown_apart(stack, client, ready):
    await deliver(
        stack, [wiring("p2", enabled=False), wiring("p2", at=ago(60)), wiring("p3", False, ago(300))]
    )
    state = (await client.canary_readiness()).wiring
    assert (state.mode, state.requested, state.effective) == ("shadow", True, False)
    portals = [(each.portal_id, each.shadow_wiring_enabled, each.silent) for each in state.portals]
    assert portals == [("p1", True, False), ("p2", False, False), ("p3", False, True)]
    silent = {"evidence_complete": "1 silent Portal to be resent or acknowledged"}
    assert await missing(client) == {"shadow_wiring_enabled": "shadow observation enabled on p2"} | silent
    await deliver(stack, [wiring("p2")])
    assert await missing(client) == silent
    assert stack.cli("shadow", "acknowledge", (await client.canary_readiness()).position).returncode == 0
    assert await is_ready(client)


async def test_a_portal_that_said_it_was_stopping_is_no_hole_unless_it_came_back(stack, client, ready):
    def last_report(portal_id, at):
        report = wiring(portal_id, at=at)
        return report | {"data": report["data"] | {"stopping": True}}

    at = ago(300)  # so that it goes silent now, after any earlier acknowledgement
    await deliver(stack, [last_report("retired", at), wiring("retired", at=at)])
    assert await is_ready(client)
    await deliver(stack, [last_report("restarted", ago(400)), wiring("restarted", at=at)])
    assert await missing(client) == {"evidence_complete": "1 silent Portal to be resent or acknowledged"}
    assert stack.cli("shadow", "acknowledge", (await client.canary_readiness()).position).returncode == 0


@pytest.mark.parametrize("name", ["shadow", "readiness"])
async def test_a_frozen_projector_is_named(stack, client, ready, name):
    with paused(stack.processes()[f"projector {name}"]):
        assert f"projector:{name}" in (await missing(client))["service_healthy"]


async def test_the_durability_checks_fail_with_fsync_off(stack, client, ready):
    async with database_of(stack) as db:
        await db.execute("alter system set fsync = off")
        try:
            await db.execute("select pg_reload_conf()")
            wanted = await eventually(lambda: missing(client))
        finally:
            await db.execute("alter system reset fsync")
            await db.execute("select pg_reload_conf()")
    assert wanted == dict.fromkeys(
        ["durable_checkpoint", "durable_job_store"], "fsync turned on in PostgreSQL"
    )


async def test_time_alone_changes_the_verdict_on_the_stream(stack, client, ready):
    async with client.subscribe(feeds.READINESS) as updates:
        await deliver(stack, [sample(new_id(), "skipped", ago(86_400 - 6))])
        blocked = await until(updates, ready=False)
        cleared = await until(updates, ready=True)
    assert [check.id for check in blocked.state.checks if not check.passed] == ["skip_rate"]
    assert cleared.state.evaluated_at >= blocked.state.valid_until
    assert cleared.revision > blocked.revision


async def test_the_stream_has_no_repeats_and_revisions_rise_across_a_rebuild(stack, client, db, ready):
    async with client.subscribe(feeds.READINESS) as updates:
        await set_routing_mode(stack, "off")
        before = await until(updates, ready=False)
        await db.execute("delete from memind_orchestrator.checkpoints where name = 'readiness'")
        await deliver(stack, [sample(new_id(), synthetic=True)])
        await set_routing_mode(stack, "shadow")
        async with asyncio.timeout(30):
            while not (after := await anext(updates)).state.ready:
                assert after.state.checks != before.state.checks
    assert after.revision > before.revision
