"""Whatever the kit cannot observe or send arrives later, or shows as a skip or a gap."""

import asyncio
import sys

import pytest

from memind_orchestrator.portal import Check
from memind_schemas.errors import SetupError
from ops.harness import clean_environment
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
from tests.support import eventually, new_id, paused

PASSING = [Check("schema", "passed")]
IDLE_PORTAL = """
import asyncio
from memind_orchestrator.portal import PortalKit

async def main():
    async with PortalKit():
        await asyncio.Event().wait()

asyncio.run(main())
"""


@pytest.fixture(scope="module")
def stack(own_stack):
    return own_stack


@pytest.fixture(autouse=True)
async def shadow_mode(stack):
    await set_routing_mode(stack, "shadow")


async def test_two_observations_run_a_hundred_are_queued_and_the_rest_are_skipped(stack):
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
    counts = count_by_type(await events_sent_by(stack, name))
    assert (counts["execution_planned"], counts["shadow_completed"], counts["shadow_skipped"]) == (
        110,
        102,
        8,
    )


async def test_every_run_from_many_threads_is_accounted_for_once(stack):
    name = new_id()
    async with kit_for(stack, nats_url="", portal_id=name, shadow_timeout_ms=30_000) as kit:
        await asyncio.gather(
            *(asyncio.to_thread(lambda: [kit.observe(task()) for _ in range(50)]) for _ in range(6))
        )
    events = await events_sent_by(stack, name)
    counts = count_by_type(events)
    assert counts["execution_planned"] == counts["shadow_completed"] + counts["shadow_skipped"] == 300
    assert len({event["serial"] for event in events}) == len(events) and not count_gaps(events)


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
        assert await event_data_by_type(stack, run) == {}
        link.down = False
        _, failed = await wait_for_events(stack, run, "workflow_execution_planned", "workflow_shadow_failed")
    assert failed["errorCode"] == "unavailable"
    assert "events are kept for later" in caplog.text


async def test_a_run_before_routing_is_known_is_skipped_and_fails_the_validation_gate(stack):
    run = task()
    async with proxy(stack, "url") as api:
        api.cut()
        async with kit_for(stack, url=api.url, nats_url="", page_data_validation_gate_enabled=1) as kit:
            assert kit.observe(run).reason == "routing_unavailable"
            assert (await kit.validate_page_data(run, PASSING)).outcome == "unavailable"
            api.down = False
            [skipped] = await wait_for_events(stack, run, "workflow_shadow_skipped")
    assert skipped["errorCode"] == "routing_unavailable"


async def test_what_a_full_buffer_drops_shows_as_a_gap(stack):
    name = new_id()
    async with kit_for(stack, nats_url="", portal_id=name, event_buffer=5) as kit:
        for _ in range(20):
            kit.finished(task(), "succeeded")
    assert count_gaps(await events_sent_by(stack, name)) in (
        15,
        16,
    )  # the last wiring report may push out one more


async def test_events_unsent_at_shutdown_are_sent_after_the_next_start(stack, tmp_path):
    name, run = new_id(), task()
    async with proxy(stack, "url") as api:
        settings = {"url": api.url, "nats_url": "", "portal_state_dir": tmp_path}
        async with kit_for(stack, **settings, portal_id=name, shadow_timeout_ms=300) as kit:
            api.cut()
            kit.observe(run)
        assert await event_data_by_type(stack, run) == {}
        api.down = False
        async with kit_for(stack, **settings):
            await eventually(lambda: len(list(tmp_path.glob("*/*"))) == 1)
    events = await events_sent_by(stack, name)
    assert count_by_type(events)["shadow_failed"] + count_by_type(events)["shadow_skipped"] == 1
    assert not count_gaps(events)
    assert list(tmp_path.glob("*/*")) == []


async def test_a_crash_shows_as_a_gap_and_another_live_process_does_not(stack, tmp_path):
    async def gaps_of_a_new_process():
        async with kit_for(stack, nats_url="", portal_state_dir=tmp_path, portal_id=(name := new_id())):
            pass
        return count_gaps(await events_sent_by(stack, name))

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


async def test_observations_still_queued_at_shutdown_are_reported_as_skipped(stack):
    name = new_id()
    async with proxy(stack, "url") as api:
        api.loses_request = lambda request: b"POST /v1/runs " in request
        async with kit_for(stack, url=api.url, nats_url="", portal_id=name, shadow_timeout_ms=1500) as kit:
            for _ in range(10):
                kit.observe(task())
    events = await events_sent_by(stack, name)
    assert count_by_type(events)["shadow_failed"] + count_by_type(events)["shadow_skipped"] == 10
    assert "shutdown" in {event["data"].get("errorCode") for event in events}
    assert not count_gaps(events)


async def test_a_bad_task_raises_nothing_and_leaves_a_gap(stack, caplog):
    name = new_id()
    bad = [None, task(run_id=""), task(user_id=7), task(session_id="\ud800"), task(task_type="PRIVATE words")]
    async with kit_for(stack, nats_url="", portal_id=name) as kit:
        assert {(kit.observe(each).engine, kit.finished(each, "failed")) for each in bad} == {
            ("native", None)
        }
    assert count_gaps(await events_sent_by(stack, name)) == 2 * len(bad)
    assert "taskType: may contain only" in caplog.text
    assert "PRIVATE" not in caplog.text
