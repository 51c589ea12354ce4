"""Checks PostgreSQL: its version, durability, clock, migrations and triggers, and the services' leases and lag."""

import re
from collections.abc import AsyncIterator
from importlib.resources import files

import asyncpg

from memind_orchestrator.doctor.findings import TIMEOUT_SECONDS, Finding, check_clock
from memind_orchestrator.local.programs import OLDEST_POSTGRES
from memind_orchestrator.probes import MAX_SECONDS_BEHIND
from memind_orchestrator.runtime import process
from memind_orchestrator.settings import DatabaseSettings
from memind_orchestrator.store import checkpoints, diagnostics
from memind_orchestrator.store.database import Database
from memind_projections.projection import Connection, Projection
from memind_projections.registry import PROJECTIONS
from memind_schemas.errors import SETTING_PREFIX, Refusal

_MIGRATIONS = {
    file.name: file.read_text() for file in (files("memind_orchestrator.store") / "migrations").iterdir()
}
_TRIGGER = re.compile(r"create (?:or replace )?trigger (\w+) [\w\s]+? on (memind_orchestrator\.\w+)")


async def check_database(url: str) -> AsyncIterator[Finding]:
    # Without a statement cache, the doctor also works through PgBouncer.
    settings = DatabaseSettings(database_url=url, statement_cache_size=0)
    try:
        async with Database(settings, "doctor") as database, database.connection(2 * TIMEOUT_SECONDS) as db:
            yield await _check_server(db)
            yield await _check_durability(db)
            yield await _check_clock(db)
            yield (migrations := await _check_migrations(db))
            if migrations.status == "ok":
                yield await _check_triggers(db)
                yield await _check_writer(db)
                for kind in PROJECTIONS.values():
                    yield await _check_lag(db, kind())
    except Refusal as refusal:
        yield Finding(
            "database", "failed", refusal.message, f"start it, or correct {SETTING_PREFIX}DATABASE_URL"
        )
    except (asyncpg.PostgresError, ValueError) as error:
        remedy = f"give {SETTING_PREFIX}DATABASE_URL a valid address, and the user that owns the schema"
        yield Finding("database", "failed", f"PostgreSQL: {getattr(error, 'message', 'bad URL')}", remedy)


async def _check_server(db: Connection) -> Finding:
    major, standby = await diagnostics.server(db)
    if major < OLDEST_POSTGRES:
        return Finding("database", "failed", f"is PostgreSQL {major}", f"use {OLDEST_POSTGRES} or later")
    if standby:
        return Finding("database", "failed", "is a read-only standby", "promote it, or name the primary")
    return Finding("database", "ok", f"PostgreSQL {major}")


async def _check_durability(db: Connection) -> Finding:
    settings = await diagnostics.settings(db, "fsync", "full_page_writes", "synchronous_commit")
    if off := [name for name, value in settings.items() if value == "off"]:
        detail = f"{' and '.join(off)} = off: a crash can lose commands that were answered"
        return Finding(
            "database:durability", "failed", detail, "set it to on, for the server, database and user"
        )
    return Finding("database:durability", "ok", "commits reach the disk")


async def _check_clock(db: Connection) -> Finding:
    asked = process.now()
    theirs = await diagnostics.clock(db)
    return check_clock("database:clock", theirs, asked, process.now())


async def _check_migrations(db: Connection) -> Finding:
    check = "database:migrations"
    applied = await diagnostics.applied_migrations(db)
    if newer := applied - _MIGRATIONS.keys():
        return Finding(check, "failed", f"a newer release applied {max(newer)}", "upgrade this one")
    if missing := sorted(_MIGRATIONS.keys() - applied):
        return Finding(check, "failed", f"{missing[0]} is not applied", "start an engine of this release")
    return Finding(check, "ok", f"all {len(applied)} are applied")


async def _check_triggers(db: Connection) -> Finding:
    check = "database:append-only"
    created_in = {
        found: name for name in sorted(_MIGRATIONS) for found in _TRIGGER.findall(_MIGRATIONS[name])
    }
    for (trigger, table), migration in created_in.items():
        if not (enabled := await diagnostics.is_trigger_enabled(db, trigger, table)):
            state, repair = (
                ("missing", f"create it as store/migrations/{migration} does")
                if enabled is None
                else ("disabled", f"run `alter table {table} enable trigger {trigger}`")
            )
            remedy = f"{repair}, then check the log with `memind-orchestrator audit verify`"
            return Finding(check, "failed", f"the trigger {trigger} on {table} is {state}", remedy)
    return Finding(check, "ok", f"all {len(created_in)} triggers are on")


async def _check_writer(db: Connection) -> Finding:
    epoch, position, leased = await diagnostics.writer_state(db)
    if leased:
        return Finding("log", "ok", f"at position {position}, written by the engine of epoch {epoch}")
    return Finding(
        "log", "failed", "no engine holds its lease", "start `memind-orchestrator engine`, or read its log"
    )


async def _check_lag(db: Connection, projection: Projection) -> Finding:
    check, start = f"lag:{projection.name}", f"start `memind-orchestrator projector {projection.name}`"
    folded, head = await checkpoints.read(db, projection)
    if folded is None:
        return Finding(check, "failed", "this release's read model does not exist", start)
    behind = f"{head - folded} events behind"
    if not await checkpoints.is_leased(db, projection.name):
        return Finding(check, "failed", f"{behind}, and no projector holds its lease", start)
    if (seconds := await diagnostics.event_age_seconds(db, folded + 1)) > MAX_SECONDS_BEHIND:
        remedy = "wait if it is rebuilding; otherwise read its log"
        return Finding(check, "warning", f"{behind}, the oldest for {seconds:.0f} s", remedy)
    return Finding(check, "ok", behind)
