"""The event log in PostgreSQL: its chain, its append-only triggers, group commit and migrations."""

import asyncio

import asyncpg
import pytest

from memind_orchestrator.settings import DatabaseSettings
from memind_orchestrator.store.database import Database
from memind_orchestrator.store.migrate import migrate
from tests.support import assert_chain_holds, database_of, observing, refused


async def test_the_log_is_gapless_and_chained(client, db):
    await asyncio.gather(*(client.start_run(observing()) for _ in range(200)))
    await assert_chain_holds(db)


@pytest.mark.parametrize(
    "statement",
    [
        "update memind_orchestrator.events set body = '{}' where position = 1",
        "update memind_orchestrator.events set actor = 'admin'",
        "delete from memind_orchestrator.events where position = 1",
        "truncate memind_orchestrator.events",
        "delete from memind_orchestrator.head",
    ],
)
async def test_the_database_refuses_to_change_the_past(client, db, statement):
    await client.start_run(observing())
    with pytest.raises(asyncpg.InsufficientPrivilegeError, match="append-only"):
        await db.execute(statement)


async def test_concurrent_commands_share_commits(client, db):
    runs = await asyncio.gather(*(client.start_run(observing()) for _ in range(300)))
    positions = [run.position for run in runs]
    sql = "select count(distinct xmin::text) from memind_orchestrator.events where position = any($1)"
    assert await db.fetchval(sql, positions) < 100


async def test_an_unreadable_stream_fails_only_the_commands_that_name_it(new_stack):
    stack = new_stack()
    async with stack.client() as client, database_of(stack) as db:
        await client.start_run(observing("damaged"))
        await client.get_run("damaged")
        await db.execute(
            "set session_replication_role = replica;"
            "update memind_orchestrator.events set body = 'junk' where stream = 'run/damaged'"
        )
        bad, good = await asyncio.gather(
            client.cancel_run("damaged"), client.start_run(observing()), return_exceptions=True
        )
    with refused("internal_error"):
        raise bad
    assert good.created


async def test_a_database_from_a_newer_release_is_left_alone(stack, db):
    await db.execute("insert into memind_orchestrator.migrations (name) values ('999_future.sql')")
    try:
        done = stack.cli("engine")
    finally:
        await db.execute("delete from memind_orchestrator.migrations where name = '999_future.sql'")
    assert done.returncode == 1
    assert "newer release" in done.stderr


async def test_a_current_database_is_not_held_up_by_the_lock_on_migrations(stack, db):
    settings = DatabaseSettings(database_url=stack.setting("database_url"))
    async with db.transaction(), Database(settings, "test") as database:
        await db.execute("select pg_advisory_xact_lock(hashtext('memind_orchestrator.migrations'))")
        assert await asyncio.wait_for(migrate(database), 10) is None
