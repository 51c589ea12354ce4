"""The `shadow` read model's table of rollups."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from datetime import datetime
from typing import Any, get_args

from msgspec import msgpack

from memind_domain.evidence.rollup import CONFIRMED, IN_GRACE, Measure, Rollup, RollupKey, RollupRow
from memind_domain.evidence.window import BUCKET_WIDTHS, Window
from memind_projections.projection import Connection
from memind_projections.pruning import prune_rows
from memind_schemas.fields import SESSION_BUCKETS

# `facts` holds a rollup's counters, and `firm` repeats its CONFIRMED counter so that queries can test it.
# The newest rows are rewritten by every batch, so pages keep free space and values are not compressed.
_CREATE = """
create table {table} (
    width           integer not null,
    firm            integer not null,
    start           bigint not null,
    routing_version bigint not null,
    measure         text collate "C" not null,
    task_type       text collate "C" not null,
    facts           bytea not null,
    session_bits    bytea not null,
    latencies       bytea not null,
    sessions        bytea not null,
    primary key (measure, width, start, task_type, routing_version)
) with (fillfactor = 70, toast_tuple_target = 8160);
alter table {table} alter facts set storage external, alter latencies set storage external,
                    alter sessions set storage external
"""

_KEY = "width, measure, start, task_type, routing_version"
_KEYS = "$1::integer[], $2::text[], $3::bigint[], $4::text[], $5::bigint[]"

# `offset 0` forces an index lookup for each key, whatever size the table had when the plan was made.
_FIND = f"""
select found.* from unnest({_KEYS}) as wanted ({_KEY}), lateral (
    select {_KEY}, facts, latencies, sessions from {{table}}
    where ({_KEY}) = (wanted.width, wanted.measure, wanted.start, wanted.task_type, wanted.routing_version)
    offset 0
) as found
"""
_SAVE = f"""
insert into {{table}} ({_KEY}, firm, facts, latencies, sessions, session_bits)
select * from unnest({_KEYS}, $6::integer[], $7::bytea[], $8::bytea[], $9::bytea[], $10::bytea[])
on conflict ({_KEY}) do update
set (firm, facts, latencies, sessions, session_bits)
  = (excluded.firm, excluded.facts, excluded.latencies, excluded.sessions, excluded.session_bits)
"""
_DELETE = f"delete from {{table}} where ({_KEY}) = ($1, $2, $3, $4, $5)"

_COVERING = """
select found.* from unnest($1::integer[], $2::bigint[], $3::bigint[]) as buckets (width, start, stop), lateral (
    select {columns} from {table}
    where measure = any($4) and width = buckets.width and start >= buckets.start and start < buckets.stop
      and ($5::text is null or task_type = $5)
    offset 0
) as found
"""
_ROW_COLUMNS = "measure, start, task_type, routing_version, facts, latencies, session_bits"

_SECONDS = "from {table} where measure = 'sample' and width = 1 and start >= $1"
_EARLIEST = f"select start {_SECONDS} order by start limit 1"
_NEWEST = f"select start {_SECONDS} and firm > 0 order by start desc limit 1"

_BITS = [1 << bucket for bucket in range(SESSION_BUCKETS)]

_pack = msgpack.Encoder().encode
_unpack = msgpack.Decoder().decode


class RollupTable:
    """Stores each count at every bucket width, so that any window is the sum of a few dozen rows."""

    def __init__(self, table: str) -> None:
        self._table = table

    async def create(self, db: Connection) -> None:
        await db.execute(_CREATE.format(table=self._table))

    async def add(self, db: Connection, by_second: Mapping[RollupKey, Rollup]) -> None:
        changes = _at_every_width(by_second)
        for row in await db.fetch(_FIND.format(table=self._table), *zip(*changes, strict=True)):
            changes[row[:5]].add(*map(_unpack, row[5:]))
        kept, emptied = [], []
        for key, rollup in changes.items():
            if columns := _columns(rollup):
                kept.append((*key, *columns))
            else:
                emptied.append(key)  # delete it, so the table does not depend on where batches end
        if kept:
            await db.execute(_SAVE.format(table=self._table), *zip(*kept, strict=True))
        if emptied:
            await db.executemany(_DELETE.format(table=self._table), emptied)

    async def prune(self, db: Connection, before: datetime) -> None:
        old = "measure = any($1) and width = any($2) and start < $3"
        await prune_rows(db, self._table, old, get_args(Measure), BUCKET_WIDTHS, int(before.timestamp()))

    async def rows(
        self, db: Connection, measures: Collection[Measure], window: Window, task_type: str | None = None
    ) -> list[RollupRow]:
        rows = await self._covering(db, _ROW_COLUMNS, measures, window, task_type)
        return [
            RollupRow(RollupKey(*row[:4]), _unpack(row[4]), _unpack(row[5]), int.from_bytes(row[6]))
            for row in rows
        ]

    async def pending(
        self, db: Connection, measures: Collection[Measure], grace: Window, task_type: str | None = None
    ) -> int:
        """How many runs in the grace period have no Native outcome."""
        rows = await self._covering(db, "facts", measures, grace, task_type)
        return sum(_unpack(counters).get(IN_GRACE, 0) for (counters,) in rows)

    async def earliest_sample(self, db: Connection, window: Window) -> int | None:
        second: int | None = await db.fetchval(_EARLIEST.format(table=self._table), window.start)
        return second

    async def newest_sample(self, db: Connection, window: Window) -> int | None:
        second: int | None = await db.fetchval(_NEWEST.format(table=self._table), window.start)
        return second

    async def _covering(
        self,
        db: Connection,
        columns: str,
        measures: Collection[Measure],
        window: Window,
        task_type: str | None,
    ) -> list[Any]:
        sql = _COVERING.format(table=self._table, columns=columns)
        return await db.fetch(sql, *zip(*window.bucket_ranges(), strict=True), measures, task_type)


def _at_every_width(by_second: Mapping[RollupKey, Rollup]) -> dict[tuple[Any, ...], Rollup]:
    level: Mapping[tuple[Any, ...], Rollup] = {(1, *key): rollup for key, rollup in by_second.items()}
    changes = dict(level)
    for width in BUCKET_WIDTHS[1:]:
        wider: defaultdict[tuple[Any, ...], Rollup] = defaultdict(Rollup)
        for (_, measure, start, task_type, version), rollup in level.items():
            key = width, measure, start - start % width, task_type, version
            wider[key].add(rollup.counters, rollup.latencies, rollup.sessions)
        changes |= (level := wider)
    return changes


def _columns(rollup: Rollup) -> tuple[object, ...] | None:
    """A row's values, or None if it is empty. Sorted and without zeros, so equal rollups have equal bytes."""
    counters, latencies, sessions = (
        _sorted_nonzero(rollup.counters),
        _sorted_nonzero(rollup.latencies),
        _sorted_nonzero(rollup.sessions),
    )
    if not (counters or latencies):
        return None
    bits = sum(map(_BITS.__getitem__, sessions)).to_bytes(SESSION_BUCKETS // 8).lstrip(b"\0")
    return counters.get(CONFIRMED, 0), _pack(counters), _pack(latencies), _pack(sessions), bits


def _sorted_nonzero(counts: Mapping[Any, int]) -> dict[Any, int]:
    return {key: count for key in sorted(counts) if (count := counts[key])}
