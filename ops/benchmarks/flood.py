"""How long the emergency stop takes, and how much memory the engine needs, under a flood of costly requests."""

import asyncio
import math
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor

import uvloop

from memind_orchestrator.client import Client
from ops import flood
from ops.benchmarks.bench import Bench, report
from ops.harness import OPEN_GATES

SETTINGS = OPEN_GATES

_LARGEST_RUN_STEPS = 256


async def _stop_repeatedly(token: str, nats_url: str, seconds: float) -> list[float]:
    """The milliseconds that each stop took. Before each, execution is turned on with the largest routing."""
    times, end = [], time.monotonic() + seconds
    async with Client(token=token, nats_url=nats_url, role="admin", timeout=60) as admin:
        version = (await admin.stop_execution()).version
        while time.monotonic() < end:
            await flood.set_largest_routing(admin, version)
            await asyncio.sleep(0.05)  # so that stops do not all arrive just after a batch
            started = time.perf_counter()
            version = (await admin.stop_execution()).version
            times.append((time.perf_counter() - started) * 1000)
    return sorted(times)


def _measure(token: str, nats_url: str, seconds: float) -> list[float]:
    return uvloop.run(_stop_repeatedly(token, nats_url, seconds))


async def suite(bench: Bench) -> None:
    stack, rows = bench.stack, []
    # The operator has a process of their own, so that the flood's client work is not counted.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as operator:

        async def measure(name: str, seconds: float) -> None:
            access = stack.setting("admin_token"), stack.setting("nats_url")
            times = await asyncio.wrap_future(operator.submit(_measure, *access, seconds))
            figures = [times[math.ceil(len(times) * share) - 1] for share in (0.5, 0.99, 1)]
            rows.append(
                [name, len(times), *(f"{each:.0f}" for each in (*figures, flood.peak_memory_mb(stack)))]
            )

        async with flood.prepared(stack) as load:
            admin, worker = load.clients["admin"], load.clients["worker"]
            await flood.set_largest_routing(admin, 0)
            _, run_id = await flood.start_plan_run(admin, worker, _LARGEST_RUN_STEPS)
            await flood.complete_steps(worker, _LARGEST_RUN_STEPS)
            await measure("nothing else runs", bench.seconds / 2)
            async with asyncio.TaskGroup() as group:
                group.create_task(measure("a plan run of 64 MB is erased", 3))
                await asyncio.sleep(0.5)
                await admin.delete_run(run_id)
            async with load.running():
                await measure("every role floods", 5 * bench.seconds)
    headers = ["while", "stops", "p50 ms", "p99 ms", "max ms", "the engine's peak so far, MB"]
    report("The emergency stop, with 10,000 listed users", headers, rows)
    report(
        "The flood", ["request", "outcome", "count"], [(*key, n) for key, n in sorted(load.outcomes.items())]
    )
