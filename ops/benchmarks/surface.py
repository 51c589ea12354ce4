"""Times every command, read and CLI verb: small inputs on a new store, then large inputs on a filled one."""

import asyncio
import statistics
import subprocess
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial

from tqdm import tqdm

from memind_orchestrator.cli import VERBS, load_verb
from memind_orchestrator.client import Client
from memind_schemas.commands import COMMANDS, Command
from memind_schemas.reads import READS
from ops.benchmarks import jobs
from ops.benchmarks import surface_cases as cases
from ops.benchmarks.bench import Bench, report
from ops.benchmarks.surface_fixture import STORED_RUNS, SurfaceFixture
from ops.harness import Stack, clean_environment

# Long timeouts, so that no lease or worker expires while another case is being timed.
SETTINGS = jobs.SETTINGS | {"lease_ms": 3_600_000, "worker_timeout_ms": 3_600_000}

_MOST_SAMPLES = 9
_SECONDS_A_CASE = 0.3

Call = Callable[[], Awaitable[object]]


def uncovered() -> set[str]:
    """The commands, reads and verbs that have no case, and the cases for which there is none."""
    verbs = {
        f"{name} {verb}".strip() for name in VERBS for verb in getattr(load_verb(name), "commands", [""])
    }
    not_timed = {verb for listed in cases.NOT_TIMED.values() for verb in listed}
    offered = {*COMMANDS, *(read.path for read in READS), *verbs}
    known = {*cases.COMMANDS, *(read.path for read in cases.READS), *cases.VERBS, *not_timed}
    return offered ^ known


def _command_line(stack: Stack, verb: str, arguments: list[object]) -> Call:
    argv = [stack.command, *verb.split(), *map(str, arguments)]

    def run() -> None:
        done = subprocess.run(argv, env=clean_environment(data_dir=stack.data_dir), capture_output=True)
        assert done.returncode == 0 or done.stdout.startswith((b"Not ready", b"inconclusive", b"worse")), (
            argv,
            done.stderr or done.stdout,
        )

    return partial(asyncio.to_thread, run)


def _send(client: Client, command: Command, request: object) -> Call:
    return partial(client.send, command, request) if command.route else request


async def _median_ms(fixture: SurfaceFixture, case: cases.Case, bind: Callable[[object], Call]) -> float:
    """The median of as many samples as fit in `_SECONDS_A_CASE`, so a slow case has only one."""
    took, end = [], time.perf_counter() + _SECONDS_A_CASE
    while len(took) < _MOST_SAMPLES and (not took or time.perf_counter() < end):
        await fixture.enable_execution()
        call = bind(case.make(fixture, await case.given(fixture)) if case.given else case.make(fixture))
        await fixture.bench.caught_up()
        start = time.perf_counter()
        await call()
        took.append(time.perf_counter() - start)
    return statistics.median_low(took) * 1000


async def _time_everything(bench: Bench, large: bool) -> AsyncIterator[tuple[str, str, cases.Case, float]]:
    stack = bench.stack
    async with (
        stack.client("admin") as admin,
        stack.client("worker") as worker,
        stack.client("admin", nats=False) as http_admin,
        stack.client("worker", nats=False) as http_worker,
    ):
        fixture = SurfaceFixture(bench, admin, worker, large)
        await fixture.populate()
        for read, case in cases.READS.items():
            took = await _median_ms(fixture, case, lambda query, read=read: partial(admin.read, read, query))
            yield f"{read.method} {read.path}", "HTTP", case, took
        for verb, case in cases.VERBS.items():
            yield verb, "CLI", case, await _median_ms(fixture, case, partial(_command_line, stack, verb))
        for name, case in cases.COMMANDS.items():
            command = COMMANDS[name]
            clients = (worker, http_worker) if command.role == "worker" else (admin, http_admin)
            for transport, client in zip(("NATS", "HTTP"), clients, strict=True):
                if command.route or transport == "HTTP":
                    yield (
                        name,
                        transport,
                        case,
                        await _median_ms(fixture, case, partial(_send, client, command)),
                    )


async def suite(bench: Bench) -> None:
    if mismatched := uncovered():
        raise SystemExit(f"add to surface_cases.py, or remove from it: {', '.join(sorted(mismatched))}")
    times = defaultdict(list)
    for large in (False, True):
        with tqdm(desc="Large" if large else "Small", unit=" cases", disable=None, leave=False) as bar:
            async for name, transport, case, took in _time_everything(bench, large):
                times[name, transport, case.large].append(f"{took:,.1f}")
                bar.update()
    report(
        f"Small inputs on a new store, and large ones with {STORED_RUNS:,} runs stored",
        ["", "by", "small, ms", "large, ms", "the large input"],
        (
            [f"`{name}`", transport, *took, what or "the same"]
            for (name, transport, what), took in times.items()
        ),
    )
    inner = [name for name, command in COMMANDS.items() if not command.route]
    print(f"\nOnly the api sends {', '.join(inner)}, so each is timed as the HTTP request that causes it.")
    for reason, verbs in cases.NOT_TIMED.items():
        print(f"Not timed, since {reason}: {', '.join(verbs)}.")
