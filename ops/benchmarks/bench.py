"""What a suite is given: a running stack, a way to run a peer beside it, and a way to report."""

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

import asyncpg
import uvloop
from tabulate import tabulate

from memind_orchestrator.broker import internal
from memind_orchestrator.broker.connection import connect
from memind_projections.registry import PROJECTIONS
from ops.benchmarks.load import Result, best_of
from ops.harness import Stack, caught_up


@dataclass
class Bench:
    stack: Stack
    db: asyncpg.Connection
    seconds: float
    with_peers: bool

    async def caught_up(self) -> None:
        """A projector with nothing to fold looks at the log once a second, so it is woken as a reader would."""
        internal_user = (
            self.stack.setting("nats_url"),
            internal.CORE_USER,
            self.stack.setting("internal_token"),
        )
        nats = await connect(*internal_user)
        for projection in PROJECTIONS.values():
            await nats.publish(internal.wake(projection.kinds[0]))
        await nats.close()
        await caught_up(self.db)

    async def peer(self, name: str, work: str, *options: object) -> list[Result]:
        """A peer gets a process and a database of its own, on the same PostgreSQL server as ours."""
        if not self.with_peers:
            return []
        database = f"peer_{uuid.uuid4().hex}"
        await self.db.execute(f"create database {database}")
        url = f"{self.stack.setting('database_url').rpartition('/')[0]}/{database}"
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            results = await asyncio.wrap_future(
                process.submit(_run_peer, name, work, url, self.seconds, *options)
            )
        await self.db.execute(f"drop database {database} with (force)")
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


def _run_peer(name: str, work: str, database_url: str, seconds: float, *options: object) -> list[Result]:
    peer = importlib.import_module(f"ops.benchmarks.peer_{name}")
    return uvloop.run(getattr(peer, work)(database_url, seconds, *options))


def report(title: str, headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n### {title}\n\n{tabulate(rows, headers, 'github', disable_numparse=True)}", flush=True)


def compare(title: str, unit: str, ours: Sequence[list[Result]], peers: Sequence[list[Result]]) -> None:
    """A shared machine's speed drifts, so everyone takes turns, and keeps their best. Each list is one turn."""
    our_turns, peer_turns = list(zip(*ours, strict=True)), list(zip(*peers, strict=True))
    everyone = our_turns + peer_turns
    best = max((best_of(turns).busy.per_second for turns in peer_turns), default=None)
    report(
        title,
        [
            "",
            f"{unit}/s, 64 callers",
            "turn by turn",
            "against the best peer",
            "p99 ms, 64 callers",
            "p50 ms, 1 caller",
        ],
        (
            [
                name,
                f"{busy.per_second:,.0f}",
                "; ".join(f"{turn.busy.per_second:,.0f}" for turn in turns),
                f"{busy.per_second / best:.1f}x" if best else "",
                f"{busy.p99_ms:.1f}",
                f"{lone.p50_ms:.2f}",
            ]
            for turns, (name, lone, busy) in zip(everyone, map(best_of, everyone), strict=True)
        ),
    )
