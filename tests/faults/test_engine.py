"""The engine and the projectors lose nothing when they are killed, frozen, fenced or overloaded."""

import asyncio
import json
from collections import Counter
from contextlib import asynccontextmanager

import aiohttp
import asyncpg
import psutil
import pytest

from memind_orchestrator.client import Refusal
from tests.support import (
    assert_chain_holds,
    database_of,
    eventually,
    extra_process,
    observing,
    paused,
    refused,
    run_json,
)

SETTINGS = {"max_backlog": 100, "read_wait_ms": 300}


@pytest.fixture
async def stack(own_stack):
    """The tests share a stack, so each first waits until it has recovered from the previous test's fault."""

    async def is_ready():
        async with aiohttp.request("GET", f"{own_stack.setting('url')}/readyz") as response:
            return response.ok

    async with own_stack.client(timeout=60) as client:
        await client.get_run((await client.start_run(observing())).run_id)
    await eventually(is_ready, 60)
    return own_stack


def newly_logged(stack, action):
    """A condition that becomes true when a process logs `action` once more."""
    before = stack.log_file.read_text().count(action)
    return lambda: stack.log_file.read_text().count(action) > before


@asynccontextmanager
async def load(stack):
    """Start runs throughout the block, then assert that each acknowledged run is stored exactly once.

    It yields a function that waits for 300 more acknowledgements. A run that is refused is not sent again.
    """
    acknowledged, running = [], True

    async def caller():
        while running:
            try:
                acknowledged.append(await client.start_run(observing()))
            except Refusal as refusal:
                if refusal.code not in ("unavailable", "overloaded"):
                    raise

    async def more():
        so_far = len(acknowledged)
        await eventually(lambda: len(acknowledged) > so_far + 300, 60)

    async with stack.client(timeout=0.5) as client, asyncio.TaskGroup() as callers:
        for _ in range(32):
            callers.create_task(caller())
        await more()
        yield more
        await more()
        running = False

    async with database_of(stack) as db:
        await assert_chain_holds(db)
        rows = await db.fetch("select stream, position from memind_orchestrator.events")
    events, ends = Counter(row["stream"] for row in rows), {tuple(row) for row in rows}
    assert {events[f"run/{run.run_id}"] for run in acknowledged} == {3}
    assert {(f"run/{run.run_id}", run.position) for run in acknowledged} <= ends
    async with stack.client(timeout=30) as client:
        listed, after = [], None
        while not listed or after:
            page = await client.list_runs(after=after, limit=1000)
            listed, after = listed + page.runs, page.next_cursor
    assert sorted(f"run/{run.run_id}" for run in listed) == sorted(s for s in events if s.startswith("run/"))


@pytest.mark.parametrize("victim", ["engine", "postgres", "nats-server", "projector runs"])
async def test_every_acknowledged_run_is_there_exactly_once_after_a_sigkill(stack, victim):
    async with load(stack) as more:
        for _ in range(2):
            process = stack.processes()[victim]
            process.kill()
            await eventually(lambda process=process: stack.processes().get(victim, process) != process)
            await more()


async def test_a_connection_cut_in_mid_commit_loses_nothing(stack):
    cut = "select pg_terminate_backend(pid) from pg_stat_activity where application_name = 'memind-engine'"
    async with load(stack) as more, database_of(stack) as db:
        for _ in range(5):
            assert await db.fetch(cut)
            await more()


async def test_a_standby_takes_over_from_a_frozen_engine_which_is_fenced_when_it_wakes(stack):
    fenced = newly_logged(stack, "engine_fenced")
    with extra_process(stack, "engine"):
        async with load(stack) as more:
            with paused(stack.processes()["engine"]):
                await more()
            await eventually(fenced)


async def test_a_fenced_engine_answers_nothing_from_memory(stack, client, db, nats_as):
    run = await client.start_run(observing())
    portal = await nats_as("service")
    async with db.transaction():
        await db.execute("update memind_orchestrator.head set epoch = epoch + 1")
        repeat = asyncio.create_task(
            portal.request("memind.cmd.run.cancel", json.dumps({"runId": run.run_id}).encode(), 10)
        )
        await eventually(lambda: db.fetchval("select count(*) from pg_locks where not granted"))
    assert json.loads((await repeat).data)["error"]["code"] == "unavailable"


async def test_with_a_full_backlog_callers_are_overloaded_but_a_cancel_gets_through(
    stack, client, db, nats_as
):
    run = await client.start_run(observing())
    portal = await nats_as("service")

    def send(command, request):
        return asyncio.create_task(portal.request(f"memind.cmd.{command}", json.dumps(request).encode(), 20))

    async with db.transaction():
        await db.execute("select from memind_orchestrator.head for update")
        await eventually(lambda: db.fetchval("select count(*) from pg_locks where not granted"))
        starts = [send("run.start", run_json()) for _ in range(150)]
        last = await send("run.start", run_json())
        assert json.loads(last.data)["error"]["code"] == "overloaded"
        cancel = send("run.cancel", {"runId": run.run_id})
        await send("run.cancel", {})  # its refusal shows that the first cancel has been queued
    replies = [json.loads(reply.data) for reply in await asyncio.gather(*starts)]
    outcomes = Counter(reply.get("status") or reply["error"]["code"] for reply in replies)
    assert outcomes == {"succeeded": 100, "overloaded": 50}
    assert json.loads((await cancel).data)["status"] == "succeeded"


async def test_while_the_database_is_frozen_callers_get_503_and_then_it_recovers(stack, http):
    postgres = stack.processes()["postgres"]
    async with load(stack):
        in_doubt = newly_logged(stack, "commit_in_doubt")
        with paused(postgres, *postgres.children()):
            assert (await http.get("/readyz")).status == 503
            assert (await http.post("/v1/runs", json=run_json())).status == 503
            await eventually(in_doubt)


async def test_two_projectors_of_one_read_model_fold_each_event_once(stack):
    with extra_process(stack, "projector", "runs") as standby:
        async with load(stack) as more, stack.client(timeout=30) as client:
            with paused(stack.processes()["projector runs"]):
                await client.list_runs()
            await more()
            psutil.Process(standby.pid).kill()


async def test_a_standby_projector_ends_a_transaction_that_the_frozen_one_left(stack):
    named = {"application_name": "memind-projector-runs"}
    left = await asyncpg.connect(stack.setting("database_url"), server_settings=named)
    await left.execute("begin; select from memind_orchestrator.checkpoints where name = 'runs' for update")
    with paused(stack.processes()["projector runs"]), extra_process(stack, "projector", "runs"):
        async with stack.client(timeout=30) as client:
            run = await client.start_run(observing())
            assert (await client.get_run(run.run_id)).status == "succeeded"
    assert left.is_closed()


async def test_a_read_says_when_its_projector_lags(stack):
    async with stack.client(timeout=1) as client:
        with paused(stack.processes()["projector runs"]):
            run = await client.start_run(observing())
            with refused("projection_lagging", "runs"):
                await client.get_run(run.run_id)
            stale = await client.list_runs(consistency="eventual")
            assert run.run_id not in [each.run_id for each in stale.runs]


async def test_read_models_keep_up_without_the_broker(stack, client):
    projector = stack.processes()["projector runs"]
    projector.suspend()
    run = await client.start_run(observing())
    with paused(stack.processes()["nats-server"]):
        projector.resume()
        assert (await client.get_run(run.run_id)).status == "succeeded"
