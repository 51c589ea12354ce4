"""What the conformance suite cannot see of the Python kit: threads, tasks, its log and its state files."""

import asyncio
import json
from urllib.parse import quote

import pytest

from ops.harness import caught_up
from tests.portals import (
    count_by_type,
    count_gaps,
    event_json,
    events_sent_by,
    kit_for,
    proxy,
    set_routing_mode,
    task,
    wait_for_events,
)
from tests.support import database_of, eventually, new_id, refused


@pytest.fixture(scope="module")
def stack(own_stack):
    return own_stack


@pytest.fixture(autouse=True)
async def shadow_mode(stack):
    await set_routing_mode(stack, "shadow")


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
    assert (await events_sent_by(stack, name))[1]["data"] == {
        "portalId": name,
        "shadowWiringEnabled": True,
        "validationGateEnabled": False,
        "handoffEnabled": True,
        "stopping": False,
    }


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


async def test_with_its_gate_closed_the_kit_starts_no_task(stack):
    before = asyncio.all_tasks()
    async with kit_for(stack, shadow_observation_enabled=0) as kit:
        kit.observe(task())
        with refused("unavailable", "SHADOW_OBSERVATION_ENABLED"):
            await kit.result(task())
        assert asyncio.all_tasks() == before


async def test_its_log_names_each_problem_and_no_user_content(stack, caplog):
    async with (
        proxy(stack, "url") as api,
        kit_for(stack, url=api.url, nats_url="", shadow_timeout_ms=500) as kit,
    ):
        await eventually(lambda: kit.routing_version)
        for bad in None, task(session_id="\ud800"), task(task_type="PRIVATE words"):
            assert (kit.observe(bad).reason, kit.finished(bad, "failed")) == ("invalid_task", None)
        api.cut()
        kit.observe(task())
        for warning in "observations are failing", "events are kept for later":
            await eventually(lambda warning=warning: warning in caplog.text)
    assert "taskType: may contain only" in caplog.text
    assert "PRIVATE" not in caplog.text


async def test_it_opens_and_removes_the_state_files_of_release_0_1_0(stack, tmp_path):
    run, name = task(), new_id()
    (folder := tmp_path / quote(stack.setting("url"), safe="")).mkdir()
    (folder / "unsent.jsonl").write_text(json.dumps(event_json(runId=run.run_id)) + "\n")
    (folder / "crashed.jsonl").touch()
    async with kit_for(stack, nats_url="", portal_id=name, portal_state_dir=tmp_path):
        await wait_for_events(stack, run, "workflow_shadow_completed")
        await eventually(lambda: len(list(folder.iterdir())) == 1)
    assert (count_gaps(await events_sent_by(stack, name)), list(folder.iterdir())) == (1, [])
