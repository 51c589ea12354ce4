"""Each way in which the log can go back stops execution, and no way that loses nothing does."""

import asyncio
import shutil
import signal
import subprocess
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import aiohttp
import asyncpg
import psutil
import pytest

from memind_orchestrator.broker import marks
from memind_orchestrator.local import backups
from memind_orchestrator.portal import HandoffInDoubt
from memind_orchestrator.settings import DatabaseSettings
from memind_orchestrator.store import lineage, provisioning
from memind_orchestrator.store.database import Database
from memind_orchestrator.store.migrate import MIGRATIONS, migrate
from memind_orchestrator.worker.aliases import Workspaces
from memind_orchestrator.worker.journals import Journals
from memind_orchestrator.worker.workspace import prepare
from memind_orchestrator.worker.workspace.journal import BEGUN
from memind_schemas.codec import decoder
from memind_schemas.restore import HeadMark
from memind_schemas.routing import SetRouting
from memind_schemas.workers import ClaimJobs, CompleteJob, Heartbeat
from tests.portals import kit_for, task
from tests.support import (
    EXECUTORS,
    OPEN_GATES,
    active,
    claim_and_start,
    database_of,
    eventually,
    new_id,
    paused,
    refused,
)
from tests.unit.workspace.support import Site


@pytest.fixture
def stack(open_stack):
    """The tests share it. Each leaves execution running."""
    return open_stack


async def run_to_success(stack, run):
    async with stack.client("worker") as worker:
        await worker.complete_job(CompleteJob(*await claim_and_start(worker, run), "succeeded"))


async def queue(stack, **terms):
    async with stack.client() as client, stack.client("worker") as worker:
        await worker.heartbeat(Heartbeat("w1", EXECUTORS))
        run = await client.start_run(active(**terms))
    assert run.status == "waiting"
    return run


async def metrics_show_one_run_in_doubt(stack):
    async with aiohttp.request("GET", f"{stack.setting('url')}/metrics") as response:
        lines = (await response.text()).splitlines()
    return {"memind_restore_unfinished 1.0", "memind_runs_in_doubt 1.0"} <= set(lines)


async def assert_in_doubt_then_recover(stack, run, cause):
    async with stack.client("admin") as admin, stack.client("worker") as worker:
        assert (await worker.claim_jobs(ClaimJobs("w1", new_id(), EXECUTORS, 1, 0))).jobs == []
        with refused("in_doubt"):
            await admin.withdraw_run(run.run_id)
        page = await admin.runs_in_doubt()
        assert (page.restore.cause, [(each.run_id, each.status) for each in page.runs]) == (
            cause,
            [(run.run_id, "waiting")],
        )
        await eventually(lambda: metrics_show_one_run_in_doubt(stack))
        await admin.resolve_doubt(run.run_id, "succeeded", "it ran")
        await admin.finish_restore("checked")
        routing = await admin.get_routing()
        assert routing.stopped
        await admin.set_routing(SetRouting(routing.version, "active", execution_enabled=True))


async def assert_a_journal_that_began_is_finished_and_reported(stack, run, site):
    journal = prepare(site.changes("echo new > page.txt"), run.job_id, 1)
    (site.path / journal.name / BEGUN).touch()
    async with stack.client("worker") as worker, stack.client("admin") as admin:
        await Journals(worker, "w1", Workspaces({"site": (site.path, None)})).sweep()
        assert list(site.tree()) == ["page.txt"]
        with refused("invalid_request", "has applied"):
            await admin.resolve_doubt(run.run_id, "native", "a mistake")


@asynccontextmanager
async def postgres_stopped(stack, how=signal.SIGINT):
    """Yield the stopped server's directory. The engine keeps running, and `up` starts the server afterwards."""
    server = stack.processes()["postgres"]
    with paused(psutil.Process(stack.up.pid)):
        server.send_signal(how)
        await eventually(lambda: server.status() == psutil.STATUS_ZOMBIE)
        yield stack.data_dir / "postgres" / "data"


def copy(source, target):
    shutil.rmtree(target, ignore_errors=True)
    subprocess.run(["cp", "-a", source, target], check=True)  # shutil would not keep the owner


