"""Takes rows that no window needs out of a read model, when retention has swept the log."""

from memind_projections.projection import Connection

MOST_AT_ONCE = 50_000
"""The first sweep of an old log would otherwise outlast its transaction. Later sweeps take the rest."""


async def forget(db: Connection, table: str, condition: str, *values: object) -> None:
    rows = f"select ctid from {table} where {condition} limit {MOST_AT_ONCE}"
    await db.execute(f"delete from {table} where ctid = any(array({rows}))", *values)
