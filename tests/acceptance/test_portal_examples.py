"""Runs the example Portals, in Python and in Node."""

import asyncio
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from ops.harness import clean_environment
from tests.portals import (
    SECRET,
    portal_events_in_log,
    set_routing_mode,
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


@pytest.mark.parametrize(
    ("program", "script"), [(sys.executable, "python/portal.py"), ("node", "node/portal.js")]
)
async def test_the_portal_has_every_run_observed(stack, environment, node_package, program, script):
    await set_routing_mode(stack, "shadow", rollout_percent=100)
    before = len(await portal_events_in_log(stack))
    argv = [program, EXAMPLES / script, "10"]
    printed = await asyncio.to_thread(subprocess.check_output, argv, env=environment, timeout=60)
    assert printed == b"10 succeeded on native (rollout_percent)\n"

    async def all_recorded():
        counts = Counter(event["type"] for event in (await portal_events_in_log(stack))[before:])
        return {counts[each] for each in EVENTS_OF_A_RUN} == {10}

    await eventually(all_recorded)
