"""Times the console's largest pages in Chromium.

For the `scale` suite, it also times the reads behind each page, with `STORED_RUNS` runs stored (a million by default).
"""

import asyncio
import os
import statistics
import time
from uuid import UUID, uuid5

import aiohttp
from playwright.async_api import Page

from memind_schemas.plan.search import PROGRESS_GROUPS
from memind_schemas.runs import StartRun
from memind_schemas.workers import ClaimJobs, CompleteJob, Heartbeat, Lease, StartJob
from ops import portal_events, sample_plans
from ops.benchmarks.bench import ROUNDS, Bench, report
from ops.browser import chromium, log_in
from ops.harness import ACTIVE_ROUTING, OPEN_GATES, active, new_id

STORED_RUNS = int(os.environ.get("STORED_RUNS", 1_000_000))
TARGET_MS = 200
RENDER_TARGET_MS = 1000
SETTINGS = OPEN_GATES

_CALLERS = 256
_VISITS = 30
_SAMPLES = 10_000
"""Few are enough here, since the `shadow` suite times reads over a million samples."""


def _run_id(number: int) -> str:
    return str(uuid5(UUID(int=0), str(number)))


async def store(bench: Bench) -> None:
    """Fill the store through the engine, as Portal would. Only the oldest run has the rare task type."""
    numbers = iter(range(STORED_RUNS))
    async with bench.stack.client() as client:

        async def caller() -> None:
            for number in numbers:
                await client.start_run(StartRun.observing(_run_id(number), "common" if number else "rare"))

        await asyncio.gather(*(caller() for _ in range(_CALLERS)))
    observed = map(_run_id, range(min(_SAMPLES, STORED_RUNS)))
    await portal_events.deliver(
        bench.stack,
        (portal_events.sample(run, at=portal_events.ago(8 * age)) for age, run in enumerate(observed)),
    )
    await bench.caught_up()
    await bench.db.execute("analyze")  # as autovacuum soon would
    assert await bench.db.fetchval("select count(*) from memind_orchestrator.runs") >= STORED_RUNS


def pages(run_id: str, job_id: str, position: int) -> dict[str, list[str]]:
    replay = f"ReplayRun?runId={run_id}"
    return {
        "overview": [
            "GetStatus",
            "GetReadiness?consistency=eventual",
            "GetShadowMetrics?consistency=eventual",
            "GetCanaryVerdict?consistency=eventual",
            "ListWebhooks",
        ],
        "rollout": [
            "GetStatus",
            "GetReadiness?consistency=eventual",
            "GetCanaryVerdict?consistency=eventual",
            "GetRolloutStatus?consistency=eventual",
            "GetCanaryMetrics?consistency=eventual",
            "GetGates",
            "ListRolloutEvents",
        ],
        "system": ["GetStatus", "GetReadiness?consistency=eventual", "ListWebhooks", "ListPeople"],
        "runs": ["ListRuns?limit=50"],
        "runs, far back": [f"ListRuns?limit=50&after={position}"],
        "runs in the commonest status": ["ListRuns?limit=50&status=succeeded"],
        "runs in a status that none has": ["ListRuns?limit=50&status=failed"],
        "runs of the commonest task type": ["ListRuns?limit=50&taskType=common"],
        "runs of a rare task type": ["ListRuns?limit=50&taskType=rare"],
        "runs by prefix": ["FindRuns?limit=50&prefix=a"],
        "runs by a prefix that none has": ["FindRuns?limit=50&prefix=0-"],
        "a run, replayed": [replay, f"{replay}&at={position}"],
        "jobs": ["ListJobs?limit=50"],
        "jobs in a status that none has": ["ListJobs?limit=50&status=failed"],
        "jobs of a run": [f"ListJobs?limit=50&runId={run_id}"],
        "jobs by prefix": ["FindJobs?limit=50&prefix=a"],
        "a job": [f"GetJob?jobId={job_id}", replay],
        "routing": ["GetStatus", "ListRoutingEvents?limit=25", "GetGates", "GetRouting?consistency=eventual"],
        "plans": [f"FindPlanBriefs?limit=50&progress={each}" for each in PROGRESS_GROUPS["needs_attention"]],
    }


async def visit(http: aiohttp.ClientSession, reads: list[str]) -> float:
    """The milliseconds that a page's reads take in sequence. A browser would send most of them at once."""
    start = time.perf_counter()
    for read in reads:
        async with http.get(f"reads/{read}") as response:
            await response.read()
    return (time.perf_counter() - start) * 1000