async def test_after_restore_a_job_that_ran_is_not_run_again_and_portal_waits_for_the_operator(
    stack, tmp_path
):
    run = await queue(stack)
    stack.cli("backup", tmp_path / "backup", check=True)
    await run_to_success(stack, run)
    await run_to_success(stack, lost := await queue(stack))
    stack.stop()
    stack.cli("restore", tmp_path / "backup", "--data-dir", stack.data_dir, "--replace", check=True)
    stack.start()

    async with kit_for(stack, handoff_enabled=1) as kit:
        with pytest.raises(HandoffInDoubt, match="in_doubt"):
            await kit.settle(task(run_id=lost.run_id))
        listed = (await asyncio.to_thread(stack.cli, "doubts")).stdout
        assert all(each in listed for each in ("from a backup", run.run_id, "job queued", lost.run_id)), (
            listed
        )
        assert "the log has gone back" in (await asyncio.to_thread(stack.cli, "doctor")).stdout
        resolve = "doubts", "resolve", lost.run_id, "--as", "succeeded", "--reason", "Portal has its result"
        await asyncio.to_thread(stack.cli, *resolve, check=True)
        assert (await kit.settle(task(run_id=lost.run_id))).engine == "orchestrator"
    await assert_a_journal_that_began_is_finished_and_reported(stack, run, Site(tmp_path))
    await assert_in_doubt_then_recover(stack, run, "restored_backup")


async def test_a_plain_pg_restore_into_a_new_cluster_with_a_new_broker_is_noticed(stack, new_stack, tmp_path):
    run = await queue(stack)
    stack.cli("backup", tmp_path / "backup", check=True)
    await run_to_success(stack, run)
    other = new_stack(**OPEN_GATES)
    services = [each for name, each in other.processes().items() if name != "postgres"]
    with paused(psutil.Process(other.up.pid)), (tmp_path / "backup").open("rb") as backup:
        for service in services:
            service.kill()
        shutil.rmtree(next(other.data_dir.rglob("jetstream")))
        async with database_of(other) as db:
            await db.execute("drop schema memind_orchestrator cascade")
        backups.load(other.setting("database_url"), backup)
    await assert_in_doubt_then_recover(other, run, "restored_backup")


async def test_a_mark_from_another_history_is_reported_once(stack):
    url = stack.setting("database_url") + "_empty"
    await provisioning.create_database(url)
    async with database_of(stack) as db:
        mark = (await lineage.current(db)).head
    async with Database(DatabaseSettings(database_url=url), "test") as database:
        await migrate(database)
        async with database.connection() as db:
            assert [await lineage.check_mark(db, mark) for _ in range(2)] == [True, False]


async def test_a_plain_pg_restore_of_a_backup_from_the_first_release_is_noticed(stack):
    url = stack.setting("database_url") + "_released"
    await provisioning.create_database(url)
    with (Path(__file__).parents[1] / "upgrade" / "0.1.0" / "backup.dump").open("rb") as backup:
        backups.load(url, backup)
    async with Database(DatabaseSettings(database_url=url), "test") as database:
        await migrate(database)
        async with database.connection() as db:
            assert (await lineage.current(db)).cause == "restored_backup"


async def test_a_crash_a_vacuum_and_an_upgrade_in_place_stop_nothing(stack, admin):
    run = await queue(stack)
    async with database_of(stack) as db:
        await db.execute("vacuum (full, freeze) memind_orchestrator.lineage, memind_orchestrator.events")
        await db.execute("begin; drop table memind_orchestrator.engines, memind_orchestrator.lineage")
        await db.execute(next(sql for name, sql in MIGRATIONS.items() if "engines" in name))
        assert (await lineage.current(db)).cause is None
        await db.execute("rollback")
    async with postgres_stopped(stack, signal.SIGQUIT):
        pass
    await run_to_success(stack, run)
    assert not (await admin.get_routing()).stopped


@pytest.mark.parametrize("witness", ["the engine's memory", "jetstream"])
async def test_the_promotion_of_a_replica_that_lags_is_noticed(stack, tmp_path, nats_as, witness):
    run = await queue(stack)
    async with postgres_stopped(stack) as data:
        copy(data, replica := tmp_path / "replica")
    await run_to_success(stack, run)
    async with database_of(stack) as db:
        head = (await lineage.current(db)).head
    jetstream = (await nats_as("streams")).jetstream()

    async def marked():
        message = await jetstream.get_last_msg(marks.STREAM, "memind.log.head")
        return decoder(HeadMark).decode(message.data) == head

    await eventually(marked)
    async with postgres_stopped(stack) as data:
        copy(replica, data)
        (data / "standby.signal").touch(0o666)
        if witness == "jetstream":
            stack.processes()["engine"].kill()
        else:
            await jetstream.delete_stream(marks.STREAM)

    async def promoted():
        with suppress(OSError, asyncpg.CannotConnectNowError):
            async with database_of(stack) as db:
                return await db.fetchval("select pg_promote()")

    await eventually(promoted)
    await assert_in_doubt_then_recover(stack, run, "events_missing")
