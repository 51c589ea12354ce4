"""What a working copy adds to a job, beside a git worktree and a plain copy of the same files."""

import asyncio
import shutil
import statistics
import subprocess
import time
from pathlib import Path

from memind_orchestrator.client import Client
from ops.benchmarks.bench import Bench, report
from ops.harness import ACTIVE_ROUTING, OPEN_GATES, active, peak_resident_mb

SETTINGS = OPEN_GATES | {"lease_ms": 3000}
"""With so short a lease, a job fails if the worker misses its heartbeats while it copies."""
ROUNDS_BY_FILES = {1_000: 15, 50_000: 3, 500_000: 1}
FILES_PER_FOLDER = 50
FILE_BYTES = 2048

_EDIT = "date +%N >> 0/0/0.txt"
_WORKER = f"""
root = "root"
copies = {{ dir = "copies", max_gib = 100 }}
workspaces.site = "site"
adapters.command = {{ enabled = true, argv = ["sh", "-c", "{_EDIT}"] }}
"""


def _run(*argv: object, cwd: Path) -> float:
    started = time.perf_counter()
    subprocess.run(list(map(str, argv)), cwd=cwd, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


def _make_repository(site: Path, files: int) -> None:
    """Its objects are packed, as a clone's are."""
    for number in range(files):
        folder = site / str(number // FILES_PER_FOLDER // 100) / str(number // FILES_PER_FOLDER % 100)
        if number % FILES_PER_FOLDER == 0:
            folder.mkdir(parents=True)
        line = f"line of file {number}\n"
        (folder / f"{number % FILES_PER_FOLDER}.txt").write_text(line * (FILE_BYTES // len(line)))
    git = ("git", "-c", "user.name=Bench", "-c", "user.email=bench@localhost", "-c", "gc.auto=0")
    _run(*git, "init", "--quiet", cwd=site)
    _run(*git, "-c", "core.bigFileThreshold=1", "add", ".", cwd=site)  # straight into one pack
    _run(*git, "commit", "--quiet", "--message", "Start", cwd=site)
    _run(*git, "repack", "--quiet", "-a", "-d", "--window=0", cwd=site)


def _worktree_cycle(site: Path, tree: Path) -> float:
    _run("sync", cwd=site)
    seconds = _run("git", "worktree", "add", "--quiet", "--detach", tree, cwd=site)
    _run("sh", "-c", _EDIT, cwd=tree)
    seconds += _run("git", "diff", cwd=tree)
    return seconds + _run("git", "worktree", "remove", "--force", tree, cwd=site)


def _plain_copy(site: Path, copy: Path) -> float:
    _run("sync", cwd=site)
    return _run("cp", "-a", site, copy, cwd=site)


async def _job(client: Client, folder: Path) -> float:
    """From the start of a run to its end."""
    _run("sync", cwd=folder)
    started = time.perf_counter()
    run = await client.start_run(active(executor="command", workspace="site", queue_timeout_ms=3_600_000))
    run = await client.wait_for_run(run.run_id)
    assert run.status == "succeeded", run.reason
    return time.perf_counter() - started


async def _measure(bench: Bench, client: Client, files: int, rounds: int) -> list[str]:
    folder = bench.stack.data_dir.with_name(f"files-{files}")
    site, config = folder / "root" / "site", folder / "worker.toml"
    await asyncio.to_thread(_make_repository, site, files)

    config.write_text(_WORKER.replace("enabled = true", "enabled = true, in_place = true"))
    async with bench.stack.worker(config):
        in_place = statistics.median([await _job(client, folder) for _ in range(15)])

    config.write_text(_WORKER)
    cold, plain, warm, worktree = [], [], [], []
    async with bench.stack.worker(config) as worker:
        # Nothing is deleted until these are done: ext4 is slow to make files just after many were deleted.
        for number in range(rounds):
            plain.append(await asyncio.to_thread(_plain_copy, site, folder / f"plain-{number}"))
            (folder / "copies" / "copies").rename(folder / f"copies-{number}")
            cold.append(await _job(client, folder) - in_place)
        for _ in range(rounds):
            warm.append(await _job(client, folder) - in_place)
            worktree.append(await asyncio.to_thread(_worktree_cycle, site, folder / "worktree"))
        peak = peak_resident_mb(worker)
    await asyncio.to_thread(shutil.rmtree, folder)
    warm, worktree, cold, plain = map(statistics.median, (warm, worktree, cold, plain))
    warm_figures = [f"{warm:.3f}", f"{worktree:.3f}", f"{warm / worktree:.2f}x"]
    cold_figures = [f"{cold:.3f}", f"{plain:.3f}", f"{cold / plain:.2f}x"]
    return [f"{files:,}", f"{in_place:.3f}", *warm_figures, *cold_figures, f"{peak:.0f}"]


async def suite(bench: Bench) -> None:
    headers = ["files", "in place, s", "warm adds, s", "git worktree, s", "ratio"]
    headers += ["cold adds, s", "cp -a, s", "ratio", "worker's peak MB"]
    async with bench.stack.client("admin") as admin, bench.stack.client() as client:
        await admin.set_routing(ACTIVE_ROUTING)
        rows = [await _measure(bench, client, *size) for size in ROUNDS_BY_FILES.items()]
    report("A job that edits one file", headers, rows)
