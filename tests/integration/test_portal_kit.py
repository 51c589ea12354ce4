import asyncio
import sys
from collections import Counter

import pytest

from memind_orchestrator.portal import Check, Work
from memind_schemas.errors import SetupError
from ops.harness import Stack, clean_environment
from tests.portals import SECRET, evidence, kit_for, proxy, route, story, task
from tests.support import eventually, new_id, paused

PASSING = [Check("schema", "passed")]
WORK = Work(
    instruction="PRIVATE words", executor="aider", workspace="PRIVATE", tenant_id="t", authorized=True
)

IDLE_PORTAL = """
import asyncio
from memind_orchestrator.portal import PortalKit

async def main():
    async with PortalKit():
        await asyncio.Event().wait()

asyncio.run(main())
"""

both_transports = pytest.mark.parametrize("over", [{}, {"nats_url": ""}], ids=["nats", "http"])


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("kit") / "stack") as stack:
        yield stack


@pytest.fixture(autouse=True)
async def shadow_mode(stack):
    await route(stack, "shadow")


async def told(stack, run, *types):
    """The run's events, once they are those of the given types."""

    async def whole():
        so_far = await story(stack, run)
        return so_far if so_far.keys() >= set(types) else None

    events = await eventually(whole)
    assert events.keys() == set(types)
    return [events[each] for each in types]


async def sent_by(stack, portal_id):
    events = await evidence(stack)
    boots = {event["bootId"] for event in events if event["data"].get("portalId") == portal_id}
    return [event for event in events if event.get("bootId") in boots]


def gaps(events):
    serials = {event["serial"] for event in events}
    return max(serials, default=0) - len(serials)


def count(events):
    return Counter(event["type"].removeprefix("workflow_") for event in events)


@both_transports
async def test_a_run_leaves_its_decision_and_both_outcomes_and_no_gap(stack, client, over):
    run, name = task(), new_id()
    async with kit_for(stack, portal_id=name, **over) as kit:
        decision = kit.observe(run)
        kit.finished(run, "failed")
    planned, shadow, native = await told(
        stack, run, "workflow_execution_planned", "workflow_shadow_completed", "native_run_finished"
    )
    assert (decision.engine, decision.dry_run, decision.handoff_allowed) == ("native", True, False)
    assert planned["reason"] == decision.reason == "canary_not_selected"
    assert planned["sessionBucket"] == shadow["sessionBucket"] == run.session_bucket(SECRET.encode())
    assert shadow["latencyMs"] > 0
    assert native == {"status": "failed"}
    assert (await client.get_run(run.run_id)).config_version == planned["configVersion"]

    async def signed_off():
        return not gaps(await sent_by(stack, name))

    await eventually(signed_off)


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
            assert asyncio.all_tasks() == before
    assert api.sent + broker.sent == b""


@both_transports
async def test_nothing_of_the_users_is_in_what_the_kit_sends(stack, over):
    await route(stack, "canary", user_allowlist=("PRIVATE-user",))
    run = task(user_id="PRIVATE-user", session_id="PRIVATE-session")
    async with proxy(stack, "url") as api, proxy(stack, "nats_url") as broker:
        settings = {"url": api.url, "nats_url": broker.url, "page_data_validation_gate_enabled": 1} | over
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
async def test_it_follows_routing_and_keeps_observing_what_stays_native(stack, admin, over):
    async with kit_for(stack, routing_poll_ms=20, **over) as kit:

        async def under(change):
            version = (await change).version
            await eventually(lambda: kit.routing_version == version)
            return (run := task()), kit.observe(run)

        off, _ = await under(route(stack, "off"))
        unlisted, _ = await under(route(stack, "active", workflow_allowlist=("other",)))
        for change, candidate, reason in [
            (lambda: route(stack, "canary", rollout_percent=100), "orchestrator", "rollout_percent"),
            (lambda: route(stack, "active"), "orchestrator", "active"),
            (admin.stop_execution, "native", "stopped"),
        ]:
            run, decision = await under(change())
            planned, _ = await told(stack, run, "workflow_execution_planned", "workflow_shadow_completed")
            assert (decision.engine, decision.candidate_engine, planned["reason"]) == (
                "native",
                candidate,
                reason,
            )
    assert await story(stack, off) == {}
    [planned] = await told(stack, unlisted, "workflow_execution_planned")
    assert planned["reason"] == "workflow_not_allowlisted"


