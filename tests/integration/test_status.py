"""The status of a deployment, and the search for runs and jobs."""

from typing import get_args

import aiohttp
from msgspec.structs import replace

from memind_orchestrator.doctor.execution import check_execution
from memind_schemas import commands, reads
from memind_schemas.codec import encode
from memind_schemas.execution import Gate
from memind_schemas.plan.catalogue import UpdateCatalogue
from memind_schemas.routing import SetRouting
from memind_schemas.search import FindJobs, FindRuns
from memind_schemas.status import GetStatus
from memind_schemas.workers import Heartbeat
from tests.integration.plans.plan_fixture import PlanFixture
from tests.support import ACTIVE_ROUTING, OPEN_GATES, active, new_id, observing, paused, wait_until_published
from tests.unit.plan import given


def closed(status):
    return [gate.gate for gate in status.gates if gate.state == "closed"]


async def test_the_gates_are_closed_by_default(client):
    status = await client.read(reads.GET_STATUS, GetStatus())
    assert [gate.gate for gate in status.gates] == list(get_args(Gate))
    assert {"orchestrator_gate", "adapter", "worker_health", "admission"} <= set(closed(status))


async def test_the_status_follows_gates_queues_and_lag(new_stack):
    stack = new_stack(**OPEN_GATES | {"allowed_users": "private-user", "max_active_jobs": 2})
    async with stack.client("admin") as admin:

        def status():
            return admin.read(reads.GET_STATUS, GetStatus())

        assert closed(await status()) == ["routing", "admin_switch", "worker_health"]
        await admin.set_routing(
            SetRouting(0, "canary", user_allowlist=("private-user",), execution_enabled=True)
        )
        async with stack.client("worker") as worker:
            await worker.send(commands.HEARTBEAT, Heartbeat("w1", ("aider",)))
        assert closed(await status()) == []
        assert b"private-user" not in encode(await status())

        for _ in range(2):
            assert (await admin.start_run(active(user="private-user"))).status == "waiting"
        await wait_until_published(stack)
        full = await status()
        assert (full.jobs["queued"], full.runs["waiting"], closed(full)) == (2, 2, ["admission"])

        with paused(stack.processes()["projector runs"]):
            await admin.stop_execution()
            stopped = await status()
        assert (stopped.routing.version, stopped.routing.stopped) == (2, True)
        assert "kill_switch" in closed(stopped)
        assert next(each for each in stopped.projectors if each.name == "runs").lag > 0


async def test_the_status_the_metrics_and_the_doctor_agree_with_the_engine_about_plan_runs(
    new_stack, tmp_path
):
    stack = new_stack(
        **OPEN_GATES | {"executors": "plan", "max_active_jobs": 1, "worker_timeout_ms": 600_000}
    )
    async with stack.client("admin") as admin, stack.client("worker") as worker:

        async def views():
            status = await admin.read(reads.GET_STATUS, GetStatus())
            findings = {each.check: each.status async for each in check_execution(stack.data_dir)}
            return closed(status), findings

        await admin.set_routing(ACTIVE_ROUTING)
        await admin.send(commands.UPDATE_CATALOGUE, UpdateCatalogue(given.TOOLS))
        await worker.heartbeat(Heartbeat("w1", ("tool:echo",)))
        assert await views() == ([], {"gates": "ok", "engines": "ok", "workers": "ok"})

        plans = PlanFixture(tmp_path, admin)
        run = await plans.start(given.call("a"))
        assert run.status == "waiting"
        stopped = await admin.stop_execution()
        assert (await plans.outcome(run))[0] == "halted"
        await admin.set_routing(replace(ACTIVE_ROUTING, expected_version=stopped.version))

        assert (await plans.start(given.call("a"))).decision.closed_gates == ("admission",)
        assert await views() == (["admission"], {"gates": "warning", "engines": "ok", "workers": "ok"})
    async with aiohttp.request("GET", f"{stack.setting('url')}/metrics") as response:
        metrics = await response.text()
    assert 'memind_gate_open{gate="admission"} 0.0' in metrics
    assert 'memind_gate_open{gate="worker_health"} 1.0' in metrics


async def test_search_takes_a_prefix_literally_and_skips_what_was_deleted(client):
    prefix = f"{new_id()}%_"
    ids = [prefix, f"{prefix}a", f"{prefix}gone", f"{prefix}é", f"{prefix[:-2]}xy"]
    runs = [await client.start_run(observing(run_id)) for run_id in ids]
    await client.delete_run(f"{prefix}gone")

    found = await client.read(reads.FIND_RUNS, FindRuns(prefix))
    assert ([run.run_id for run in found.runs], found.more) == ([prefix, f"{prefix}a", f"{prefix}é"], False)
    assert (await client.read(reads.FIND_RUNS, FindRuns(prefix, limit=2))).more
    jobs = await client.read(reads.FIND_JOBS, FindJobs(runs[1].job_id))
    assert jobs.jobs[0].run_id == ids[1]
