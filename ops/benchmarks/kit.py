"""What `observe()` costs Portal's caller while the orchestrator is down."""

import asyncio
import json
import logging
import os
import statistics
import time
import uuid
from asyncio.subprocess import PIPE
from pathlib import Path
from unittest import mock

from memind_orchestrator.portal import PortalKit, Task
from memind_schemas.routing import SetRouting
from ops.benchmarks.bench import Bench, report
from ops.harness import clean_environment

CALLS = 5000


def timed(kit: PortalKit) -> int:
    """The nanoseconds that creating a `Task` and observing it take."""
    run_id = str(uuid.uuid4())
    began = time.perf_counter_ns()
    decision = kit.observe(Task(run_id, "page_data", user_id=run_id, session_id=run_id))
    took = time.perf_counter_ns() - began
    assert decision.reason in ("rollout_percent", "canary_not_selected")
    return took


async def paced(kit: PortalKit, calls: int = CALLS) -> list[int]:
    """Yield to the event loop between calls, as a Portal that serves requests does."""
    return [await asyncio.sleep(0, timed(kit)) for _ in range(calls)]


def row(name: str, nanoseconds: list[int]) -> list[str]:
    cuts = statistics.quantiles(nanoseconds, n=100)
    return [name, *(f"{each / 1000:.1f}" for each in (statistics.fmean(nanoseconds), cuts[49], cuts[98]))]


async def suite(bench: Bench) -> None:
    stack = bench.stack
    logging.getLogger("memind_orchestrator.portal").setLevel(logging.ERROR)  # the outage is on purpose
    async with stack.client("admin") as admin:
        await admin.set_routing(SetRouting(0, "shadow", rollout_percent=10))

    def environment(**settings: object) -> dict[str, str]:
        wiring = {
            "shadow_observation_enabled": 1,
            "session_secret": uuid.uuid4(),
            "shadow_timeout_ms": 500,
            "portal_state_dir": stack.data_dir.with_name("portal"),
        }
        return {**clean_environment(**wiring, **settings), **stack.env}

    def kit_with(**settings: object) -> PortalKit:
        with mock.patch.dict(os.environ, environment(**settings)):
            return PortalKit()

    argv = "node", Path(__file__).with_suffix(".mjs"), str(CALLS)
    node = await asyncio.create_subprocess_exec(*argv, env=environment(), stdin=PIPE, stdout=PIPE)
    await node.stdout.readline()  # its kits have read routing
    async with kit_with(shadow_queue=CALLS) as with_room, kit_with(event_buffer=CALLS) as full:
        await asyncio.to_thread(stack.stop)
        rows = [row("Python, queued", await paced(with_room))]
        await paced(full)
        rows += [
            row("Python, skipped, with the queue and the buffer full", await paced(full)),
            row(
                "The same, from another thread",
                await asyncio.to_thread(lambda: [timed(full) for _ in range(CALLS)]),
            ),
        ]
    node.stdin.close()
    in_node = json.loads((await node.communicate())[0])
    rows += [
        row("Node, queued, from the first call", in_node["queued"]),
        row("Node, skipped, with the queue and the buffer full", in_node["skipped"]),
    ]
    report("`observe()` with the orchestrator down", ["", "mean µs", "p50 µs", "p99 µs"], rows)
