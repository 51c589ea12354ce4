"""What `observe()` costs Portal's caller while the orchestrator is down."""

import asyncio
import logging
import os
import statistics
import time
import uuid
from unittest import mock

from memind_orchestrator.portal import PortalKit, Task
from memind_schemas.routing import SetRouting
from ops.benchmarks.bench import Bench, report
from ops.harness import clean_environment

CALLS = 5000


def timed(kit: PortalKit) -> int:
    """Nanoseconds, with the making of the task."""
    run_id = str(uuid.uuid4())
    began = time.perf_counter_ns()
    decision = kit.observe(Task(run_id, "page_data", user_id=run_id, session_id=run_id))
    took = time.perf_counter_ns() - began
    assert decision.reason in ("rollout_percent", "canary_not_selected")
    return took


async def paced(kit: PortalKit, calls: int = CALLS) -> list[int]:
    """The kit's own tasks get a turn between calls, as in a Portal that serves requests."""
    return [await asyncio.sleep(0, timed(kit)) for _ in range(calls)]


def row(name: str, nanoseconds: list[int]) -> list[str]:
    cuts = statistics.quantiles(nanoseconds, n=100)
    return [name, *(f"{each / 1000:.1f}" for each in (statistics.fmean(nanoseconds), cuts[49], cuts[98]))]


async def suite(bench: Bench) -> None:
    stack = bench.stack
    logging.getLogger("memind_orchestrator.portal").setLevel(logging.ERROR)  # the outage is on purpose
    async with stack.client("admin") as admin:
        await admin.set_routing(SetRouting(0, "shadow", rollout_percent=10))

    def kit_with(**settings: object) -> PortalKit:
        wiring = {
            "shadow_observation_enabled": 1,
            "session_secret": uuid.uuid4(),
            "shadow_timeout_ms": 500,
            "portal_state_dir": stack.data_dir.with_name("portal"),
        }
        with mock.patch.dict(os.environ, clean_environment(**wiring, **settings) | stack.env):
            return PortalKit()

    async with kit_with(shadow_queue=CALLS) as roomy, kit_with(event_buffer=CALLS) as crowded:
        await asyncio.to_thread(stack.stop)
        rows = [row("Queued", await paced(roomy))]
        await paced(crowded)
        rows += [
            row("Skipped, with the queue and the buffer full", await paced(crowded)),
            row(
                "The same, from another thread",
                await asyncio.to_thread(lambda: [timed(crowded) for _ in range(CALLS)]),
            ),
        ]
    report("`observe()` with the orchestrator down", ["", "mean µs", "p50 µs", "p99 µs"], rows)
