"""The Portal kit's routing decisions, the events that it sends, and its validation gate."""

import asyncio

import pytest

from memind_orchestrator.portal import Check, Work
from ops.harness import caught_up
from tests.portals import (
    SECRET,
    count_by_type,
    count_gaps,
    event_data_by_type,
    events_sent_by,
    kit_for,
    proxy,
    set_routing_mode,
    task,
    wait_for_events,
)
from tests.support import database_of, eventually, new_id, paused, refused

PASSING = [Check("schema", "passed")]
WORK = Work(
    instruction="PRIVATE words", executor="aider", workspace="PRIVATE", tenant_id="t", authorized=True
)

both_transports = pytest.mark.parametrize("transport", [{}, {"nats_url": ""}], ids=["nats", "http"])


@pytest.fixture(scope="module")
def stack(own_stack):
    return own_stack


@pytest.fixture(autouse=True)
async def shadow_mode(stack):
    await set_routing_mode(stack, "shadow")


@both_transports
async def test_a_run_reports_its_decision_and_both_outcomes_without_a_gap(stack, client, transport):
    run, name = task(), new_id()
    async with kit_for(stack, portal_id=name, **transport) as kit:
        decision = kit.observe(run)
        kit.finished(run, "failed")
    planned, shadow, native = await wait_for_events(
        stack, run, "workflow_execution_planned", "workflow_shadow_completed", "native_run_finished"
    )
    assert (decision.engine, decision.dry_run, decision.handoff_allowed) == ("native", True, False)
    assert planned["reason"] == decision.reason == "canary_not_selected"
    assert planned["sessionBucket"] == shadow["sessionBucket"] == run.session_bucket(SECRET.encode())
    assert shadow["latencyMs"] > 0
    assert native == {"status": "failed"}
    assert (await client.get_run(run.run_id)).config_version == planned["configVersion"]

    async def has_no_gaps():
        return not count_gaps(await events_sent_by(stack, name))

    await eventually(has_no_gaps)


async def test_with_its_gate_closed_the_kit_starts_nothing_and_sends_nothing(stack):
    async with proxy(stack, "url") as api, proxy(stack, "nats_url") as broker:
        others = {"handoff_enabled": 1, "page_data_validation_gate_enabled": 1}
        before = asyncio.all_tasks()
        async with kit_for(
            stack, url=api.url, nats_url=broker.url, shadow_observation_enabled=0, **others
        ) as kit:
            assert kit.observe(task()).reason == "not_wired"
            kit.finished(task(), "succeeded")
            assert (await kit.validate_page_data(task(), [])).outcome == "not_enforced"
            assert (await kit.hand_off(task(), WORK)).engine == "native"
            with refused("unavailable", "SHADOW_OBSERVATION_ENABLED"):
                await kit.result(task())
            assert asyncio.all_tasks() == before
    assert api.sent + broker.sent == b""


@both_transports
async def test_the_kit_sends_no_user_data(stack, transport):
    await set_routing_mode(stack, "canary", user_allowlist=("PRIVATE-user",))
    run = task(user_id="PRIVATE-user", session_id="PRIVATE-session")
    async with proxy(stack, "url") as api, proxy(stack, "nats_url") as broker:
        settings = {
            "url": api.url,
            "nats_url": broker.url,
            "page_data_validation_gate_enabled": 1,
        } | transport
        async with kit_for(stack, handoff_enabled=1, **settings) as kit:
            assert (await kit.hand_off(run, WORK)).decision.reason == "user_allowlisted"
            assert await kit.validate_page_data(run, PASSING)
            assert not await kit.validate_page_data(run, [Check("links", "failed", True, "/srv/PRIVATE")])
            kit.finished(run, "succeeded")
            kit.finished(run, "PRIVATE error text")
            kit.observe(task(task_type="PRIVATE words in the wrong place"))
    sent = api.sent + broker.sent
    for expected in (run.run_id, "control-plane-only", "workflow_shadow_completed", "native_run_finished"):
        assert expected.encode() in sent
    assert b"PRIVATE" not in sent
    assert SECRET.encode() not in sent


