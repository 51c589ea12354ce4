"""Queries about the PostgreSQL server and the state of the schema, for the doctor and readiness."""

from datetime import datetime
from typing import NamedTuple

from memind_projections.projection import Connection

_SERVER = "select current_setting('server_version_num')::integer / 10000, pg_is_in_recovery()"
_SETTINGS = "select name, current_setting(name) from unnest($1::text[]) as name"
_CLOCK = "select clock_timestamp()"
_HAS_MIGRATIONS = "select to_regclass('memind_orchestrator.migrations') is not null"
_MIGRATIONS = "select name from memind_orchestrator.migrations"
_TRIGGER_ENABLED = (
    "select tgenabled in ('O', 'A') from pg_trigger where tgname = $1 and tgrelid = to_regclass($2)"
)
_WRITER = "select epoch, position, lease_until > clock_timestamp() from memind_orchestrator.head"
_EVENT_AGE = """
select extract(epoch from clock_timestamp() - time)::float from memind_orchestrator.events where position = $1
"""


class Server(NamedTuple):
    major_version: int
    is_standby: bool


class WriterState(NamedTuple):
    epoch: int
    position: int
    is_leased: bool


async def server(db: Connection) -> Server:
    (row,) = await db.fetch(_SERVER)
    return Server(*row)


async def settings(db: Connection, *names: str) -> dict[str, str]:
    """The values of PostgreSQL's settings for this connection."""
    return {row[0]: row[1] for row in await db.fetch(_SETTINGS, names)}


async def clock(db: Connection) -> datetime:
    time: datetime = await db.fetchval(_CLOCK)
    return time


async def applied_migrations(db: Connection) -> set[str]:
    return (
        {row["name"] for row in await db.fetch(_MIGRATIONS)} if await db.fetchval(_HAS_MIGRATIONS) else set()
    )


async def is_trigger_enabled(db: Connection, trigger: str, table: str) -> bool | None:
    """None if the trigger does not exist."""
    enabled: bool | None = await db.fetchval(_TRIGGER_ENABLED, trigger, table)
    return enabled


async def writer_state(db: Connection) -> WriterState:
    (row,) = await db.fetch(_WRITER)
    return WriterState(*row)


async def event_age_seconds(db: Connection, position: int) -> float:
    """The age of an event by the server's clock, or 0 if the log has not reached `position`."""
    return await db.fetchval(_EVENT_AGE, position) or 0