async def test_its_own_kill_switch_stands_above_routing_and_shows_in_its_wiring(stack):
    await route(stack, "active", execution_enabled=True)
    name = new_id()
    async with kit_for(stack, nats_url="", portal_id=name, kill_switch="True", handoff_enabled=1) as kit:
        assert (await kit.hand_off(task(), WORK)).decision.reason == "kill_switch"
    events = await sent_by(stack, name)
    assert count(events).keys() == {"portal_wiring_reported"}
    assert {event["data"]["shadowWiringEnabled"] for event in events} == {False}


async def test_two_run_a_hundred_wait_and_the_rest_are_skipped(stack):
    name = new_id()
    async with (
        proxy(stack, "url") as api,
        kit_for(stack, url=api.url, nats_url="", portal_id=name, shadow_timeout_ms=30_000) as kit,
    ):
        with paused(stack.processes()["api"]):
            for _ in range(110):
                kit.observe(task())
            await eventually(lambda: api.sent.count(b"POST /v1/runs ") >= 2)
            assert api.sent.count(b"POST /v1/runs ") == 2
    tally = count(await sent_by(stack, name))
    assert (tally["execution_planned"], tally["shadow_completed"], tally["shadow_skipped"]) == (110, 102, 8)


async def test_every_run_from_many_threads_is_accounted_for_once(stack):
    name = new_id()
    async with kit_for(stack, nats_url="", portal_id=name, shadow_timeout_ms=30_000) as kit:
        await asyncio.gather(
            *(asyncio.to_thread(lambda: [kit.observe(task()) for _ in range(50)]) for _ in range(6))
        )
    events = await sent_by(stack, name)
    tally = count(events)
    assert tally["execution_planned"] == tally["shadow_completed"] + tally["shadow_skipped"] == 300
    assert sorted(event["serial"] for event in events) == list(range(1, len(events) + 1))


@pytest.mark.parametrize("setting", ["nats_url", "url"])
async def test_the_failures_of_an_outage_are_sent_when_it_ends(stack, setting, caplog):
    run = task()
    async with (
        proxy(stack, setting) as link,
        kit_for(stack, **{"nats_url": "", setting: link.url}, shadow_timeout_ms=1000) as kit,
    ):
        link.cut()
        kit.observe(run)
        await eventually(lambda: "observations are failing" in caplog.text)
        assert await story(stack, run) == {}
        link.down = False
        _, failed = await told(stack, run, "workflow_execution_planned", "workflow_shadow_failed")
    assert failed["errorCode"] == "unavailable"
    assert "events are kept for later" in caplog.text


async def test_a_run_before_routing_is_known_is_a_skip_and_is_not_cleared(stack):
    run = task()
    async with proxy(stack, "url") as api:
        api.cut()
        async with kit_for(stack, url=api.url, nats_url="", page_data_validation_gate_enabled=1) as kit:
            assert kit.observe(run).reason == "routing_unavailable"
            assert (await kit.validate_page_data(run, PASSING)).outcome == "unavailable"
            api.down = False
            [skipped] = await told(stack, run, "workflow_shadow_skipped")
    assert skipped["errorCode"] == "routing_unavailable"


async def test_what_a_full_buffer_drops_shows_as_a_gap(stack):
    name = new_id()
    async with kit_for(stack, nats_url="", portal_id=name, event_buffer=5) as kit:
        for _ in range(20):
            kit.finished(task(), "succeeded")
    assert gaps(await sent_by(stack, name)) in (15, 16)  # the last wiring report may push out one more


