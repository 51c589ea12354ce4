"""PostgreSQL: whether it answers, keeps what it commits, guards the log, and is kept up with."""

import re
from collections.abc import AsyncIterator
from datetime import datetime
from importlib.resources import files

import asyncpg

from memind_orchestrator.doctor.findings import TIMEOUT_SECONDS, Finding, check_clock
from memind_orchestrator.local.programs import OLDEST_POSTGRES
from memind_orchestrator.runtime import process
from memind_orchestrator.runtime.probes import MAX_SECONDS_BEHIND
from memind_orchestrator.settings import DatabaseSettings
from memind_orchestrator.store import checkpoints
from memind_orchestrator.store.database import Database
from memind_projections.projection import Connection, Projection
from memind_projections.registry import PROJECTIONS
from memind_schemas.errors import SETTING_PREFIX, Refusal

_MIGRATIONS = {
    file.name: file.read_text() for file in (files("memind_orchestrator.store") / "migrations").iterdir()
}
_TRIGGER = re.compile(r"create (?:or replace )?trigger (\w+) [\w\s]+? on (memind_orchestrator\.\w+)")

_SERVER = "select current_setting('server_version_num')::integer / 10000, pg_is_in_recovery()"
_SWITCHED_OFF = """
select name from pg_settings where name in ('fsync', 'synchronous_commit', 'full_page_writes') and setting = 'off'
"""
_PREPARED = "select to_regclass('memind_orchestrator.migrations') is not null"
_APPLIED = "select name from memind_orchestrator.migrations"
_FIRES = "select tgenabled in ('O', 'A') from pg_trigger where tgname = $1 and tgrelid = to_regclass($2)"
_HEAD = "select epoch, position, lease_until > clock_timestamp() from memind_orchestrator.head"
_PROJECTOR_LIVES = (
    "select lease_until > clock_timestamp() from memind_orchestrator.projectors where name = $1"
)
_WAITING_SECONDS = """
select extract(epoch from clock_timestamp() - time)::float from memind_orchestrator.events where position = $1 + 1
"""


async def check_database(url: str) -> AsyncIterator[Finding]:
    # Without cached statements it works through PgBouncer too, whatever the services are set to.
    settings = DatabaseSettings(database_url=url, statement_cache_size=0)
    try:
        async with Database(settings, "doctor") as database, database.connection(2 * TIMEOUT_SECONDS) as db:
            yield await _server(db)
            yield await _durability(db)
            yield await _clock(db)
            yield (migrations := await _migrations(db))
            if migrations.status == "ok":
                yield await _triggers(db)
                yield await _writer(db)
                for kind in PROJECTIONS.values():
                    yield await _lag(db, kind())
    except Refusal as refusal:
        yield Finding(
            "database", "failed", refusal.message, f"start it, or correct {SETTING_PREFIX}DATABASE_URL"
        )
    except (asyncpg.PostgresError, ValueError) as error:
        remedy = f"give {SETTING_PREFIX}DATABASE_URL a valid address, and the user that owns the schema"
        yield Finding("database", "failed", f"PostgreSQL: {getattr(error, 'message', 'bad URL')}", remedy)


async def _server(db: Connection) -> Finding:
    ((major, standby),) = await db.fetch(_SERVER)
    if major < OLDEST_POSTGRES:
        return Finding("database", "failed", f"is PostgreSQL {major}", f"use {OLDEST_POSTGRES} or later")
    if standby:
        return Finding("database", "failed", "is a read-only standby", "promote it, or name the primary")
    return Finding("database", "ok", f"PostgreSQL {major}")


async def _durability(db: Connection) -> Finding:
    if off := [row["name"] for row in await db.fetch(_SWITCHED_OFF)]:
        detail = f"{' and '.join(off)} = off: a crash can lose commands that were answered"
        return Finding(
            "database:durability", "failed", detail, "set it to on, for the server, database and user"
        )
    return Finding("database:durability", "ok", "commits reach the disk")


async def _clock(db: Connection) -> Finding:
    asked = process.now()
    theirs: datetime = await db.fetchval("select clock_timestamp()")
    return check_clock("database:clock", theirs, asked, process.now())


async def _migrations(db: Connection) -> Finding:
    check = "database:migrations"
    applied = {row["name"] for row in await db.fetch(_APPLIED)} if await db.fetchval(_PREPARED) else set()
    if newer := applied - _MIGRATIONS.keys():
        return Finding(check, "failed", f"a newer release applied {max(newer)}", "upgrade this one")
    if missing := sorted(_MIGRATIONS.keys() - applied):
        return Finding(check, "failed", f"{missing[0]} is not applied", "start an engine of this release")
    return Finding(check, "ok", f"all {len(applied)} are applied")


async def _triggers(db: Connection) -> Finding:
    check = "database:append-only"
    made_in = {found: name for name in sorted(_MIGRATIONS) for found in _TRIGGER.findall(_MIGRATIONS[name])}
    for (trigger, table), migration in made_in.items():
        if not (fires := await db.fetchval(_FIRES, trigger, table)):
            state, mend = (
                ("missing", f"create it as store/migrations/{migration} does")
                if fires is None
                else ("disabled", f"run `alter table {table} enable trigger {trigger}`")
            )
            remedy = f"{mend}, then check the log with `memind-orchestrator audit verify`"
            return Finding(check, "failed", f"the trigger {trigger} on {table} is {state}", remedy)
    return Finding(check, "ok", f"all {len(made_in)} triggers are on")


async def _writer(db: Connection) -> Finding:
    ((epoch, position, leased),) = await db.fetch(_HEAD)
    if leased:
        return Finding("log", "ok", f"at position {position}, written by the engine of epoch {epoch}")
    return Finding(
        "log", "failed", "no engine holds its lease", "start `memind-orchestrator engine`, or read its log"
    )


async def _lag(db: Connection, projection: Projection) -> Finding:
    check, start = f"lag:{projection.name}", f"start `memind-orchestrator projector {projection.name}`"
    folded, head = await checkpoints.read(db, projection)
    if folded is None:
        return Finding(check, "failed", "this release's read model does not exist", start)
    behind = f"{head - folded} events behind"
    if not await db.fetchval(_PROJECTOR_LIVES, projection.name):
        return Finding(check, "failed", f"{behind}, and no projector holds its lease", start)
    if (seconds := await db.fetchval(_WAITING_SECONDS, folded) or 0) > MAX_SECONDS_BEHIND:
        remedy = "wait if it is rebuilding; otherwise read its log"
        return Finding(check, "warning", f"{behind}, the oldest for {seconds:.0f} s", remedy)
    return Finding(check, "ok", behind)
