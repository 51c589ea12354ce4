"""The writer against a real PostgreSQL database of its own, without NATS or the rest of the engine."""

import asyncio
import uuid

import pytest

from memind_orchestrator.engine import slow_commands
from memind_orchestrator.engine.backlog import OUTCOME_UNKNOWN, Backlog, QueuedCommand
from memind_orchestrator.engine.slow_commands import SlowCommandPool
from memind_orchestrator.engine.writer import Writer
from memind_orchestrator.runtime.process import background
from memind_orchestrator.settings import DatabaseSettings
from memind_orchestrator.store import engines, liveness, reading, writing
from memind_orchestrator.store.database import Database
from memind_orchestrator.store.migrate import migrate
from memind_schemas.codec import decode_reply
from memind_schemas.results import AttemptReport, FileChange
from memind_schemas.runs import CancelRun, GetResult, RunResult, RunSnapshot, StartedRun, WaitForRun
from memind_schemas.workers import ClaimJobs, ClaimReply, CompleteJob, Heartbeat, StartJob
from ops.flood import observation
from tests.support import ACTIVE_ROUTING, EXECUTORS, active, assert_chain_holds, observing
from tests.unit.job_fixture import gates


@pytest.fixture
async def database(stack, db):
    name = f"writer_{uuid.uuid4().hex}"
    await db.execute(f"create database {name}")
    url = f"{stack.setting('database_url').rpartition('/')[0]}/{name}"
    async with Database(DatabaseSettings(database_url=url), "test") as database:
        await migrate(database)
        yield database
    await db.execute(f"drop database {name} with (force)")


@pytest.fixture
def backlog():
    return Backlog(100)


@pytest.fixture
async def writer(database, backlog):
    writer = await take_over(database, backlog)
    await commit(writer, gates(), ACTIVE_ROUTING, Heartbeat("w1", EXECUTORS))
    return writer


async def take_over(database, backlog):
    async with database.connection() as db:
        head = await writing.take_over(db, await db.fetchval("select epoch from memind_orchestrator.head"))
    writer = Writer(database, head, backlog)
    await writer.load()
    return writer


def queued(request, replies):
    async def send_reply(reply):
        replies.append(reply)

    return QueuedCommand(request, "service", 0, send_reply)


async def commit(writer, *requests):
    """Returns the list that the replies arrive in, now or later."""
    replies = []
    await writer.commit([queued(request, replies) for request in requests])
    return replies


async def head_position(database):
    async with database.connection() as db:
        return await reading.head_position(db)


async def test_a_batch_is_one_transaction_that_commits_before_any_reply(writer, database):
    start, heads = writer.committed_position(), []

    async def read_head(reply):
        heads.append(await head_position(database))

    events = await writer.commit([QueuedCommand(observing(), "service", 0, read_head) for _ in range(3)])
    assert heads == [events[-1].position] * 3
    async with database.connection() as db:
        sql = "select count(distinct xmin::text) from memind_orchestrator.events where position > $1"
        assert await db.fetchval(sql, start) == 1
        await assert_chain_holds(db)


@pytest.mark.parametrize("command", [observing(), CancelRun("unknown")], ids=["events", "no events"])
async def test_a_fenced_writer_appends_nothing_and_replies_in_doubt(writer, database, command):
    await take_over(database, Backlog(1))
    start, replies = writer.committed_position(), []
    with pytest.raises(writing.Fenced):
        await writer.commit([queued(command, replies)])
    assert replies == [OUTCOME_UNKNOWN]
    assert await head_position(database) == start


async def test_the_next_writer_loads_open_streams_at_takeover_and_closed_ones_on_demand(writer, database):
    await commit(writer, active("open"), active("cancelled"), observing("closed"))
    await commit(writer, CancelRun("cancelled"))
    async with database.connection() as db:
        assert await liveness.open_streams(db, "run/") == ["run/open"]
    successor = await take_over(database, Backlog(1))
    assert successor.engine.open == writer.engine.open
    assert [worker.worker_id for worker in successor.engine.workers] == ["w1"]
    (reply,) = await commit(successor, observing("closed"))
    assert not decode_reply(reply, StartedRun).created
    assert not successor.engine.is_loaded("run/closed")


async def test_a_parked_claim_is_answered_by_the_batch_that_queues_a_job(writer):
    replies = await commit(writer, ClaimJobs("w1", "c1", EXECUTORS, wait_ms=20_000))
    assert replies == []
    await commit(writer, active("r1", "fix the footer"))
    (job,) = decode_reply(replies[0], ClaimReply).jobs
    assert job.request.instruction == "fix the footer"


async def test_the_main_loop_ends_a_long_poll_without_any_further_command(writer, backlog):
    committed = []
    loop = writer.run(SlowCommandPool({}), lambda: True, committed.extend)
    async with asyncio.timeout(30), background(loop):
        await backlog.submit(active("r1"), "service")
        reply = await backlog.submit(WaitForRun("r1", 50), "service")
    assert decode_reply(reply, RunSnapshot).status == "waiting"
    assert "run/r1" in {recorded.stream for recorded in committed}


async def test_a_command_and_its_reply_that_both_need_large_streams_take_one_place_in_the_pool(
    writer, backlog, monkeypatch
):
    monkeypatch.setattr(slow_commands, "CONCURRENCY", 1)
    _, claimed = await commit(writer, active("r1"), ClaimJobs("w1", "c1", EXECUTORS))
    (job,) = decode_reply(claimed, ClaimReply).jobs
    lease = job.job_id, job.lease_token
    files = tuple(FileChange(f"{number:0600}", "modified") for number in range(500))
    for request in (
        StartJob(*lease),
        *(observation("r1", number) for number in range(5)),
        CompleteJob(*lease, "succeeded", report=AttemptReport("done", files, len(files))),
    ):
        decode_reply(*await commit(writer, request), object)
    pool = SlowCommandPool({})
    async with asyncio.timeout(30), background(writer.run(pool, lambda: True, lambda *_: None), pool.run()):
        reply = await backlog.submit(GetResult("r1"), "service")
    assert decode_reply(reply, RunResult).summary == "done"


async def test_stopping_commits_the_backlog_and_refuses_what_still_waits(writer, backlog):
    started, waiting, late = [], [], []
    backlog.add(queued(active("r1"), started))
    backlog.add(queued(WaitForRun("r1", 20_000), waiting))
    await writer.drain(SlowCommandPool({}))
    backlog.add(queued(observing(), late))
    await writer.refuse_remaining()
    assert decode_reply(started[0], StartedRun).created
    assert waiting == late == [OUTCOME_UNKNOWN]


async def test_an_engine_that_died_before_the_clock_went_back_does_not_count_as_running(database):
    async with database.connection() as db:
        for name in ("alive", "dead"):
            await engines.heartbeat(db, engines.Registration(name, name, True, b"{}"))
        await db.execute(
            "update memind_orchestrator.engines set last_seen_at = now() + interval '1 hour' where name = 'dead'"
        )
        assert [engine.name for engine, _ in await engines.last_seen(db) if engine.is_running] == ["alive"]