async def test_what_a_shutdown_in_an_outage_left_unsent_is_sent_by_the_next_start(stack, tmp_path):
    name, run = new_id(), task()
    async with proxy(stack, "url") as api:
        settings = {"url": api.url, "nats_url": "", "portal_state_dir": tmp_path}
        async with kit_for(stack, **settings, portal_id=name, shadow_timeout_ms=300) as kit:
            api.cut()
            kit.observe(run)
        assert await story(stack, run) == {}
        api.down = False
        async with kit_for(stack, **settings):
            await eventually(lambda: len(list(tmp_path.glob("*/*"))) == 1)
    events = await sent_by(stack, name)
    assert count(events)["shadow_failed"] + count(events)["shadow_skipped"] == 1
    assert not gaps(events)
    assert list(tmp_path.glob("*/*")) == []


async def test_a_crash_shows_as_a_gap_and_a_live_neighbour_does_not(stack, tmp_path):
    async def gaps_of_a_new_process():
        async with kit_for(stack, nats_url="", portal_state_dir=tmp_path, portal_id=(name := new_id())):
            pass
        return gaps(await sent_by(stack, name))

    wiring = clean_environment(shadow_observation_enabled=1, session_secret=SECRET, portal_state_dir=tmp_path)
    portal = await asyncio.create_subprocess_exec(sys.executable, "-c", IDLE_PORTAL, env=wiring | stack.env)
    try:
        await eventually(lambda: list(tmp_path.glob("*/*.jsonl")))
        assert await gaps_of_a_new_process() == 0
    finally:
        portal.kill()
        await portal.wait()
    assert [await gaps_of_a_new_process(), await gaps_of_a_new_process()] == [1, 0]


async def test_a_state_directory_that_cannot_be_written_is_named(stack, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(SetupError, match="PORTAL_STATE_DIR"):
        await kit_for(stack, portal_state_dir=tmp_path / "file").__aenter__()


async def test_wiring_is_reported_again_and_again(stack):
    name = new_id()

    async def reported_often():
        return len(await sent_by(stack, name)) > 5

    async with kit_for(stack, portal_id=name, wiring_report_ms=50, handoff_enabled="yes"):
        await eventually(reported_often)
    assert (await sent_by(stack, name))[-1]["data"] == {
        "portalId": name,
        "shadowWiringEnabled": True,
        "validationGateEnabled": False,
        "handoffEnabled": True,
    }


async def test_what_still_waits_at_shutdown_is_a_skip(stack):
    name = new_id()
    async with proxy(stack, "url") as api:
        api.loses_request = lambda request: b"POST /v1/runs " in request
        async with kit_for(stack, url=api.url, nats_url="", portal_id=name, shadow_timeout_ms=1500) as kit:
            for _ in range(10):
                kit.observe(task())
    events = await sent_by(stack, name)
    assert count(events)["shadow_failed"] + count(events)["shadow_skipped"] == 10
    assert "shutdown" in {event["data"].get("errorCode") for event in events}
    assert not gaps(events)


async def test_a_bad_task_raises_nothing_and_leaves_a_gap(stack, caplog):
    name = new_id()
    bad = [None, task(run_id=""), task(user_id=7), task(session_id="\ud800"), task(task_type="PRIVATE words")]
    async with kit_for(stack, nats_url="", portal_id=name) as kit:
        assert {(kit.observe(each).engine, kit.finished(each, "failed")) for each in bad} == {
            ("native", None)
        }
    assert gaps(await sent_by(stack, name)) == 2 * len(bad)
    assert "taskType: may contain only" in caplog.text
    assert "PRIVATE" not in caplog.text


async def test_the_validation_gate_opens_for_passed_alone(stack):
    async with proxy(stack, "url") as api:
        settings = {"url": api.url, "nats_url": "", "page_data_validation_gate_enabled": 1}
        async with (
            kit_for(stack, **settings, shadow_timeout_ms=1500) as kit,
            kit_for(stack, **settings, validation_timeout_ms=100) as hasty,
        ):
            clearances = [
                await kit.validate_page_data(task(), PASSING),
                await kit.validate_page_data(task(), [*PASSING, Check("links", "failed")]),
                await kit.validate_page_data(task(), [*PASSING, Check("links", "skipped")]),
                await kit.validate_page_data(task(), PASSING * 2),
                await kit.validate_page_data(task(workflow="chat"), PASSING),
            ]
            with paused(stack.processes()["api"]):
                clearances.append(await hasty.validate_page_data(task(), PASSING))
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
