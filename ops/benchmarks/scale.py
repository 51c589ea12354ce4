"""How a million finished runs affect throughput, start-up, memory, reads, the console and the CLI."""

import asyncio
import statistics
import subprocess
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

import psutil

from memind_orchestrator.client import Client
from memind_schemas.runs import StartRun
from ops.benchmarks import console
from ops.benchmarks.bench import ROUNDS, Bench, new_bench, report
from ops.benchmarks.load import BUSY_CALLERS, drive, warm_up
from ops.benchmarks.runs import shadow_run
from ops.harness import paused

_MAINTENANCE_PIDS = """
select pid from pg_stat_activity where backend_type in ('checkpointer', 'autovacuum launcher', 'autovacuum worker')
"""
_SIZE = """
select sum(pg_total_relation_size(oid)) filter (where relname = 'events'), sum(pg_total_relation_size(oid))
from pg_class where relnamespace = 'memind_orchestrator'::regnamespace and relkind = 'r'
"""


async def median_ms(call: Callable[[], Awaitable[object]], times: int = 100) -> float:
    took = []
    for _ in range(times):
        start = time.perf_counter()
        await call()
        took.append(time.perf_counter() - start)
    return statistics.median(took) * 1000


async def _engine_start_seconds(bench: Bench) -> float:
    """The time from the engine's clean exit until the one that `up` restarts gives its first answer."""
    old = bench.stack.processes()["engine"]
    old.terminate()
    await asyncio.to_thread(old.wait)
    start = time.perf_counter()
    async with bench.stack.client(nats=False) as over_http:  # the api fails fast while there is no engine
        while True:
            reply = await over_http.http.call("POST", "/v1/runs/first/cancel", b"", 5)
            if b'"unavailable"' not in reply:
                return time.perf_counter() - start
            await asyncio.sleep(0.01)


async def _throughput(bench: Bench) -> float:
    async with bench.stack.client() as client:
        start = partial(shadow_run, client)
        await warm_up(start, bench.caught_up)
        return (await drive(start, BUSY_CALLERS, bench.seconds, bench.caught_up)).per_second


async def _maintenance_processes(bench: Bench) -> list[psutil.Process]:
    """PostgreSQL's checkpointer and autovacuum processes."""
    processes = []
    for (pid,) in await bench.db.fetch(_MAINTENANCE_PIDS):
        with suppress(psutil.NoSuchProcess):
            processes.append(psutil.Process(pid))
    return processes


async def _alternate_with_new_stores(large: Bench) -> tuple[list[float], list[float]]:
    on_new, on_large = [], []
    for _ in range(2 * ROUNDS):
        # The large store's checkpoints and vacuums must not slow the new store's round.
        with paused(*await _maintenance_processes(large)):
            async with new_bench(large.seconds) as new:
                on_new.append(await _throughput(new))
        on_large.append(await _throughput(large))
    return on_new, on_large


async def _figures(bench: Bench, client: Client) -> dict[str, str]:
    stack = bench.stack
    memory = stack.processes()["engine"].memory_info().rss
    middle = (await client.list_runs(limit=1)).position // 2

    async def command_line(*arguments: str) -> None:
        done: subprocess.CompletedProcess[str] = await asyncio.to_thread(stack.cli, *arguments)
        assert done.returncode == 0, done.stderr

    return {
        "Engine's memory after that load, MB": f"{memory / 1e6:.0f}",
        "Engine's start, s": f"{await _engine_start_seconds(bench):.2f}",
        "A run by id, ms": f"{await median_ms(lambda: client.get_run('first')):.2f}",
        "Its events, ms": f"{await median_ms(lambda: client.run_events('first')):.2f}",
        "100 runs from the middle of the list, ms": f"{await median_ms(lambda: client.list_runs(after=middle)):.2f}",
        "The runs of a rare task type, ms": f"{await median_ms(lambda: client.list_runs(task_type='rare')):.2f}",
        "`--help`, ms": f"{await median_ms(lambda: command_line('--help'), 9):.0f}",
        "`runs list`, ms": f"{await median_ms(lambda: command_line('runs', 'list'), 9):.0f}",
    }


async def suite(bench: Bench) -> None:
    async with bench.stack.client() as client:
        await client.start_run(StartRun.observing("first", "rare"))
        await _throughput(bench)
        before = await _figures(bench, client)
        await console.store(bench)
        new, large = await _alternate_with_new_stores(bench)
        after = await _figures(bench, client)
    await console.time_pages(bench)
    stored = await bench.db.fetchval("select count(*) from memind_orchestrator.runs")
    log_bytes, all_bytes = await bench.db.fetchrow(_SIZE)
    bench.stack.stop()
    started = time.perf_counter()
    bench.stack.start()
    rows = [
        ["Shadow runs/s, 64 callers", *(f"{statistics.median(rates):,.0f}" for rates in (new, large))],
        ["Round by round", *("; ".join(f"{rate:,.0f}" for rate in rates) for rates in (new, large))],
        *([name, before[name], after[name]] for name in before),
        ["`up` until ready, s", "", f"{time.perf_counter() - started:.1f}"],
        ["Bytes a run: the log, with its indexes", "", f"{log_bytes / stored:,.0f}"],
        ["Bytes a run: the whole database", "", f"{all_bytes / stored:,.0f}"],
    ]
    report("As history grows", ["", "new store", f"{console.STORED_RUNS:,} runs more"], rows)
