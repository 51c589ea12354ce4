"""No request within the stated limits stalls the engine, takes its memory, or gets an unbounded reply."""

import aiohttp
import pytest

from memind_schemas import reads
from memind_schemas.gates import SetGates
from memind_schemas.pages import PAGE_BYTES
from memind_schemas.status import GetStatus
from memind_schemas.workers import Heartbeat
from ops import flood
from tests.support import database_of, eventually, new_id, wait_until_published

MAX_ENGINE_MB = 300


@pytest.fixture(scope="module")
def stack(open_stack):
    return open_stack


async def pages(stack, path, **parameters):
    """Follow a read's cursor to its end. No reply may be much larger than a page."""
    headers = {"Authorization": f"Bearer {stack.setting('admin_token')}"}
    found = []
    async with aiohttp.ClientSession(stack.setting("url"), headers=headers, raise_for_status=True) as http:
        while not found or found[-1].get("nextCursor"):
            after = {"after": found[-1]["nextCursor"]} if found else {}
            async with http.get(path, params=parameters | after) as response:
                assert len(await response.read()) < 1.5 * PAGE_BYTES
                found.append(await response.json())
    return found


async def test_a_plan_run_of_many_pages_survives_a_takeover_and_is_erased_in_several_commits(stack, admin):
    async with stack.client("worker") as worker, database_of(stack) as db:
        plan_id, run_id = await flood.start_plan_run(admin, worker, 12)
        await flood.complete_steps(worker, 11)
        stack.processes()["engine"].kill()
        await flood.complete_steps(worker, 1)
        assert (await admin.wait_for_run(run_id)).status == "succeeded"
        assert len([each async for each in admin.plan_results(plan_id)]) >= 12

        assert (await admin.delete_plan(plan_id)).deleted
        kept = "select count(*) from memind_orchestrator.events where body is not null and type <> 'stream_erased'"
        assert (
            await db.fetchval(
                f"{kept} and (strpos(stream, $1) > 0 or strpos(stream, $2) > 0)", run_id, plan_id
            )
            == 0
        )
        commits = (
            "select count(distinct xmin::text) from memind_orchestrator.events where type = 'stream_erased'"
        )
        assert await db.fetchval(commits) > 1


async def test_memory_follows_the_routing_in_force_and_any_version_can_be_restored(stack, admin):
    await wait_until_published(stack)
    first = latest = await flood.set_largest_routing(admin, (await admin.get_routing()).version)
    await admin.get_routing()
    before = {name: flood.peak_memory_mb(stack, name) for name in ("engine", "projector routing")}
    for _ in range(40):  # 70 MB, if each version were kept
        latest = await flood.set_largest_routing(admin, latest.version)
    await admin.roll_back_routing(expected_version=latest.version, to_version=first.version)
    assert (await admin.get_routing()).user_allowlist == first.user_allowlist != latest.user_allowlist
    for name, peak in before.items():
        assert flood.peak_memory_mb(stack, name) < peak + 35, name


async def test_the_fleet_is_paged_by_bytes_and_its_counts_cover_every_page(stack, admin):
    ids = {new_id() for _ in range(10)}
    async with stack.client("worker") as worker:
        for worker_id in ids:
            await worker.heartbeat(Heartbeat(worker_id, ("aider",), (), flood.workspaces(worker_id)))
    assert len(await pages(stack, "/v1/workers")) > 1
    fleet = await admin.get_fleet()
    assert ids <= {each.worker_id for each in fleet.workers}
    assert fleet.worker_count == len(fleet.workers)
    async with stack.client("worker") as worker:
        await worker.heartbeat(Heartbeat("zz-on-the-last-page", ("openhands",)))
    before = await admin.get_gates()
    await admin.set_gates(SetGates(before.version, "a test", executors=("goosed", "openhands")))
    status = await admin.read(reads.GET_STATUS, GetStatus())
    await admin.set_gates(SetGates(before.version + 1, "a test", executors=before.executors))
    assert status.fleet.next_cursor and "openhands" not in status.executors_without_worker


async def test_every_role_floods_and_the_engine_still_stops_answers_and_stays_small(stack, admin):
    engine = stack.processes()["engine"]
    async with flood.prepared(stack) as load:
        async with load.running():
            await eventually(lambda: {kind for kind, _ in load.outcomes} == set(load.kinds), seconds=240)
            for _ in range(3):
                stopped = await admin.stop_execution()
                assert stopped.stopped
                await flood.set_largest_routing(admin, stopped.version)
        assert {outcome for _, outcome in load.outcomes} <= {"ok", "too_large", "version_conflict"}, (
            load.outcomes
        )
        assert stack.processes()["engine"].pid == engine.pid
        print(f"the engine peaked at {flood.peak_memory_mb(stack):.0f} MB; {dict(load.outcomes)}")
        assert flood.peak_memory_mb(stack) < MAX_ENGINE_MB

        run_events = await pages(stack, f"/v1/runs/{load.run_id}/events", limit=1000)
        sequences = [event["sequence"] for page in run_events for event in page["events"]]
        assert (len(run_events) > 1, sequences) == (True, list(range(1, 104)))

        replay = await admin.replay_run(load.run_id)
        replay_pages = await pages(stack, f"/v1/audit/runs/{load.run_id}/replay")
        assert (len(replay_pages) > 1, len(replay.timeline), len(replay.jobs)) == (True, 104, 1)

        head = (await admin.audit_head()).position
        audit = await pages(stack, "/v1/audit/events", limit=1000, through=head)
        assert [event["position"] for page in audit for event in page["events"]] == list(range(1, head + 1))
