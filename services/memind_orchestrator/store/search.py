"""Prefix search over the keys of a read model of snapshots."""

from memind_projections.projection import Connection
from memind_schemas.pages import PAGE_BYTES

# A cached plan cannot turn `starts_with` into a range, so the inner query scans a range of keys first.
_FIND = """
select case when sum(length(state)) over (order by key) - length(state) < {page_bytes} then state end as state
from (
    select key, state from memind_orchestrator.{table} where key >= $1 and state is not null order by key limit $2
) as following where starts_with(key, $1) order by key
"""


async def by_prefix(db: Connection, table: str, prefix: str, limit: int) -> list[bytes | None]:
    """The snapshots whose keys start with `prefix`, in key order. Those beyond a page's bytes are None."""
    return [
        row["state"]
        for row in await db.fetch(_FIND.format(table=table, page_bytes=PAGE_BYTES), prefix, limit)
    ]
