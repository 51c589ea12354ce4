"""The closed-loop load for every system: each caller sends its next request when the last is answered."""

import asyncio
import gc
import statistics
import threading
import time
import uuid
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

BUSY_CALLERS = 64

Call = Callable[[str], Awaitable[object]]
Drain = Callable[[], Awaitable[object]]

_barrier = threading.Barrier(1)


class Figures(NamedTuple):
    per_second: float
    p50_ms: float
    p99_ms: float


class Result(NamedTuple):
    """One system's figures with a single caller, and with `BUSY_CALLERS` callers."""

    name: str
    single: Figures
    busy: Figures


def figures(latencies: list[float], seconds: float) -> Figures:
    percentiles = statistics.quantiles(latencies, n=100, method="inclusive")
    return Figures(len(latencies) / seconds, percentiles[49] * 1000, percentiles[98] * 1000)


async def drive(call: Call, callers: int, seconds: float, drain: Drain | None = None) -> Figures:
    """`drain` waits for the background work that the calls caused. That wait counts in the measured time."""
    latencies = []
    start = time.perf_counter()

    async def caller() -> None:
        while time.perf_counter() < start + seconds:
            run_id = str(uuid.uuid4())
            sent = time.perf_counter()
            await call(run_id)
            latencies.append(time.perf_counter() - sent)

    await asyncio.gather(*(caller() for _ in range(callers)))
    if drain:
        await drain()
    return figures(latencies, time.perf_counter() - start)


async def warm_up(call: Call, drain: Drain | None = None) -> None:
    await drive(call, 8, 1, drain)
    # Tune the garbage collector as our services do, or its pauses dominate every system's tail latency.
    gc.freeze()
    gc.set_threshold(50_000)


def share_the_load(barrier: threading.Barrier) -> None:
    """This process is one of several that are measured at once, each with its share of the callers."""
    global _barrier
    _barrier = barrier


async def measure(name: str, call: Call, seconds: float, drain: Drain | None = None) -> Result:
    await warm_up(call, drain)
    single = await drive(call, 1, seconds / 2, drain)
    _barrier.wait(60)
    return Result(name, single, await drive(call, BUSY_CALLERS // _barrier.parties, seconds, drain))


def sum_of(shares: Sequence[Result]) -> Result:
    """Add up the throughput of several processes. The latencies are those of the first process."""
    name, single, busy = shares[0]
    per_second = sum(share.busy.per_second for share in shares)
    return Result(f"{name}, {len(shares)} processes", single, busy._replace(per_second=per_second))


def median_of(rounds: Sequence[Figures]) -> Figures:
    return Figures(*map(statistics.median, zip(*rounds, strict=True)))
