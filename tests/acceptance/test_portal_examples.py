"""Runs the example Portals, in Python and in Node."""

import asyncio
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from memind_domain.routing import bucket
from ops.harness import clean_environment
from tests.portals import (
    SECRET,
    event_data_by_type,
    logged_bodies,
    portal_events_in_log,
    set_routing_mode,
    task,
)
from tests.support import eventually

EXAMPLES = Path(__file__).parents[2] / "examples"
EVENTS_OF_A_RUN = {"workflow_execution_planned", "workflow_shadow_completed", "native_run_finished"}


@pytest.fixture(scope="module")
def stack(own_stack):
    return own_stack


@pytest.fixture
def environment(stack, tmp_path):
    return (
        clean_environment(shadow_observation_enabled=1, session_secret=SECRET, portal_state_dir=tmp_path)
        | stack.env
    )


async def test_the_python_portal_has_every_run_observed(stack, environment):
    await set_routing_mode(stack, "shadow", rollout_percent=100)
    before = len(await portal_events_in_log(stack))
    argv = [sys.executable, EXAMPLES / "python/portal.py", "10"]
    printed = await asyncio.to_thread(subprocess.check_output, argv, env=environment, timeout=60)
    assert printed == b"10 succeeded on native (rollout_percent)\n"

    async def all_recorded():
        counts = Counter(event["type"] for event in (await portal_events_in_log(stack))[before:])
        return {counts[each] for each in EVENTS_OF_A_RUN} == {10}

    await eventually(all_recorded)


async def test_the_node_portal_follows_routing_and_publishes_its_runs(stack, environment):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    off = await set_routing_mode(stack, "off")
    node = await asyncio.create_subprocess_exec("node", EXAMPLES / "node/portal.js", env=environment, **pipes)
    try:
        while await node.stdout.readline() not in (f"routing {off.version}: off\n".encode(), b""):
            pass
        shadow = await set_routing_mode(stack, "shadow", rollout_percent=50)
        assert await node.stdout.readline() == f"routing {shadow.version}: shadow\n".encode()
        users = [f"user-{number}" for number in range(8)]
        printed, _ = await node.communicate("\n".join(users).encode())
    finally:
        node.stdin.close()
        await node.wait()
    assert node.returncode == 0

    for user, line in zip(users, printed.decode().splitlines(), strict=True):
        run = task(run_id=line.split()[1].rstrip(":"), session_id=f"session-of-{user}")

        async def all_arrived(run=run):
            return (events := await event_data_by_type(stack, run)).keys() == EVENTS_OF_A_RUN and events

        planned = (await eventually(all_arrived))["workflow_execution_planned"]
        assert (planned["candidateEngine"] == "orchestrator") == (bucket("code-run-v1", user) < 50)
        assert planned["sessionBucket"] == run.session_bucket(SECRET.encode())
    assert await logged_bodies(stack, "portal_event_refused") == []
