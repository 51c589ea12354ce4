"""A rollout on a real stack. The test sends a worker's commands itself, so that it chooses how each run ends."""

import asyncio
import json
import os
import pty
import subprocess
from itertools import count, islice

import pytest

from memind_domain.routing import bucket
from memind_schemas.errors import Refusal
from memind_schemas.routing import SetRouting
from memind_schemas.runs import CODE_RUN
from memind_schemas.workers import ClaimJobs, CompleteJob, Heartbeat, StartJob
from ops import portal_events
from ops.harness import OPEN_GATES, active, new_id

SETTINGS = OPEN_GATES | {
    "guard_enabled": 1,
    "max_active_jobs": 1000,
    "max_jobs_per_minute": 10_000,
    "worker_timeout_ms": 600_000,
}

SELECTED_USERS = (user for user in map(str, count()) if bucket(CODE_RUN, user) < 20)


@pytest.fixture
def stack(own_stack):
    return own_stack


async def hand_off(admin, worker, runs, status="succeeded"):
    await worker.heartbeat(Heartbeat("w1", ("aider",)))

    async def finish(job):
        lease = job.job_id, job.lease_token
        await worker.start_job(StartJob(*lease))
        await worker.complete_job(CompleteJob(*lease, status))

    await asyncio.gather(*(admin.start_run(active(user=user)) for user in islice(SELECTED_USERS, runs)))
    while runs:
        jobs = (await worker.claim_jobs(ClaimJobs("w1", new_id(), ("aider",), 100))).jobs
        assert jobs
        await asyncio.gather(*map(finish, jobs))
        runs -= len(jobs)


async def rollout_with(admin, **fields):
    async with asyncio.timeout(60):
        while True:
            status = await admin.rollout_status()
            if all(getattr(status.rollout, name) == value for name, value in fields.items()):
                return status
            await asyncio.sleep(0.05)


def at_a_terminal(stack, answer, *arguments):
    """Run the CLI with a terminal for its input and its errors. Returns its exit code and what it showed there."""
    ours, theirs = pty.openpty()
    try:
        os.write(ours, answer.encode())
        argv = [stack.command, *arguments]
        done = subprocess.run(argv, env=stack.environment, stdin=theirs, stderr=theirs, timeout=60)
        return done.returncode, os.read(ours, 65536).decode()
    finally:
        os.close(ours)
        os.close(theirs)


async def test_a_rollout_widens_on_each_steps_evidence_until_the_guard_pauses_it(stack, admin, worker):
    await admin.set_routing(SetRouting(0, "shadow", rollout_percent=7, execution_enabled=True))
    natives = [new_id() for _ in range(300)]
    await portal_events.deliver(
        stack, [make(run_id) for run_id in natives for make in (portal_events.decision, portal_events.native)]
    )
    started = stack.cli(
        "rollout", "start", "--steps", "20,50,80,100", "--min-step", "0s", "--reason", "why not"
    )
    assert "percent: 7 -> 20" in started.stdout

    await hand_off(admin, worker, 100)
    status = await rollout_with(admin, percent=50)
    assert (await admin.canary_verdict()).verdict == "no_worse"
    assert status.waiting_for == ("no handoff of this step has been counted yet",)
    widened = (await admin.rollout_events()).events[-1]
    [evidence] = widened.data["evidence"]["executors"]
    assert (widened.type, widened.actor, evidence["verdict"]) == ("rollout_widened", "engine", "no_worse")
    assert 85 <= evidence["runs"] <= 100

    await hand_off(admin, worker, 10)
    status = await admin.rollout_status()
    assert status.waiting_for == ("aider is inconclusive: 0 of this step's 10 handoffs failed",)

    stack.processes()["engine"].kill()
    await hand_off(admin, worker, 90)
    await rollout_with(admin, percent=80)
    assert (await admin.get_routing()).rollout_percent == 80

    await hand_off(admin, worker, 8, "failed")
    status = await rollout_with(admin, state="paused")
    assert (status.rollout.paused_by, status.rollout.percent) == ("guard", 80)
    async with stack.client("admin", nats=False) as over_http:
        with pytest.raises(Refusal, match="the guard has closed aider"):
            await over_http.resume_rollout()

    code, shown = at_a_terminal(stack, "n\n", "routing", "set", "--mode", "active")
    assert code == 1 and "verdict is worse" in shown and "anyway?" in shown
    assert (await admin.get_routing()).mode == "canary"
    assert at_a_terminal(stack, "y\n", "routing", "set", "--percent", "81")[0] == 0
    code, shown = at_a_terminal(stack, "n\n", "routing", "set", "--percent", "82", "--yes")
    assert code == 0 and "anyway?" not in shown
    script = stack.cli("routing", "set", "--percent", "83", stdin=subprocess.DEVNULL)
    assert script.returncode == 0 and "verdict is worse" in script.stderr

    aborted = stack.cli("rollout", "abort", "--json")
    assert json.loads(aborted.stdout)["state"] == "aborted"
    routing = await admin.get_routing()
    assert (routing.mode, routing.rollout_percent) == ("shadow", 7)


async def test_reasons_are_shown_in_the_history_and_in_a_replay(stack, admin):
    await admin.set_routing(SetRouting((await admin.get_routing()).version, "active", reason="launch day"))
    assert stack.cli("stop", "--reason", "incident 42").returncode == 0
    run = await admin.start_run(active())
    for shown in stack.cli("routing", "history"), stack.cli("audit", "replay", run.run_id):
        words = " ".join(shown.stdout.split())
        assert "launch day" in words and "incident 42" in words
    with pytest.raises(Refusal, match="reason: must not contain control characters"):
        await admin.stop_execution(reason="two\nlines")
