"""A PostgreSQL that someone else set up: their URLs, their roles' settings and rights, and their poolers."""

import socket
from contextlib import aclosing
from urllib.parse import urlsplit

import asyncpg
import pytest
import pytest_asyncio

from memind_orchestrator.doctor.database import check_database
from memind_orchestrator.settings import DatabaseSettings
from memind_orchestrator.store import checkpoints
from memind_orchestrator.store.database import Database
from memind_orchestrator.store.migrate import CHECKSUMS, applied_migrations, migrate
from memind_schemas.errors import SetupError
from tests.deployment.servers import Deployment, altered, free_ports
from tests.support import eventually, new_id, refused

pytestmark = pytest.mark.asyncio(loop_scope="module")


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def server(tmp_path_factory):
    url = f"postgresql://memind:secret@127.0.0.1:{free_ports(1)[0]}/memind"
    async with Deployment(tmp_path_factory.mktemp("postgres")) as deployment:
        await deployment.postgres(url)
        yield url


@pytest_asyncio.fixture(loop_scope="module")
async def superuser(server):
    db = await asyncpg.connect(server)
    yield db
    await db.execute("drop schema if exists memind_orchestrator cascade")
    await db.close()


@pytest_asyncio.fixture(loop_scope="module")
async def role(superuser):
    """A new role with no rights."""
    name = f"role_{new_id()[:8]}"
    await superuser.execute(f"create role {name} login password 'secret'")
    return name


def as_role(url, role):
    return url.replace("//memind:", f"//{role}:")


def database_at(url, name="test"):
    return Database(DatabaseSettings(database_url=url), name)


async def value_of(url, query):
    async with database_at(url) as database, database.connection() as db:
        return await db.fetchval(query)


async def finding(url, check):
    async with aclosing(check_database(DatabaseSettings(database_url=url))) as findings:
        found = await anext(each async for each in findings if each.check == check)
    return f"{found.status}: {found.detail}; {found.remedy}"


async def test_the_parameters_of_libpq_are_accepted(server):
    query = (
        "connect_timeout=10&keepalives=1&keepalives_idle=30&tcp_user_timeout=9000&channel_binding=prefer"
        "&gssencmode=disable&client_encoding=UTF8&options=-c%20work_mem%3D7MB"
    )
    assert await value_of(f"{server}?{query}", "show work_mem") == "7MB"
    assert await value_of(server, "show enable_seqscan") == "off"


async def test_an_unknown_parameter_is_named(server):
    with refused("unavailable", '"pgbouncer"; remove it from MEMIND_ORCHESTRATOR_DATABASE_URL'):
        await value_of(f"{server}?pgbouncer=true", "select")


async def test_a_silent_host_does_not_hide_the_next(server):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = server.replace("@", f"@127.0.0.1:{silent.getsockname()[1]},") + "?connect_timeout=1"
        assert await value_of(url, "select inet_server_port()") == urlsplit(server).port


async def test_a_missing_right_is_named_with_its_remedy(server, superuser, role):
    url = as_role(server, role)
    async with database_at(url) as database:
        with refused("unavailable", "needs the CREATE right"):
            await migrate(database)
        assert f"failed: {role} may not create the schema" in await finding(url, "database:rights")
        await superuser.execute(f"create schema memind_orchestrator authorization {role}")
        await migrate(database)
    said = await finding(url, "database:rights")
    assert said.startswith("warning")
    await superuser.execute(said.split("`")[1])
    assert (await finding(url, "database:rights")).startswith("ok")


async def test_a_lock_timeout_of_the_role_is_retried_like_an_outage(server, superuser, role):
    await superuser.execute(
        f"alter role {role} set lock_timeout = '20ms'; grant create on database memind to {role}"
    )
    async with database_at(as_role(server, role)) as database:
        async with superuser.transaction():
            await superuser.execute(
                "select pg_advisory_xact_lock(hashtext('memind_orchestrator.migrations'))"
            )
            with refused("unavailable", "lock timeout"):
                await migrate(database)
        await migrate(database)


async def test_commits_that_skip_a_synchronous_standby_are_found(server, superuser):
    url = f"{server}?synchronous_commit=local"
    assert (await finding(url, "database:durability")).startswith("ok")

    async def reloaded(expected):
        await superuser.execute("select pg_reload_conf()")

        async def is_in_force():
            return await superuser.fetchval("show synchronous_standby_names") == expected

        await eventually(is_in_force)

    async with altered(
        superuser, "alter system set synchronous_standby_names = 'other'", "alter system reset all"
    ):
        await reloaded("other")
        said = await finding(url, "database:durability")
    await reloaded("")
    assert said.startswith("failed: synchronous_commit = local")


async def test_an_edited_migration_is_refused(server, superuser):
    async with database_at(server) as database:
        await migrate(database)
        await superuser.execute(
            "alter table memind_orchestrator.migrations drop column checksum"
        )  # as in 0.1.0
        await migrate(database)
        assert await applied_migrations(superuser) == CHECKSUMS
        await superuser.execute(
            "update memind_orchestrator.migrations set checksum = '0' where name like '001%'"
        )
        with pytest.raises(SetupError, match=r"001_log\.sql has been edited"):
            await migrate(database)
    assert "failed: the migration 001_log.sql" in await finding(server, "database:migrations")


async def test_a_projector_ends_only_its_predecessor_when_a_pooler_renames_every_session(server, superuser):
    rename = "set application_name = 'Supavisor'"
    async with database_at(server, "projector-runs") as old, database_at(server, "projector-runs") as new:
        async with old.connection() as db:
            await db.execute(rename)
        await superuser.execute(f"{rename}; begin")  # another application

        async def take_over(left):
            async with new.connection() as db:
                await db.execute(rename)
                await checkpoints.evict_predecessor(db, new.application_name)
                return not await db.fetchval("select true from pg_stat_activity where pid = $1", left)

        with refused("unavailable"):
            async with old.transaction() as db:
                await db.execute("set local idle_in_transaction_session_timeout = 0")
                pid = db.get_server_pid()
                await eventually(lambda: take_over(pid), 8)
                ended = True
    assert ended
    await superuser.execute("commit")
