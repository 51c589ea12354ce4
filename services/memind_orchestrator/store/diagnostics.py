"""Queries about the PostgreSQL server and the state of the schema, for the doctor and readiness."""

from datetime import datetime
from typing import NamedTuple

from memind_orchestrator.store.writing import LEASE_IS_OVER
from memind_projections.projection import Connection

_SERVER = "select current_setting('server_version_num')::integer / 10000, pg_is_in_recovery()"
_SETTINGS = "select name, current_setting(name) from unnest($1::text[]) as name"
_CLOCK = "select clock_timestamp()"
_RIGHTS = """
select current_user, current_database(), has_database_privilege(current_database(), 'create'),
       (select has_schema_privilege(oid, 'create') from pg_namespace where nspname = 'memind_orchestrator')
"""
_BACKEND = "select pg_backend_pid()"
_TRIGGER_ENABLED = (
    "select tgenabled in ('O', 'A') from pg_trigger where tgname = $1 and tgrelid = to_regclass($2)"
)
_WRITER = (
    f"select epoch, position, not {LEASE_IS_OVER.format(lease='lease_until')} from memind_orchestrator.head"
)
_EVENT_AGE = """
select extract(epoch from clock_timestamp() - time)::float from memind_orchestrator.events where position = $1
"""

_BACKEND_SAMPLES = 3


class Server(NamedTuple):
    major_version: int
    is_standby: bool


class Rights(NamedTuple):
    user: str
    database: str
    may_create_schemas: bool
    may_create_tables: bool | None
    """In the schema `memind_orchestrator`. None if it does not exist."""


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


async def rights(db: Connection) -> Rights:
    (row,) = await db.fetch(_RIGHTS)
    return Rights(*row)


async def share_a_backend(one: Connection, other: Connection) -> bool:
    """Whether a pooler in transaction mode was seen to share or swap these connections' server processes."""
    seen: list[set[int]] = [set(), set()]
    for _ in range(_BACKEND_SAMPLES):
        for db, backends in zip((one, other), seen, strict=True):
            backends.add(await db.fetchval(_BACKEND))
    return len(seen[0]) > 1 or bool(seen[0] & seen[1])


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
