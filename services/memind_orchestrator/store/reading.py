"""Reads events from the log. Positions are gapless and in commit order, so a reader never skips one."""

from collections.abc import Collection, Iterable
from typing import Any

from asyncpg import Record

from memind_projections.projection import Connection
from memind_schemas.stored import SUPERSEDING_TYPES, RecordedEvent, decode_event

_HEAD = "select position from memind_orchestrator.head"
_HASH = "select encode(hash, 'hex') from memind_orchestrator.events where position = $1"

_PUBLIC_COLUMNS = "position, stream, sequence, time, type, version, body"
# Every query that reads private bodies names its last position $2. A superseded body is left out.
_PRIVATE = f"""
case when type <> all('{{{",".join(SUPERSEDING_TYPES)}}}') then private when not exists (
    select from memind_orchestrator.events as later
    where later.stream = events.stream and later.sequence > events.sequence
      and later.type = events.type and later.position + 0 <= $2
) then private end
"""
_ALL_COLUMNS = f"{_PUBLIC_COLUMNS}, {_PRIVATE} as private"

_SPAN = """
select {columns} from memind_orchestrator.events
where position > $1 and position <= $2 and split_part(stream, '/', 1) = any($3) and erased_by is null
order by position
"""

# `+ 0` makes the planner use the index on stream, not the far larger range of positions.
_HISTORIES = """
select {columns} from memind_orchestrator.events
where stream = any($1) and position + 0 <= $2 and erased_by is null
order by stream, sequence
"""

_PAGE = """
select position, sequence, time, type, actor, body, hash from memind_orchestrator.events
where stream = $1 and sequence > $2::bigint and erased_by is null
order by sequence limit $3
"""

_ROUTING_POSITION = """
select coalesce(max(position + 0), 0) from memind_orchestrator.events
where stream = 'routing/current' and case when type in ('routing_set', 'execution_stopped')
    then (convert_from(body, 'UTF8')::json ->> 'version')::bigint <= $1 end
"""


async def head_position(db: Connection) -> int:
    position: int = await db.fetchval(_HEAD)
    return position


async def hash_at(db: Connection, position: int) -> str | None:
    found: str | None = await db.fetchval(_HASH, position)
    return found


async def routing_position(db: Connection, version: int) -> int:
    """The position of the last routing version up to `version`, or 0 if there is none."""
    position: int = await db.fetchval(_ROUTING_POSITION, version)
    return position


async def span(
    db: Connection, after: int, through: int, kinds: Collection[str], *, private: bool = False
) -> list[RecordedEvent]:
    """The events between two positions, for the given kinds of stream."""
    return decode(
        await db.fetch(
            _SPAN.format(columns=_ALL_COLUMNS if private else _PUBLIC_COLUMNS), after, through, kinds
        )
    )


async def histories(
    db: Connection, streams: Collection[str], through: int, *, private: bool = False
) -> list[RecordedEvent]:
    """The events of the given streams up to a position, ordered by stream and sequence."""
    return decode(await history_rows(db, streams, through, private=private))


async def history_rows(
    db: Connection, streams: Collection[str], through: int, *, private: bool
) -> list[Record]:
    """Like `histories`, but leaves the rows for the caller to `decode`."""
    return await db.fetch(
        _HISTORIES.format(columns=_ALL_COLUMNS if private else _PUBLIC_COLUMNS), streams, through
    )


async def page(db: Connection, stream: str, after: int, limit: int) -> list[Record]:
    return await db.fetch(_PAGE, stream, after, limit)


def decode(rows: Iterable[Any]) -> list[RecordedEvent]:
    return [RecordedEvent(row[0], row[1], row[2], row[3], decode_event(*row[4:])) for row in rows]