async def time_pages(bench: Bench) -> None:
    async with bench.stack.client() as client:
        run = await client.get_run(_run_id(STORED_RUNS // 2))
    async with aiohttp.ClientSession(
        f"{bench.stack.setting('url')}/console/api/",
        cookie_jar=aiohttp.CookieJar(unsafe=True),  # the host is an IP address
        raise_for_status=True,
    ) as http:
        token = bench.stack.setting("admin_token")
        await http.post("session", headers={"Memind-Console": "1", "Authorization": f"Bearer {token}"})
        rows = []
        for page, reads in pages(run.run_id, run.job_id, run.position).items():
            took = [await visit(http, reads) for _ in range(_VISITS)]
            within = "yes" if max(took) < TARGET_MS else "NO"
            rows.append([page, f"{statistics.median(took):.1f}", f"{max(took):.1f}", within])
    report(
        f"Console pages with {STORED_RUNS:,} runs stored",
        ["page", "p50 ms", "slowest ms", f"under {TARGET_MS} ms"],
        rows,
    )


_RENDER = """async ([address, selector]) => {
  const frame = () => new Promise(requestAnimationFrame);
  const began = performance.now();
  location.hash = address;
  while (!document.querySelector(selector)) await frame();
  await frame();
  await frame(); // the one before has now been painted
  return performance.now() - began;
}"""


async def render(page: Page, address: str, selector: str) -> float:
    """The milliseconds from following a link on another page until `selector` is painted. Nothing is cached."""
    await page.evaluate(_RENDER, ["#/plans", ".plan-search"])
    return await page.evaluate(_RENDER, [address, selector])


async def large_plans(bench: Bench) -> dict[str, tuple[str, str]]:
    """Each page's address, and the selector of what it draws last."""
    found = {}
    async with bench.stack.client("admin") as admin:
        await admin.update_catalogue(sample_plans.CATALOGUE)
        for size, routes in ((39, 6), (256, 1), (256, 8), (256, 64)):
            plan = await admin.create_plan(sample_plans.translations(f"p{size}-{routes}", size, routes))
            assert (await admin.freeze_plan(plan.plan_id)).state == "reviewable"
            found[f"A plan of {size} nodes, {routes} abreast"] = f"#/plan?id={plan.plan_id}", ".graph .node"
    return found


async def large_runs(bench: Bench) -> dict[str, tuple[str, str]]:
    line = b"\x1b[32mPASSED\x1b[0m tests/test_checkout.py::test_the_total_includes_tax[%06d] \xe2\x9c\x93\n"
    log = b"".join(line % number for number in range(100_000))[: 4 * 2**20]
    hunk = b"@@ -1,100 +1,100 @@\n" + b"-    total = sum(prices)\n+    total = sum(prices) + tax\n" * 100
    diff = b"".join(b"diff --git a/src/%d.py b/src/%d.py\n%b" % (n, n, hunk) for n in range(500))
    found = {}
    async with bench.stack.client("admin") as admin, bench.stack.client("worker") as worker:
        await admin.set_routing(ACTIVE_ROUTING)
        await worker.heartbeat(Heartbeat("w1", ("aider",)))
        for title, name, content, selector in (
            ("A run with a log of 4 MiB", "log", log, ".log pre"),
            ("A run with a diff of 500 files", "diff", diff, ".file:nth-child(500)"),
        ):
            run = await admin.start_run(active())
            [job] = (await worker.claim_jobs(ClaimJobs("w1", new_id(), ("aider",)))).jobs
            lease = job.job_id, job.lease_token
            await worker.start_job(StartJob(*lease))
            artifact = await worker.upload_artifact(Lease(*lease), name, "text/plain", content)
            await worker.complete_job(CompleteJob(*lease, "succeeded", artifacts=(artifact,)))
            found[title] = f"#/run?id={run.run_id}", selector
    return found


async def suite(bench: Bench) -> None:
    rows = []
    async with chromium() as browser, asyncio.timeout(300):
        page = await browser.new_page()
        await log_in(page, f"{bench.stack.setting('url')}/console/", bench.stack.setting("admin_token"))
        for name, target in (await large_plans(bench) | await large_runs(bench)).items():
            took = [await render(page, *target) for _ in range(ROUNDS)]
            within = "yes" if max(took) < RENDER_TARGET_MS else "NO"
            rows.append([name, f"{statistics.median(took):.0f}", f"{max(took):.0f}", within])
    report("Large pages in Chromium", ["page", "p50 ms", "slowest ms", f"under {RENDER_TARGET_MS} ms"], rows)
