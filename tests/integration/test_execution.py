"""The worker protocol on a real stack, with the test as the worker."""

import asyncio
import json

import pytest

from memind_schemas.routing import SetRouting
from memind_schemas.workers import ClaimJobs, CompleteJob, Heartbeat, Lease, ReportProgress, StartJob
from tests.support import (
    ACTIVE_ROUTING,
    EXECUTORS,
    OPEN_GATES,
    active,
    claim_and_start,
    database_of,
    eventually,
    new_id,
    paused,
    refused,
)


@pytest.fixture
def settings():
    return {}


@pytest.fixture
async def stack(new_stack, settings):
    stack = new_stack(**OPEN_GATES | settings)
    async with stack.client("admin") as admin:
        await admin.set_routing(ACTIVE_ROUTING)
    return stack


def claim(worker, limit=1, wait_ms=0):
    return worker.claim_jobs(ClaimJobs("w1", new_id(), EXECUTORS, limit, wait_ms))


async def test_a_waiting_claim_is_woken_and_private_values_reach_only_the_worker(stack, client, worker, http):
    waiting = asyncio.create_task(claim(worker, wait_ms=60_000))
    # On the same connection, so the claim's long poll is parked once this is answered.
    await worker.heartbeat(Heartbeat("w1", EXECUTORS))
    run = await client.start_run(active(instruction="SECRET task", user="SECRET user"))
    ended = asyncio.create_task(client.wait_for_run(run.run_id))
    (claimed,) = (await asyncio.wait_for(waiting, 30)).jobs
    assert (claimed.request.instruction, claimed.request.subject.user_id) == ("SECRET task", "SECRET user")

    lease = claimed.job_id, claimed.lease_token
    await worker.start_job(StartJob(*lease))
    await worker.report_progress(ReportProgress(*lease, 1, "editing", 50, "SECRET progress"))
    await worker.heartbeat(Heartbeat("w1", EXECUTORS, (Lease(*lease),)))
    assert [(each.healthy, each.jobs) for each in (await client.get_fleet()).workers] == [
        (True, (run.job_id,))
    ]
    assert await worker.complete_job(CompleteJob(*lease, "succeeded")) == await client.get_job(run.job_id)
    assert (await ended).status == "succeeded"

    paths = [f"/v1/runs/{run.run_id}", f"/v1/executor-jobs/{run.job_id}"]
    shown = [await (await http.get(path + tail)).text() for path in paths for tail in ("", "/events")]
    types = [event["type"].removeprefix("executor_job_") for event in json.loads(shown[-1])["events"]]
    assert types == ["queued", "leased", "started", "progressed", "succeeded"]
    async with database_of(stack) as db:
        public = await db.fetchval(
            "select string_agg(convert_from(body, 'utf8'), '') from memind_orchestrator.events"
        )
    for secret in ("SECRET", claimed.lease_token):
        assert secret not in "".join([*shown, public, stack.log_file.read_text()])
    assert (await claim(worker, wait_ms=50)).jobs == []


@pytest.mark.parametrize(
    "settings", [{"max_active_jobs": 7, "max_active_jobs_per_subject": 5, "max_jobs_per_minute": 9}]
)
async def test_admission_is_exact_under_concurrent_callers_and_across_a_restart(stack, client, worker):
    async def admitted(user):
        runs = await asyncio.gather(*(client.start_run(active(user=user)) for _ in range(40)))
        return [run for run in runs if run.status == "waiting"]

    first = await admitted("u1")
    stack.processes()["engine"].terminate()
    await eventually(lambda: stack.log_file.read_text().count("engine_leading") == 2)
    assert (len(first), len(await admitted("u1")), len(await admitted("u2"))) == (5, 0, 2)
    for run in first:
        await client.cancel_run(run.run_id)
    assert len(await admitted("u3")) == 2


async def test_concurrent_claims_lease_each_job_once(client, worker):
    runs = [await client.start_run(active(user=new_id())) for _ in range(30)]
    claims = await asyncio.gather(*(claim(worker, 2) for _ in range(30)))
    assert sorted(job.job_id for each in claims for job in each.jobs) == sorted(run.job_id for run in runs)


@pytest.mark.parametrize("settings", [{"lease_ms": 2000}])
async def test_a_lease_survives_engine_downtime_but_expires_when_its_worker_is_silent(stack, client, worker):
    run = await client.start_run(active(executor="goosed", workspace="site"))
    lease = await claim_and_start(worker, run)
    beat = Heartbeat("w1", EXECUTORS, (Lease(*lease),))
    async with database_of(stack) as db:
        with paused(stack.processes()["engine"]):
            await eventually(lambda: db.fetchval("select lease_until < now() from memind_orchestrator.head"))
    assert (await worker.heartbeat(beat)).lost == []

    run = await client.wait_for_run(run.run_id, timeout=30)
    assert (run.status, run.reason) == ("failed", "lease_expired")
    with refused("lease_lost"):
        await worker.complete_job(CompleteJob(*lease, "succeeded"))

    await client.start_run(active(workspace="site"))
    stack.processes()["engine"].kill()
    assert (await claim(worker)).jobs == []
    assert [hold.workspace for hold in (await client.get_fleet()).held_workspaces] == ["site"]
    async with stack.client("admin", nats=False) as admin:
        assert (await admin.release_workspace("site", run.job_id)).released
    assert len((await claim(worker)).jobs) == 1


async def test_rollback_and_the_kill_switch_decline_only_queued_runs(stack, client, admin, worker):
    running = await client.start_run(active())
    lease = await claim_and_start(worker, running)
    queued = await client.start_run(active())
    await admin.set_routing(SetRouting(1, "off"))
    assert (await client.get_run(queued.run_id)).status == "declined"
    late = await client.start_run(active())
    assert late.decision.closed_gates == ("routing", "admin_switch")

    await admin.roll_back_routing(expected_version=2, to_version=1)
    queued = await client.start_run(active())
    stack.stop()
    stack.settings["kill_switch"] = " True "
    stack.start()
    assert (await client.get_run(queued.run_id)).decision.closed_gates == ("kill_switch",)
    await worker.complete_job(CompleteJob(*lease, "succeeded"))
    assert (await client.get_run(running.run_id)).status == "succeeded"
