"""Checks PostgreSQL: version, durability, clock, rights, migrations, triggers, and the services' leases and lag."""

import re
from collections.abc import AsyncIterator

import asyncpg

from memind_orchestrator.doctor.findings import TIMEOUT_SECONDS, Finding, check_clock
from memind_orchestrator.local.programs import OLDEST_POSTGRES
from memind_orchestrator.probes import MAX_SECONDS_BEHIND
from memind_orchestrator.runtime import process
from memind_orchestrator.settings import DatabaseSettings
from memind_orchestrator.store import checkpoints, diagnostics
from memind_orchestrator.store.database import POOLER_ADVICE, Database
from memind_orchestrator.store.migrate import MIGRATIONS, applied_migrations, find_conflict
from memind_projections.projection import Connection, Projection
from memind_projections.registry import PROJECTIONS
from memind_schemas.errors import SETTING_PREFIX, Refusal, SetupError

_TRIGGER = re.compile(r"create (?:or replace )?trigger (\w+) [\w\s]+? on (memind_orchestrator\.\w+)")


async def check_database(settings: DatabaseSettings) -> AsyncIterator[Finding]:
    """Connect as the services do, so that any failure of theirs is reproduced here."""
    try:
        if settings.statement_cache_size and await _is_pooled_by_transaction(settings):
            yield Finding("database", "failed", "its connections are shared by a pooler", POOLER_ADVICE)
            return
        async with Database(settings, "doctor") as database, database.connection(2 * TIMEOUT_SECONDS) as db:
            yield await _check_server(db)
            yield await _check_durability(db)
            yield await _check_clock(db)
            yield await _check_rights(db)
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
    except (asyncpg.PostgresError, SetupError) as error:
        remedy = f"give {SETTING_PREFIX}DATABASE_URL a valid address, and the user that owns the schema"
        yield Finding("database", "failed", f"PostgreSQL: {error}", remedy)


async def _is_pooled_by_transaction(settings: DatabaseSettings) -> bool:
    without_session_state = settings.model_copy(update={"statement_cache_size": 0})
    async with (
        Database(without_session_state, "doctor") as database,
        database.connection(TIMEOUT_SECONDS) as one,
        database.connection(TIMEOUT_SECONDS) as other,
    ):
        return await diagnostics.share_a_backend(one, other)


async def _check_server(db: Connection) -> Finding:
    major, standby = await diagnostics.server(db)
    if major < OLDEST_POSTGRES:
        return Finding("database", "failed", f"is PostgreSQL {major}", f"use {OLDEST_POSTGRES} or later")
    if standby:
        return Finding("database", "failed", "is a read-only standby", "promote it, or name the primary")
    return Finding("database", "ok", f"PostgreSQL {major}")


async def _check_durability(db: Connection) -> Finding:
    switches = "fsync", "full_page_writes", "synchronous_commit"
    settings = await diagnostics.settings(db, *switches, "synchronous_standby_names")
    remedy = "set it to on, for the server, database and user"
    if off := [name for name in switches if settings[name] == "off"]:
        detail = f"{' and '.join(off)} = off: a crash can lose commands that were answered"
        return Finding("database:durability", "failed", detail, remedy)
    if settings["synchronous_standby_names"] and settings["synchronous_commit"] == "local":
        detail = (
            "synchronous_commit = local: commits do not wait for the standby, so a failover can lose them"
        )
        return Finding("database:durability", "failed", detail, remedy)
    return Finding("database:durability", "ok", "commits reach the disk")


async def _check_clock(db: Connection) -> Finding:
    asked = process.now()
    theirs = await diagnostics.clock(db)
    return check_clock("database:clock", theirs, asked, process.now())


async def _check_rights(db: Connection) -> Finding:
    check, rights = "database:rights", await diagnostics.rights(db)
    grant = f'run `grant create on database "{rights.database}" to "{rights.user}"`'
    if rights.may_create_tables is False:
        detail = f"{rights.user} may not create tables in the schema memind_orchestrator"
        return Finding(check, "failed", detail, "connect as the schema's owner")
    if rights.may_create_schemas:
        return Finding(check, "ok", "may create schemas and tables")
    if rights.may_create_tables:
        detail = (
            f"{rights.user} may not create schemas, so no read model can be rebuilt, as an upgrade may need"
        )
        return Finding(check, "warning", detail, grant)
    return Finding(check, "failed", f"{rights.user} may not create the schema memind_orchestrator", grant)


async def _check_migrations(db: Connection) -> Finding:
    check = "database:migrations"
    applied = await applied_migrations(db)
    if conflict := find_conflict(applied):
        return Finding(check, "failed", *conflict)
    if missing := sorted(MIGRATIONS.keys() - applied.keys()):
        return Finding(check, "failed", f"{missing[0]} is not applied", "start an engine of this release")
    return Finding(check, "ok", f"all {len(applied)} are applied")


async def _check_triggers(db: Connection) -> Finding:
    check = "database:append-only"
    created_in = {found: name for name in MIGRATIONS for found in _TRIGGER.findall(MIGRATIONS[name])}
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
