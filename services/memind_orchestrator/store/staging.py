"""A second copy of a read model, in a schema of its own: making it, comparing it, and putting it in place."""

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
) as tallied
"""
_ERASED = """
select exists (
    select from memind_orchestrator.events
    where position > $1 and type = 'stream_erased' and split_part(stream, '/', 1) = any($2)
)
"""


class SwapBlocked(Exception):
    """The live tables cannot be swapped just now."""


class Difference(Record):
    """A row that was changed counts as both."""

    table: str
    missing: int
    unexpected: int


async def position(db: Connection, copy: Projection) -> int | None:
    """None unless a copy of this version has been begun."""
    if await lacks_tables(db, copy):
        return None
    return (await checkpoints.read(db, copy)).folded


async def begin(db: Connection, copy: Projection) -> None:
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
    await checkpoints.reset(db, live)
    await db.execute(f"drop table if exists {', '.join(_tables(live))}")
    await live.create(db)


async def discard(db: Connection, copy: Projection) -> None:
    await db.execute(f"drop schema if exists {copy.schema} cascade")


async def lock_checkpoints(db: Connection, *projections: Projection) -> None:
    """Nobody else moves their checkpoints until the transaction ends. This takes no snapshot."""
    await db.execute(
        f"lock {', '.join(f'{each.schema}.checkpoints' for each in projections)} in exclusive mode"
    )


async def lock_against_swap(db: Connection, live: Projection) -> None:
    """No rebuild swaps its tables until the transaction ends. This takes no snapshot either."""
    await db.execute(f"lock {', '.join(_tables(live))} in access share mode")


async def swap(db: Connection, copy: Projection, live: Projection, at: int) -> None:
    # Reads queue behind a lock that is waited for, so it must not wait out a backup.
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
    return bool(await db.fetchval(_ERASED, after, projection.kinds))


def _tables(projection: Projection) -> list[str]:
    return [f"{projection.schema}.{table}" for table in projection.tables]
