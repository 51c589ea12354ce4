"""Reads events from the log. Positions are gapless and in commit order, so a reader never skips one."""

from collections.abc import Collection, Iterable
from typing import Any

from asyncpg import Record

from memind_projections.projection import Connection
from memind_schemas.pages import PAGE_BYTES
from memind_schemas.stored import SUPERSEDING_TYPES, RecordedEvent, decode_event

LOAD_BYTES = 2**20
"""The engine loads about this much at a time, or one event if that is larger."""

SMALL_STREAM_BYTES = 256 * 1024
SMALL_STREAM_EVENTS = 128

_ROW_BYTES = 256
"""Added to the size of each row's bodies, since decoding and folding a row takes time too."""

_HEAD = "select position from memind_orchestrator.head"
_HASH = "select encode(hash, 'hex') from memind_orchestrator.events where position = $1"

_PUBLIC_COLUMNS = "position, stream, sequence, time, type, version, body"
CURRENT_PRIVATE = """
case when private_digest is null then private else memind_orchestrator.replacement_of(position) end
"""
"""An SQL expression: a row's private body or, if erasing a user has replaced that, the replacement."""

# Every query that reads private bodies names its last position $2. A superseded body is left out.
_PRIVATE = f"""
case when type <> all('{{{",".join(SUPERSEDING_TYPES)}}}') then private when not exists (
    select from memind_orchestrator.events as later
    where later.stream = events.stream and later.sequence > events.sequence
      and later.type = events.type and later.position + 0 <= $2
) then {CURRENT_PRIVATE} end
"""
_NONE = "null::bytea"
_ALL_COLUMNS = f"{_PUBLIC_COLUMNS}, {_PRIVATE} as private"

_SPAN = """
select {columns} from memind_orchestrator.events
where position > $1 and position <= $2 and split_part(stream, '/', 1) = any($3) and erased_by is null
  {only_rare_kinds}
order by position
"""
_COMMON_KINDS = {"run", "job"}
_ONLY_RARE_KINDS = "and stream not like 'run/%' and stream not like 'job/%'"
"""The condition of a partial index, through which the readers of other kinds skip the events of runs and jobs."""

# `+ 0` makes the planner use the index on stream, not the far larger range of positions.
_HISTORIES = """
select {columns} from memind_orchestrator.events
where stream = any($1) and position + 0 <= $2 and erased_by is null
order by stream, sequence
"""

# `octet_length` reads no body, so PostgreSQL fetches only the bodies that are returned.
_SIZE = f"{_ROW_BYTES} + coalesce(octet_length(body), 0) + coalesce(octet_length(private), 0)"

# A stream that is left out has one row, without a body. An erased row past the limit shows that a stream is long.
# The subquery hides the number of names, or PostgreSQL would plan the query again for every small batch.
_SMALL_HISTORIES = f"""
select position, stream, sequence, time, type, version,
       case when fits then body end as body, case when fits then private end as private, size, small
from (
    select *, small and sum(size) filter (where small) over (order by stream) <= {LOAD_BYTES} as fits
    from (
        select *, max(sequence) over history as last,
               sum(size) over history <= {SMALL_STREAM_BYTES}
               and max(sequence) over history <= {SMALL_STREAM_EVENTS} as small
        from (
            select {_PUBLIC_COLUMNS}, {{private}} as private from memind_orchestrator.events
            where stream = any((select $1::text[])::text[]) and sequence <= {SMALL_STREAM_EVENTS + 1}
              and position + 0 <= $2 and (erased_by is null or sequence > {SMALL_STREAM_EVENTS})
        ) as selected, lateral (select {_SIZE} as size) as sized
        window history as (partition by stream)
    ) as measured
) as budgeted
where fits or sequence = last
order by stream, sequence
"""

_HISTORY_PAGE = f"""
select * from (
    select *, sum(size) over (order by sequence) - size as bytes_before
    from (
        select {_PUBLIC_COLUMNS}, {{private}} as private from memind_orchestrator.events
        where stream = $1 and position + 0 <= $2 and sequence > $3 and (erased_by is null or $3 > 0)
        order by sequence limit 1000
    ) as selected, lateral (select {_SIZE} as size) as sized
) as page where bytes_before < {LOAD_BYTES} order by sequence
"""

_LAST_SEQUENCES = """
select name, coalesce((select max(sequence) from memind_orchestrator.events where stream = name), 0)
from unnest($1::text[]) as name
"""

# The rows beyond the limit in bytes have no body. They show that there are more.
_PAGE = f"""
select position, sequence, time, type, actor, hash,
       case when sum(octet_length(body)) over (order by sequence) - octet_length(body) < {PAGE_BYTES}
            then body end as body
from memind_orchestrator.events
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
    sql = _SPAN.format(
        columns=_ALL_COLUMNS if private else _PUBLIC_COLUMNS,
        only_rare_kinds=_ONLY_RARE_KINDS if _COMMON_KINDS.isdisjoint(kinds) else "",
    )
    return decode(await db.fetch(sql, after, through, kinds))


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


async def small_histories(
    db: Connection, streams: Collection[str], through: int, *, private: bool
) -> list[Record]:
    """Like `history_rows`, but only for as many of the small streams as fit in `LOAD_BYTES`.

    Each other stream has a single row, whose `body` is null, and whose `small` tells why it was left out.
    """
    return await db.fetch(
        _SMALL_HISTORIES.format(private=CURRENT_PRIVATE if private else _NONE), streams, through
    )


async def history_page(
    db: Connection, stream: str, after: int, through: int, *, private: bool
) -> list[Record]:
    """A stream's next rows after a sequence. Their `body` is null if it was erased since the last page."""
    return await db.fetch(
        _HISTORY_PAGE.format(private=_PRIVATE if private else _NONE), stream, through, after
    )


async def last_sequences(db: Connection, streams: Collection[str]) -> dict[str, int]:
    """The sequence of each stream's latest event, or 0 if it has none."""
    return {row[0]: row[1] for row in await db.fetch(_LAST_SEQUENCES, streams)}


async def page(db: Connection, stream: str, after: int, limit: int) -> tuple[list[Record], bool]:
    """A stream's next public events, bounded in number and in bytes, and whether more follow."""
    rows = await db.fetch(_PAGE, stream, after, limit + 1)
    shown = [row for row in rows[:limit] if row["body"] is not None]
    return shown, len(rows) > len(shown)


def decode(rows: Iterable[Any]) -> list[RecordedEvent]:
    return [RecordedEvent(row[0], row[1], row[2], row[3], decode_event(*row[4:8])) for row in rows]
