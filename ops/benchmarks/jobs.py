"""No-op jobs, from the start of a run to its end, through a real worker process."""

import asyncio
import os
import shutil
import statistics
import subprocess
import time
import uuid
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from types import SimpleNamespace

from memind_orchestrator.client import Client
from memind_orchestrator.worker.adapters.command import CommandSettings
from memind_orchestrator.worker.isolation.bubblewrap import Bubblewrap
from memind_schemas.runs import StartRun
from memind_schemas.workers import ClaimJobs, CompleteJob, Heartbeat
from ops.benchmarks.bench import ROUNDS, Bench, compare, report
from ops.benchmarks.load import BUSY_CALLERS, Result, measure
from ops.harness import ACTIVE_ROUTING, OPEN_GATES, active

SETTINGS = OPEN_GATES | dict.fromkeys(
    ("max_active_jobs", "max_active_jobs_per_subject", "max_jobs_per_minute"), 10**7
)
WORKSPACES = [f"w{number}" for number in range(BUSY_CALLERS)]

_ADAPTERS = """
adapters.noop = { enabled = true, diff = false }
adapters.noop_in_place = { enabled = true, diff = false, in_place = true }
adapters.command = { enabled = true, diff = false, argv = ["true"] }
"""


def worker_config(bench: Bench, settings: str) -> Path:
    """Write the configuration of a worker that has one workspace for each caller."""
    folder = bench.stack.data_dir.with_name("worker")
    for workspace in WORKSPACES:
        (folder / "root" / workspace).mkdir(parents=True)
    aliases = "".join(f'workspaces.{name} = "{name}"\n' for name in WORKSPACES)
    (folder / "worker.toml").write_text(f'root = "root"\n{aliases}{settings}')
    return folder / "worker.toml"


def _install_plug_in(folder: Path) -> None:
    (plug_in := folder / "noop-0.dist-info").mkdir()
    (plug_in / "METADATA").write_text("Name: noop\nVersion: 0\n")
    (plug_in / "entry_points.txt").write_text(
        "[memind_orchestrator.adapters]\n"
        + "".join(f"{name} = ops.benchmarks.noop_adapter:Noop\n" for name in ("noop", "noop_in_place"))
    )


async def _through_a_worker(bench: Bench, client: Client, name: str, executor: str) -> Result:
    free = deque(WORKSPACES)  # a workspace takes one job at a time, so each caller has its own

    async def call(run_id: str) -> None:
        workspace = free.popleft()
        await client.start_run(active(run_id, executor=executor, workspace=workspace))
        assert (await client.wait_for_run(run_id)).status == "succeeded"
        free.append(workspace)

    return await measure(name, call, bench.seconds, bench.caught_up)


async def _bare_bubblewrap(bench: Bench, config: Path) -> Result:
    """Start `true` with the command line that the worker builds, and do nothing else."""
    true, scratch, workspace = (
        shutil.which("true"),
        config.with_name("scratch"),
        config.parent / "root" / "w0",
    )
    (scratch / "home").mkdir(parents=True, exist_ok=True)
    folders = dict.fromkeys(("workspace", "source", "program_workspace"), workspace)
    context = SimpleNamespace(scratch=scratch, home=scratch / "home", read_only=(), **folders)
    sandbox = Bubblewrap(true, CommandSettings.model_construct(), (), (), config.with_name("etc"))
    start = partial(subprocess.run, [*sandbox.command(context, workspace, (), ()), true], env={}, check=True)
    with ThreadPoolExecutor(BUSY_CALLERS) as threads:
        loop = asyncio.get_running_loop()
        return await measure(
            "The same bubblewrap, bare", lambda _: loop.run_in_executor(threads, start), bench.seconds
        )


async def _claim_cost(bench: Bench, client: Client, worker: Client, more: int) -> float:
    """The median milliseconds of a claim, after queueing `more` jobs over many tenants and workspaces."""
    numbers = iter(range(more))

    def request(number: int) -> StartRun:
        terms = {
            "tenant": f"t{number % 100}",
            "workspace": f"q{number % 5000}",
            "queue_timeout_ms": 3_600_000,
        }
        return active(executor="idle", **terms)

    async def fill() -> None:
        for number in numbers:
            if number % 1000 == 0:
                await worker.heartbeat(Heartbeat("idle", ("idle",)))
            assert (await client.start_run(request(number))).status == "waiting"

    await worker.heartbeat(Heartbeat("idle", ("idle",)))
    await asyncio.gather(*(fill() for _ in range(BUSY_CALLERS)))
    await bench.caught_up()
    times = []
    for _ in range(300):
        asked = time.perf_counter()
        (job,) = (await worker.claim_jobs(ClaimJobs("idle", uuid.uuid4().hex, ("idle",)))).jobs
        times.append(time.perf_counter() - asked)
        await worker.complete_job(CompleteJob(job.job_id, job.lease_token, "failed"))
    return statistics.median(times) * 1000


async def suite(bench: Bench) -> None:
    stack, our_rounds, peer_rounds = bench.stack, [], []
    config = worker_config(bench, f"concurrency = {BUSY_CALLERS}{_ADAPTERS}")
    _install_plug_in(config.parent)
    async with stack.client("admin") as admin, stack.client() as client, stack.client("worker") as worker:
        await admin.set_routing(ACTIVE_ROUTING)
        async with stack.worker(config, PYTHONPATH=os.pathsep.join([str(config.parent), str(Path.cwd())])):
            for _ in range(ROUNDS):
                peer_rounds.append(
                    await bench.peer("dbos", "queued_jobs")
                    + await bench.peer_in_two_processes("dbos", "queued_jobs")
                )
                our_rounds.append(
                    [
                        await _through_a_worker(
                            bench, client, "Memind, no-op plug-in, in place", "noop_in_place"
                        ),
                        await _through_a_worker(
                            bench, client, "Memind, no-op plug-in, on a working copy", "noop"
                        ),
                        await _through_a_worker(bench, client, "Memind, `true` under bubblewrap", "command"),
                        await _bare_bubblewrap(bench, config),
                    ]
                )
        compare("Jobs", "jobs", our_rounds, peer_rounds)
        costs = [
            ["1,000", f"{await _claim_cost(bench, client, worker, 1000):.2f}"],
            ["100,000", f"{await _claim_cost(bench, client, worker, 99_600):.2f}"],
        ]
    report("A claim", ["jobs queued", "p50 ms"], costs)
