"""Plans of no-op calls through a real worker process, what they add to the log, and the time to freeze one."""

import asyncio
import statistics
import time
from itertools import pairwise
from pathlib import Path

from memind_orchestrator.client import Client
from memind_schemas.execution import Authorization, PlanExecution
from memind_schemas.plan.catalogue import UpdateCatalogue
from memind_schemas.plan.graph import Edge, Node, Target
from memind_schemas.plan.requests import CreatePlan
from memind_schemas.plan.values import JsonObject
from memind_schemas.runs import StartRun
from ops.benchmarks import jobs
from ops.benchmarks.bench import Bench, report
from ops.benchmarks.fork_graph import CALLS, STAGES
from ops.benchmarks.load import Figures, figures
from ops.benchmarks.noop_tools import noop
from ops.harness import ACTIVE_ROUTING, new_id

SETTINGS = jobs.SETTINGS

_CALL: JsonObject = {"tool": "noop", "replaySafe": False, "onIndeterminate": "halt"}
_LOG_BYTES = """
select sum(length(body) + coalesce(length(private), 0)) from memind_orchestrator.events where position > $1
"""

Links = list[tuple[str, str]]


def _forks() -> Links:
    links, before = [], "start"
    for fork, arms in STAGES:
        links += [(before, fork), *((fork, arm) for arm in arms), *((arm, f"join_{fork}") for arm in arms)]
        before = f"join_{fork}"
    return links


def _chain(calls: int) -> Links:
    return list(pairwise(["start", *(f"n{number}" for number in range(calls))]))


def _ladder() -> Links:
    """256 nodes, each linked to the next two, so that the number of paths grows like the Fibonacci numbers."""
    chain = _chain(255)
    return [*chain, *((one[0], other[1]) for one, other in pairwise(chain))]


async def _create(admin: Client, links: Links, workspace: str = "w0", call: JsonObject = _CALL) -> str:
    names = dict.fromkeys(to for _, to in links)
    nodes = (Node(name, "join") if name.startswith("join") else Node(name, "call", call) for name in names)
    edges = tuple(Edge(f"e{number}", *link) for number, link in enumerate(links))
    request = CreatePlan(new_id(), Target("t1", workspace), None, (Node("start", "entry"), *nodes), edges)
    return (await admin.create_plan(request)).plan_id


async def _approved(admin: Client, links: Links, workspace: str = "w0", call: JsonObject = _CALL) -> StartRun:
    plan_id = await _create(admin, links, workspace, call)
    await admin.freeze_plan(plan_id)
    digest = (await admin.approve_plan(await admin.get_plan(plan_id))).digest
    return StartRun.of_plan(
        new_id(), PlanExecution(plan_id, digest, user_id="u1", authorization=Authorization(True))
    )


async def _run(client: Client, request: StartRun) -> float:
    sent = time.perf_counter()
    await client.start_run(request)
    assert (await client.wait_for_run(request.run_id)).status == "succeeded"
    return time.perf_counter() - sent


async def _run_concurrently(bench: Bench, admin: Client, rounds: int) -> Figures:
    """A plan can run only once, so all are approved beforehand. The projectors' work counts in the time."""

    async def prepare(workspace: str) -> list[StartRun]:
        return [await _approved(admin, _forks(), workspace) for _ in range(rounds)]

    async def caller(requests: list[StartRun]) -> list[float]:
        return [await _run(admin, request) for request in requests]

    prepared = await asyncio.gather(*map(prepare, jobs.WORKSPACES))
    await bench.caught_up()
    start = time.perf_counter()
    latencies = await asyncio.gather(*map(caller, prepared))
    await bench.caught_up()
    return figures([each for caller in latencies for each in caller], time.perf_counter() - start)


async def _approved_loop(admin: Client, items: int) -> StartRun:
    for_each = {"in": list(range(items)), "maxItems": items}
    return await _approved(admin, _chain(1), call=_CALL | {"forEach": for_each})


async def _log_growth(bench: Bench, admin: Client, request: StartRun, calls: int) -> list[object]:
    before = await bench.db.fetchval("select position from memind_orchestrator.head")
    seconds = await _run(admin, request)
    size = await bench.db.fetchval(_LOG_BYTES, before)
    return [calls, f"{size:,}", f"{size / calls:,.0f}", f"{seconds / calls * 1000:.2f}"]


async def _freeze_ms(admin: Client, links: Links) -> str:
    times = []
    for _ in range(30):
        plan_id = await _create(admin, links)
        sent = time.perf_counter()
        assert (await admin.freeze_plan(plan_id)).state == "reviewable"
        times.append(time.perf_counter() - sent)
    return f"{statistics.median(times) * 1000:.1f}"


async def suite(bench: Bench) -> None:
    stack, peers = bench.stack, await bench.peer("langgraph", "forked_graphs")
    config = jobs.worker_config(
        bench, 'concurrency = 256\nplans.tool_modules = ["ops.benchmarks.noop_tools"]'
    )
    async with stack.client("admin") as admin, stack.worker(config, PYTHONPATH=str(Path.cwd())):
        await admin.set_routing(ACTIVE_ROUTING)
        await admin.update_catalogue(UpdateCatalogue((noop.definition,)))
        await _run_concurrently(bench, admin, 1)  # warm up
        ours = await _run_concurrently(bench, admin, max(1, round(bench.seconds)))
        report(
            f"Plans of {CALLS} calls with forks, 64 at once",
            ["", "calls/s", "p50 ms a plan", "p99 ms a plan"],
            (
                [name, f"{each.per_second * CALLS:,.0f}", f"{each.p50_ms:.0f}", f"{each.p99_ms:.0f}"]
                for name, each in [("Memind, through a worker", ours), *peers]
            ),
        )
        headers = ["calls", "bytes logged", "bytes a call", "ms a call"]
        growth = [
            await _log_growth(bench, admin, await _approved(admin, _chain(n)), n) for n in (16, 64, 255)
        ]
        report("One run of calls in a line", headers, growth)
        growth = [await _log_growth(bench, admin, await _approved_loop(admin, n), n) for n in (10, 100, 1000)]
        report("One forEach, an item at a time", headers, growth)
        shapes = {"in a line": _chain(255), "with over 10^52 routes": _ladder()}
        frozen = [[name, await _freeze_ms(admin, links)] for name, links in shapes.items()]
        report("A freeze, from request to committed reply", ["256 nodes", "p50 ms"], frozen)
