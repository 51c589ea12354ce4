"""Reads public events in log order, for the event feed."""

from collections.abc import Collection

from asyncpg import Record

from memind_projections.projection import Connection
from memind_schemas.pages import PAGE_BYTES

# `|| ''` makes the planner use the range of positions, not an index of types.
_PAGE = f"""
select position, stream, sequence, time, type, actor, hash, body, size_before + size >= {PAGE_BYTES} as fills_page
from (
    select *, sum(size) over (order by position) - size as size_before
    from memind_orchestrator.events, octet_length(body) as size
    where position > $1 and position <= $2 and erased_by is null
      and split_part(stream, '/', 1) = any($3) and ($4::text[] is null or type || '' = any($4))
    order by position limit $5
) as found where size_before < {PAGE_BYTES} order by position
"""


async def page(
    db: Connection, positions: range, kinds: Collection[str], types: Collection[str] | None, limit: int
) -> tuple[list[Record], int]:
    """The matching events among `positions`, bounded in number and in bytes, and the last position examined."""
    last = positions.stop - 1
    rows = await db.fetch(_PAGE, positions.start - 1, last, kinds, types, limit)
    is_full = rows and (len(rows) == limit or rows[-1]["fills_page"])
    return rows, rows[-1]["position"] if is_full else last
