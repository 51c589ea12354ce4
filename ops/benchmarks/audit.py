"""Verify, export, rebuild and replay on a log of a million events, timed as whole commands."""

import asyncio
import statistics
import subprocess
import time
from contextlib import suppress
from datetime import UTC, datetime

import psutil
from tqdm import tqdm

from memind_schemas.portal import ShadowCompleted, ShadowOutcome
from memind_schemas.runs import StartRun
from ops.benchmarks.bench import Bench, report
from ops.harness import clean_environment

LOG_EVENTS_PER_SECOND = 125_000
"""The log's size is this times `--seconds`, so the default of 8 gives a million events."""

EVENTS_PER_RUN = 5


async def fill(bench: Bench, runs: int) -> None:
    """Fill the log through the engine. Each run is four events, and Portal's report of it is a fifth."""
    numbers = iter(tqdm(range(runs), "Filling the log", unit=" runs", disable=None, leave=False))
    async with bench.stack.client() as client:

        async def caller() -> None:
            for number in numbers:
                run_id, outcome = (
                    f"run-{number}",
                    ShadowOutcome("page_data", number % 500, None, number % 1024),
                )
                await client.start_run(StartRun.observing(run_id, "page_data"))
                envelope = {
                    "version": "orchestrator-event-v1",
                    "event_id": run_id,
                    "timestamp": datetime.now(UTC),
                }
                await client.record_portal_event(ShadowCompleted(run_id, outcome, **envelope))

        await asyncio.gather(*(caller() for _ in range(256)))
    await bench.caught_up()


async def command(bench: Bench, *arguments: object, token_only: bool = False) -> tuple[float, float]:
    """Run a CLI command. Returns events per second, start-up included, and its peak memory in megabytes."""
    stack = bench.stack
    events = await bench.db.fetchval("select position from memind_orchestrator.head")
    remote = clean_environment(url=stack.setting("url"), admin_token=stack.setting("admin_token"))
    began, peak = time.perf_counter(), 0
    argv, env = [stack.command, *map(str, arguments)], remote if token_only else stack.environment
    with psutil.Popen(argv, env=env, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                peak = max(peak, process.memory_info().rss)
            await asyncio.sleep(0.01)
    assert process.returncode == 0, arguments
    return events / (time.perf_counter() - began), peak / 1e6


async def replay_ms(bench: Bench, runs: int) -> float:
    times = []
    async with bench.stack.client("admin") as admin:
        for number in range(0, runs, max(runs // 200, 1)):
            began = time.perf_counter()
            replay = await admin.replay_run(f"run-{number}")
            times.append(time.perf_counter() - began)
            assert len(replay.timeline) == EVENTS_PER_RUN
    return statistics.median(times) * 1000


async def erase_every_run(bench: Bench) -> None:
    async with bench.stack.client() as client:
        with tqdm(desc="Erasing", unit=" runs", disable=None, leave=False) as bar:
            while deleted := (await client.purge_runs(older_than_days=0, apply=True)).deleted:
                bar.update(deleted)
    await bench.caught_up()


async def suite(bench: Bench) -> None:
    runs, file = (
        int(bench.seconds * LOG_EVENTS_PER_SECOND) // EVENTS_PER_RUN,
        bench.stack.data_dir / "export",
    )
    peers = await bench.peer("eventsourcing", "read_log")
    await fill(bench, runs)
    ours = {
        "audit verify": await command(bench, "audit", "verify"),
        "audit verify, over HTTP": await command(bench, "audit", "verify", token_only=True),
        "audit export": await command(bench, "audit", "export", "-o", file),
        "audit verify FILE": await command(bench, "audit", "verify", file),
        "projections rebuild runs": await command(bench, "projections", "rebuild", "runs"),
        "projections rebuild all": await command(bench, "projections", "rebuild", "all"),
        "projections check": await command(bench, "projections", "check"),
    }
    replay = await replay_ms(bench, runs)
    await erase_every_run(bench)
    ours["audit verify, every run erased"] = await command(bench, "audit", "verify")

    def ratio(name: str, rate: float) -> str:
        return f"{rate / peers[0][1]:.1f}x" if peers and not name.startswith("projections") else ""

    rows = [(name, rate, f"{peak:.0f}") for name, (rate, peak) in ours.items()]
    report(
        f"Audit, on {runs * EVENTS_PER_RUN:,} events",
        ["", "events/s", "against the peer's read", "peak MB"],
        (
            [name, f"{rate:,.0f}", ratio(name, rate), peak]
            for name, rate, peak in [*rows, *((*p, "") for p in peers)]
        ),
    )
    print(f"\nReplaying one run over HTTP: {replay:.1f} ms at the median.")
