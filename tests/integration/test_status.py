"""The status of a deployment, and the search for runs and jobs."""

from typing import get_args

from memind_schemas import commands, reads
from memind_schemas.codec import encode
from memind_schemas.execution import Gate
from memind_schemas.routing import SetRouting
from memind_schemas.search import FindJobs, FindRuns
from memind_schemas.status import GetStatus
from memind_schemas.workers import Heartbeat
from tests.support import OPEN_GATES, active, new_id, observing, paused, wait_until_published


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
