"""The rate of ingesting Portal's events through JetStream, and the latency of reads over a million samples."""

import random
import time
import uuid
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import partial
from itertools import count

import msgspec

from memind_domain.evidence import streams as evidence
from memind_orchestrator.settings import DatabaseSettings
from memind_orchestrator.store.database import Database
from memind_projections.shadow import ShadowProjection
from memind_schemas.portal import PortalEvent
from memind_schemas.stored import RecordedEvent
from ops.benchmarks.bench import Bench, report
from ops.benchmarks.load import drive
from ops.portal_events import ago, decision, deliver, native, sample

SAMPLES = 1_000_000
RUNS_A_SECOND = 3000
"""Sizes the ingest load, at three events a run."""

_BATCH = 20_000
_TASKS = "page_data", "refactor", "bug_fix", "review"

_random = random.Random(1)


def _run(at: int) -> tuple[dict, dict, dict]:
    run_id = str(uuid.uuid4())
    facts = {"taskType": _random.choice(_TASKS), "sessionBucket": _random.randrange(1024)}
    return decision(run_id, at, **facts), _sample(run_id, at, **facts), native(run_id, at=at)


def _sample(run_id: str, at: int, **facts: object) -> dict:
    return sample(run_id, at=at, latencyMs=_random.lognormvariate(5, 1.2), **facts)


async def ingest(bench: Bench) -> float:
    """Events a second, from the first publish until every projector has folded the last."""
    runs, serials = int(RUNS_A_SECOND * bench.seconds), count(1)
    events = [
        event | {"bootId": "bench", "serial": next(serials)}
        for run in range(runs)
        for event in _run(ago((runs - run) / RUNS_A_SECOND))
    ]
    start = time.perf_counter()
    await deliver(bench.stack, events)
    await bench.caught_up()
    seconds = time.perf_counter() - start
    async with bench.stack.client() as client:
        assert (await client.shadow_metrics()).native.succeeded == runs
    return len(events) / seconds


def _samples(over_seconds: int) -> Iterator[list[RecordedEvent]]:
    now, end = datetime.now(UTC), ago()
    for first in range(0, SAMPLES, _BATCH):
        batch = []
        for number in range(first, first + _BATCH):
            at = end - (SAMPLES - number) * over_seconds * 1000 // SAMPLES
            facts = {"taskType": _random.choice(_TASKS), "sessionBucket": _random.randrange(1024)}
            event = msgspec.convert(_sample(f"{number:07}", at, **facts), PortalEvent)
            batch.append(RecordedEvent(0, "portal/", 1, now, evidence.record(event, now)))
        yield batch


async def reads(bench: Bench, name: str, over_seconds: int) -> list[list[str]]:
    """Time the reads. They never touch the log, so the samples are applied directly to the projection."""
    await bench.db.execute(
        f"truncate {', '.join(f'memind_orchestrator.{table}' for table in ShadowProjection.tables)}"
    )
    async with Database(
        DatabaseSettings(database_url=bench.stack.setting("database_url")), "bench"
    ) as database:
        for batch in _samples(over_seconds):
            async with database.connection(seconds=60) as db:
                await ShadowProjection().apply(db, batch, None)
    rows = []
    async with bench.stack.client() as client:
        assert (await client.shadow_metrics()).total == SAMPLES
        for read, call in {
            "shadow metrics": client.shadow_metrics,
            "shadow metrics, half of them": partial(
                client.shadow_metrics, window_seconds=over_seconds // 2 + 37
            ),
            "readiness": client.canary_readiness,
        }.items():
            took = await drive(lambda _, call=call: call(), 1, bench.seconds / 4)
            rows.append([name, read, f"{took.p50_ms:.1f}", f"{took.p99_ms:.1f}"])
    return rows


async def suite(bench: Bench) -> None:
    peers = await bench.peer("langgraph", "shadow_runs")
    best = max((peer.busy.per_second for peer in peers), default=None)
    ours = await ingest(bench)
    rows = [["Memind, events through JetStream", f"{ours:,.0f}", f"{ours / best:.1f}x" if best else ""]]
    rows += [[f"{peer.name}, runs", f"{peer.busy.per_second:,.0f}", ""] for peer in peers]
    report("Ingest", ["", "per second", "against the best peer"], rows)
    rows = [*await reads(bench, "over 23 hours", 23 * 3600), *await reads(bench, "over 100 seconds", 100)]
    report("Reads with a million samples in the window", ["samples", "read", "p50 ms", "p99 ms"], rows)
