"""Throughput and latency of observe-only runs, beside the peers' durable workflows of three steps."""

import asyncio
import time
from functools import partial

from memind_orchestrator.client import Client
from memind_schemas import feeds
from memind_schemas.runs import StartRun
from ops.benchmarks.bench import ROUNDS, Bench, compare, report
from ops.benchmarks.load import BUSY_CALLERS, Figures, Result, figures, measure
from ops.harness import new_id


async def shadow_run(client: Client, run_id: str) -> None:
    run = await client.start_run(StartRun.observing(run_id, "page_data"))
    assert (run.created, run.status) == (True, "succeeded")


async def ours(bench: Bench, name: str, *, nats: bool) -> Result:
    async with bench.stack.client(nats=nats) as client:
        return await measure(name, partial(shadow_run, client), bench.seconds, bench.caught_up)


async def stream_delay(bench: Bench, per_second: float) -> Figures:
    """The time from a run's reply until its update reaches a subscriber, under a steady load."""
    replied, streamed = {}, {}
    async with bench.stack.client() as client, client.subscribe(feeds.RUNS) as updates:

        async def caller(offset: float) -> None:
            for tick in range(int(bench.seconds * per_second / BUSY_CALLERS)):
                await asyncio.sleep(
                    started + (tick + offset) * BUSY_CALLERS / per_second - time.perf_counter()
                )
                await shadow_run(client, run_id := new_id())
                replied[run_id] = time.perf_counter()

        async def listen() -> None:
            async for update in updates:
                streamed[update.key] = time.perf_counter()

        listening, started = asyncio.create_task(listen()), time.perf_counter()
        await asyncio.gather(*(caller(number / BUSY_CALLERS) for number in range(BUSY_CALLERS)))
        seconds = time.perf_counter() - started
        async with asyncio.timeout(60):
            while len(streamed) < len(replied):  # noqa: ASYNC110
                await asyncio.sleep(0.01)
        listening.cancel()
        await asyncio.wait([listening])
    return figures([streamed[run_id] - at for run_id, at in replied.items()], seconds)


async def suite(bench: Bench) -> None:
    our_rounds, peer_rounds, delays = [], [], []
    for _ in range(ROUNDS):
        peer_rounds.append(
            await bench.peer("restate", "shadow_runs")
            + await bench.peer("langgraph", "shadow_runs")
            + await bench.peer_in_two_processes("langgraph", "shadow_runs")
            + await bench.peer("dbos", "shadow_runs")
            + await bench.peer_in_two_processes("dbos", "shadow_runs")
        )
        over_nats = await ours(bench, "Memind over NATS", nats=True)
        delays.append(await stream_delay(bench, over_nats.busy.per_second / 2))
        our_rounds.append([over_nats, await ours(bench, "Memind over HTTP", nats=False)])
    compare("Shadow runs", "runs", our_rounds, peer_rounds)
    report(
        "From reply to projection stream, at half of each round's capacity",
        ["runs/s", "p50 ms", "p99 ms"],
        ([f"{figure:,.1f}" for figure in delay] for delay in delays),
    )