@both_transports
async def test_it_follows_routing_and_keeps_observing_what_stays_native(stack, admin, transport):
    async with kit_for(stack, routing_poll_ms=20, **transport) as kit:

        async def observe_after(change):
            version = (await change).version
            await eventually(lambda: kit.routing_version == version)
            return (run := task()), kit.observe(run)

        off, _ = await observe_after(set_routing_mode(stack, "off"))
        unlisted, _ = await observe_after(set_routing_mode(stack, "active", workflow_allowlist=("other",)))
        for change, candidate, reason in [
            (
                lambda: set_routing_mode(stack, "canary", rollout_percent=100),
                "orchestrator",
                "rollout_percent",
            ),
            (lambda: set_routing_mode(stack, "active"), "orchestrator", "active"),
            (admin.stop_execution, "native", "stopped"),
        ]:
            run, decision = await observe_after(change())
            planned, _ = await wait_for_events(
                stack, run, "workflow_execution_planned", "workflow_shadow_completed"
            )
            assert (decision.engine, decision.candidate_engine, planned["reason"]) == (
                "native",
                candidate,
                reason,
            )
    assert await event_data_by_type(stack, off) == {}
    [planned] = await wait_for_events(stack, unlisted, "workflow_execution_planned")
    assert planned["reason"] == "workflow_not_allowlisted"


async def test_the_kits_kill_switch_overrides_routing_and_shows_in_its_wiring_report(stack):
    await set_routing_mode(stack, "active", execution_enabled=True)
    name = new_id()
    async with kit_for(stack, nats_url="", portal_id=name, kill_switch="True", handoff_enabled=1) as kit:
        assert (await kit.hand_off(task(), WORK)).decision.reason == "kill_switch"
    events = await events_sent_by(stack, name)
    assert count_by_type(events).keys() == {"portal_wiring_reported"}
    assert {event["data"]["shadowWiringEnabled"] for event in events} == {False}


async def test_unchanged_wiring_is_heard_but_not_logged_and_leaves_no_gap_across_a_takeover(stack, admin):
    name, heard = new_id(), set()

    async def heard_often():
        portals = (await admin.canary_readiness()).wiring.portals
        heard.update(portal.heard_at for portal in portals if portal.portal_id == name)
        return len(heard) > 5

    async def logged_again():
        return len(await events_sent_by(stack, name)) > 1

    async def has_no_gaps(db, boot_id):
        await caught_up(db)
        return not await db.fetch(
            "select from memind_orchestrator.readiness_gaps where boot_id = $1", boot_id
        )

    async with kit_for(stack, portal_id=name, wiring_report_ms=100, handoff_enabled="yes"):
        await eventually(heard_often)
        [boot_id] = [event["bootId"] for event in await events_sent_by(stack, name)]
        async with database_of(stack) as db:
            await db.execute("update memind_orchestrator.head set epoch = epoch + 1")
            await eventually(logged_again)
            await eventually(lambda: has_no_gaps(db, boot_id))  # a report in the failed commit comes again
    assert (await events_sent_by(stack, name))[1]["omitted"][0] == 2
    assert (await events_sent_by(stack, name))[-1]["data"] == {
        "portalId": name,
        "shadowWiringEnabled": True,
        "validationGateEnabled": False,
        "handoffEnabled": True,
    }


async def test_the_validation_gate_opens_only_for_a_passed_verdict(stack):
    async with proxy(stack, "url") as api:
        settings = {"url": api.url, "nats_url": "", "page_data_validation_gate_enabled": 1}
        async with (
            kit_for(stack, **settings, shadow_timeout_ms=1500) as kit,
            kit_for(stack, **settings, validation_timeout_ms=100) as impatient_kit,
        ):
            clearances = [
                await kit.validate_page_data(task(), PASSING),
                await kit.validate_page_data(task(), [*PASSING, Check("links", "failed")]),
                await kit.validate_page_data(task(), [*PASSING, Check("links", "skipped")]),
                await kit.validate_page_data(task(), PASSING * 2),
                await kit.validate_page_data(task(workflow="chat"), PASSING),
            ]
            with paused(stack.processes()["api"]):
                clearances.append(await impatient_kit.validate_page_data(task(), PASSING))
            api.cut()
            clearances.append(await kit.validate_page_data(task(), PASSING))
            api.down = False
    outcomes = ["passed", "failed", "inconclusive", "invalid", "not_selected", "timeout", "unavailable"]
    assert [each.outcome for each in clearances] == outcomes
    assert [each.outcome for each in clearances if each] == ["passed"]


async def test_without_the_gate_a_verdict_is_only_observed(stack, client):
    run = task()
    async with kit_for(stack) as kit:
        kit.observe(run)
        assert await kit.validate_page_data(run, [Check("links", "failed")], page_count=3)
    validation = (await client.get_run(run.run_id)).validation
    assert (validation.verdict, validation.page_count) == ("failed", 3)
