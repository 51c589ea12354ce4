"""Building blocks that most tests use: requests, waits on a condition, and assertions."""

import asyncio
import inspect
from contextlib import asynccontextmanager, contextmanager

import aiohttp
import asyncpg
import pytest

from memind_domain.log import chain
from memind_schemas.errors import Refusal
from memind_schemas.runs import StartRun
from memind_schemas.workers import ClaimJobs, StartJob
from ops.harness import ACTIVE_ROUTING, OPEN_GATES, active, caught_up, extra_process, new_id, paused

# These are in the harness because the demo and the benchmarks use them too.
__all__ = ["ACTIVE_ROUTING", "OPEN_GATES", "active", "extra_process", "new_id", "paused"]

EXECUTORS = ("aider", "goosed")


def observing(run_id=None, task_type="page_data"):
    return StartRun.observing(run_id or new_id(), task_type)


def run_json(**changes):
    return {
        "version": "orchestrator-run-v1",
        "runId": new_id(),
        "requestId": "q1",
        "workflow": {"name": "code-run-v1", "version": 1},
        "taskType": "page_data",
        "configVersion": 3,
        "instruction": "[control-plane-only-v1]",
        "policy": {"sideEffectsAllowed": False},
    } | changes


async def claim_and_start(worker, run):
    """Claim and start the run's job. Returns the job's id and its lease token."""
    claim = ClaimJobs("w1", new_id(), EXECUTORS, workspaces=(run.gating.workspace,))
    (claimed,) = (await worker.claim_jobs(claim)).jobs
    await worker.start_job(StartJob(claimed.job_id, claimed.lease_token))
    return claimed.job_id, claimed.lease_token


async def eventually(condition, seconds=30):
    """Poll `condition`, which may be a coroutine function, and return its first true value."""
    async with asyncio.timeout(seconds):
        while True:
            value = condition()
            if value := await value if inspect.isawaitable(value) else value:
                return value
            await asyncio.sleep(0.02)


async def failed_probes(url):
    """The names of the probes that `/readyz` fails, or `api` if it does not answer."""
    try:
        async with aiohttp.request("GET", f"{url}/readyz") as response:
            return {probe["name"] for probe in (await response.json())["probes"] if not probe["ok"]}
    except aiohttp.ClientError:
        return {"api"}


@contextmanager
def refused(code, mentioning=""):
    """Assert that the block raises a `Refusal` with this code, and with `mentioning` in its message."""
    with pytest.raises(Refusal) as caught:
        yield
    assert caught.value.code == code
    assert mentioning in caught.value.message


async def take(updates, count):
    async with asyncio.timeout(30):
        return [await anext(updates) for _ in range(count)]


@asynccontextmanager
async def database_of(stack):
    db = await asyncpg.connect(stack.setting("database_url"))
    try:
        yield db
    finally:
        await db.close()


async def wait_until_published(stack):
    async with database_of(stack) as db:
        await caught_up(db)


async def assert_chain_holds(db):
    async with db.transaction(isolation="repeatable_read"):
        rows = await db.fetch("select * from memind_orchestrator.events order by position")
        head = await db.fetchrow("select position, hash from memind_orchestrator.head")
    previous = chain.GENESIS
    for position, row in enumerate(rows, 1):
        columns = row["stream"], row["sequence"], row["type"], row["version"], chain.epoch_ms(row["time"])
        digests = (row[f"{part}_digest"] or chain.digest(row[part]) for part in ("body", "private"))
        previous = chain.row_hash(previous, position, *columns, row["actor"], *digests)
        assert (row["position"], row["hash"]) == (position, previous)
    assert tuple(head) == (len(rows), previous)
