"""Manages a staging copy of a read model in its own schema: creates it, compares it, and swaps it in."""

import asyncpg

from memind_orchestrator.store import checkpoints
from memind_projections.projection import Connection, Projection
from memind_schemas.base import Record
from memind_schemas.errors import SetupError

_BEGIN = """
create schema {schema};
create table {schema}.checkpoints (like memind_orchestrator.checkpoints including all)
"""
_MISSING = "select count(*) from unnest($1::text[]) as name where to_regclass(name) is null"
_DIFFERENCE = """
select count(*) filter (where surplus < 0), count(*) filter (where surplus > 0) from (
    select sum(side) as surplus
    from (
        select record_send(live) as content, 1 as side from {live} as live
        union all select record_send(fresh), -1 from {fresh} as fresh
    ) as both_sides
    group by sha256(content)
) as counted
"""
_ERASED = """
select exists (
    select from memind_orchestrator.events
    where position > $1 and type = 'stream_erased' and split_part(stream, '/', 1) = any($2)
)
"""


class SwapBlocked(Exception):
    """A long query holds a lock on the live tables, so the swap must be tried again."""


class Difference(Record):
    """How a live table differs from a fresh copy. A changed row counts as missing and as unexpected."""

    table: str
    missing: int
    unexpected: int


async def position(db: Connection, copy: Projection) -> int | None:
    """How far the copy has been folded, or None if there is no copy of this version."""
    if await lacks_tables(db, copy):
        return None
    return (await checkpoints.read(db, copy)).folded


async def begin(db: Connection, copy: Projection) -> None:
    """Create an empty copy, replacing any earlier one."""
    await discard(db, copy)
    try:
        await db.execute(_BEGIN.format(schema=copy.schema))
    except asyncpg.InsufficientPrivilegeError:
        raise SetupError(
            f"a read model is built aside, in the schema {copy.schema}; grant this user CREATE on the database"
        ) from None
    await checkpoints.reset(db, copy)
    await copy.create(db)


async def lacks_tables(db: Connection, projection: Projection) -> bool:
    return bool(await db.fetchval(_MISSING, _tables(projection)))


async def recreate(db: Connection, live: Projection) -> None:
    """Replace the live tables with empty ones, and reset their checkpoint."""
    await checkpoints.reset(db, live)
    await db.execute(f"drop table if exists {', '.join(_tables(live))}")
    await live.create(db)


async def discard(db: Connection, copy: Projection) -> None:
    await db.execute(f"drop schema if exists {copy.schema} cascade")


async def lock_checkpoints(db: Connection, *projections: Projection) -> None:
    """Stop other processes from moving these checkpoints until the transaction ends.

    `lock` is not a query, so a repeatable-read transaction still sees what was committed while it waited.
    """
    await db.execute(
        f"lock {', '.join(f'{each.schema}.checkpoints' for each in projections)} in exclusive mode"
    )


async def lock_against_swap(db: Connection, live: Projection) -> None:
    """Stop a rebuild from swapping the live tables until the transaction ends. Call it before any query."""
    await db.execute(f"lock {', '.join(_tables(live))} in access share mode")


async def swap(db: Connection, copy: Projection, live: Projection, at: int) -> None:
    """Replace the live tables with the copy's, which have been folded up to position `at`."""
    # Reads queue behind a waiting lock request, so do not wait for a long query such as a backup.
    await db.execute("set local lock_timeout = '200ms'")
    try:
        for table in live.tables:
            await db.execute(f"drop table if exists {live.schema}.{table}")
            await db.execute(f"alter table {copy.schema}.{table} set schema {live.schema}")
    except asyncpg.LockNotAvailableError:
        raise SwapBlocked(f"a long query is reading {table}; the swap waits for it") from None
    await checkpoints.reset(db, live, at)
    await discard(db, copy)


async def differences(db: Connection, copy: Projection, live: Projection) -> list[Difference]:
    found = []
    for table in live.tables:
        sql = _DIFFERENCE.format(live=f"{live.schema}.{table}", fresh=f"{copy.schema}.{table}")
        ((missing, unexpected),) = await db.fetch(sql)
        if missing or unexpected:
            found.append(Difference(table, missing, unexpected))
    return found


async def erased_after(db: Connection, projection: Projection, after: int) -> bool:
    """Whether a stream that the projection reads was erased after this position."""
    return bool(await db.fetchval(_ERASED, after, projection.kinds))


def _tables(projection: Projection) -> list[str]:
    return [f"{projection.schema}.{table}" for table in projection.tables]
