"""Reads the log for audits: every row, erased or not, with the digests needed to check its hash."""

from collections.abc import Collection
from datetime import datetime
from itertools import starmap

from memind_domain.log import chain
from memind_projections.projection import Connection
from memind_schemas.audit import Anchor, RawRow
from memind_schemas.codec import encode
from memind_schemas.fields import MAX_POSITION

# The stored `private_digest` is used only if the private body is gone, and an erasure or a replacement accounts
# for that. An erased row that still has a private body gets a wrong digest on purpose, so that verification fails.
_ROWS = """
select position, stream, sequence, type, version, (date_part('epoch', time) * 1000)::bigint, actor,
       body, body_digest,
       case when private is not null then sha256(case when erased_by is null then private else hash end)
            when erased_by is not null or private_digest is null then private_digest
            when memind_orchestrator.is_replaced(position, stream, sequence) then private_digest end,
       erased_by, hash,
       case when {needs_previous_hash} then (
           select hash from memind_orchestrator.events as before where before.position = row.position - 1
       ) end
from memind_orchestrator.events as row
"""
_SPAN = (
    _ROWS.format(needs_previous_hash="position = $1::bigint + 1")
    + "where position > $1 and position <= $2 order by position limit $3"
)
# Most pages are far below the limit, so a plain sum, which is much faster than a running one, is checked first.
_PAGE_END = """
with page as not materialized (
    select position, octet_length(body) as size from memind_orchestrator.events
    where position > $1 order by position limit $2
)
select min(position) from (select position, sum(size) over (order by position) as total from page) as sized
where total >= $3 and (select sum(size) from page) >= $3
"""
# `+ 0` makes the planner use the index on stream, not the far larger range of positions.
_OF_STREAMS = _ROWS.format(needs_previous_hash="true") + "where stream = any($1) and position + 0 <= $2"

# The conditions repeat those of a partial index, which the planner would not use otherwise.
_REPORTS = """
select stream, memind_orchestrator.reported_run(body) from memind_orchestrator.events
where type = 'portal_event_recorded' and position('"runId":' in body) > 0
  and memind_orchestrator.reported_run(body) = any($1)
"""
_PRIVATE = "select position, private from memind_orchestrator.events where position = any($1)"
_HEAD = "select position, encode(hash, 'hex') from memind_orchestrator.head"
_FIRST_FROM = """
select position, encode(hash, 'hex'), time from memind_orchestrator.events
where position >= $1 order by position limit 1
"""


async def head(db: Connection, time: datetime | None = None) -> Anchor:
    """The log's head or, given a `time`, the last row recorded by then.

    The row is found by binary search on position, so that `time` needs no index.
    """
    ((last, last_hash),) = await db.fetch(_HEAD)
    if time is None:
        return Anchor(last, last_hash)
    found = Anchor(0, chain.GENESIS.hex())
    while found.position < last:
        middle = (found.position + last + 1) // 2
        row = await db.fetchrow(_FIRST_FROM, middle)
        if row and row["time"] <= time:
            found = Anchor(row[0], row[1])
        else:
            last = middle - 1
    return found


async def first_position_from(db: Connection, time: datetime) -> int:
    """The position of the first row recorded at `time` or later, or the one after the head."""
    return (await head(db, max(time, chain.EPOCH) - datetime.resolution)).position + 1


async def span(db: Connection, after: int | None, through: int | None, limit: int) -> list[RawRow]:
    """The rows in a range of positions.

    A bound of None is unlimited, so that rows inserted before position 1 or past the head are found too.
    """
    bounds = -MAX_POSITION - 1 if after is None else after, MAX_POSITION if through is None else through
    return list(starmap(RawRow, await db.fetch(_SPAN, *bounds, limit)))


async def page_end(db: Connection, after: int | None, limit: int, max_bytes: int) -> int | None:
    """The position at which the next `limit` rows' public bodies reach `max_bytes`, if they do."""
    end: int | None = await db.fetchval(_PAGE_END, after or 0, limit, max_bytes)
    return end


async def of_streams(db: Connection, streams: Collection[str], through: int = MAX_POSITION) -> list[RawRow]:
    return list(starmap(RawRow, await db.fetch(_OF_STREAMS, streams, through)))


async def reports(db: Connection, run_ids: Collection[str]) -> dict[str, str]:
    """The names of the streams that hold Portal's events about some runs, each with its run's id."""
    by_json = {encode(run_id): run_id for run_id in run_ids}
    return {stream: by_json[run_id] for stream, run_id in await db.fetch(_REPORTS, list(by_json))}


async def private_bodies(db: Connection, positions: Collection[int]) -> dict[int, bytes]:
    return {position: body for position, body in await db.fetch(_PRIVATE, positions) if body is not None}
