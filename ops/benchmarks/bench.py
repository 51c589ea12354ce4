"""The context that each suite runs in, and the functions that print its results."""

import asyncio
import importlib
import multiprocessing
import tempfile
import uuid
from collections.abc import AsyncIterator, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from threading import Barrier

import asyncpg
import uvloop
from tabulate import tabulate

from memind_orchestrator.broker import internal
from memind_orchestrator.broker.connection import connect
from memind_projections.registry import PROJECTIONS
from ops.benchmarks.load import Result, median_of, share_the_load, sum_of
from ops.harness import Stack, caught_up

ROUNDS = 5
"""A shared machine's speed drifts, so the systems are measured in alternation and compared by median."""

_SPAWN = multiprocessing.get_context("spawn")


@dataclass
class Bench:
    """A running stack and the options of this run. It also runs peers: other systems doing the same work."""

    stack: Stack
    db: asyncpg.Connection
    seconds: float
    with_peers: bool

    async def caught_up(self) -> None:
        """Wait for the projectors. Idle ones poll only once a second, so wake them first, as a read does."""
        internal_user = (
            self.stack.setting("nats_url"),
            internal.CORE_USER,
            self.stack.setting("internal_token"),
        )
        nats = await connect(*internal_user)
        for projection in PROJECTIONS.values():
            await nats.publish(internal.wake_subject(projection.kinds[0]))
        await nats.close()
        await caught_up(self.db)

    async def peer(self, name: str, work: str) -> list[Result]:
        return await self._peer(name, work, _SPAWN.Barrier(1)) if self.with_peers else []

    async def peer_in_two_processes(self, name: str, work: str) -> list[Result]:
        """Run a peer in two processes that split the callers, since an in-process library can use only one core."""
        if not self.with_peers:
            return []
        barrier = _SPAWN.Barrier(2)
        both = await asyncio.gather(self._peer(name, work, barrier), self._peer(name, work, barrier))
        return [sum_of(shares) for shares in zip(*both, strict=True)]

    async def _peer(self, name: str, work: str, barrier: Barrier) -> list[Result]:
        """A peer gets a process and a database of its own, on the same PostgreSQL server as ours."""
        database, ours = f"peer_{uuid.uuid4().hex}", self.stack.setting("database_url")
        url = f"{ours.rpartition('/')[0]}/{database}"
        async with asyncpg.create_pool(ours, min_size=1, max_size=1) as db:
            await db.execute(f"create database {database}")
            with ProcessPoolExecutor(1, _SPAWN, share_the_load, [barrier]) as process:
                results = await asyncio.wrap_future(process.submit(_run_peer, name, work, url, self.seconds))
            await db.execute(f"drop database {database} with (force)")
        return results


@asynccontextmanager
async def new_bench(seconds: float, with_peers: bool = False, **settings: object) -> AsyncIterator[Bench]:
    # Not under /tmp, which may be in memory, where fsync is free.
    with (
        tempfile.TemporaryDirectory(dir="/var/tmp") as scratch,
        Stack(Path(scratch, "stack"), **settings) as stack,
    ):
        db = await asyncpg.connect(stack.setting("database_url"))
        try:
            for durability in ("fsync", "synchronous_commit"):
                assert await db.fetchval(f"show {durability}") == "on"
            yield Bench(stack, db, seconds, with_peers)
        finally:
            await db.close()


def _run_peer(name: str, work: str, database_url: str, seconds: float) -> list[Result]:
    peer = importlib.import_module(f"ops.benchmarks.peer_{name}")
    return uvloop.run(getattr(peer, work)(database_url, seconds))


def report(title: str, headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n### {title}\n\n{tabulate(rows, headers, 'github', disable_numparse=True)}", flush=True)


def compare(title: str, unit: str, ours: Sequence[list[Result]], peers: Sequence[list[Result]]) -> None:
    """Print our results beside the peers'. Each inner list holds the results of one round."""
    our_rounds, peer_rounds = list(zip(*ours, strict=True)), list(zip(*peers, strict=True))
    best = max((median_of([each.busy for each in rounds]).per_second for rounds in peer_rounds), default=None)

    def row(rounds: Sequence[Result]) -> list[str]:
        names, single, busy = zip(*rounds, strict=True)
        per_second, _, p99_ms = median_of(busy)
        return [
            names[0],
            f"{per_second:,.0f}",
            "; ".join(f"{each.per_second:,.0f}" for each in busy),
            f"{per_second / best:.1f}x" if best else "",
            f"{p99_ms:.1f}",
            f"{median_of(single).p50_ms:.2f}",
        ]

    headers = [
        "",
        f"{unit}/s, 64 callers",
        "round by round",
        "against the best peer",
        "p99 ms",
        "p50 ms, 1 caller",
    ]
    report(title, headers, map(row, our_rounds + peer_rounds))
