"""The base class of read models that keep one row for each stream."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

from msgspec import Raw

from memind_domain.log.fold import fold_all
from memind_domain.log.stream import Stream
from memind_projections.compression import Compressed, Uncompressed
from memind_projections.projection import Connection, LoadHistories, PublishedProjection
from memind_schemas.base import Record
from memind_schemas.codec import encode
from memind_schemas.erasure import Erased
from memind_schemas.errors import Refusal
from memind_schemas.feeds import Update
from memind_schemas.fields import MAX_POSITION
from memind_schemas.pages import PAGE_BYTES, PageQuery
from memind_schemas.stored import RecordedEvent

_CREATE = """
create table {table} (
    created  bigint not null,
    position bigint not null unique,
    revision integer not null,
    size     integer not null, -- of the state, before any compression
    key      text collate "C" primary key,
    state    bytea -- null once deleted
);
create index on {table} (created) where state is not null
"""
_ADD_FILTER = """
alter table {table} add {column} text collate "C";
create index on {table} ({column}, created) where {column} is not null
"""

_COLUMNS = {
    "key": "text",
    "created": "bigint",
    "position": "bigint",
    "revision": "integer",
    "size": "integer",
    "state": "bytea",
}
# Not COPY: if this process froze mid-COPY, PostgreSQL would wait for it forever while holding locks.
_INSERT = "insert into {table} ({columns}) select * from unnest({arrays})"
_OR_UPDATE = " on conflict (key) do update set ({columns}) = ({excluded})"

_UPDATES = """
select key, position, revision, state from (
    select *, sum(size) over (order by position) - size as bytes_before
    from {table} where position > $1 order by position limit $2
) as page where bytes_before < {page_bytes}
"""
_GET = "select state from {table} where key = $1"
_LIST = """
select created, case when sum(size) over newer - size < {page_bytes} then state end as state
from {table} where created < $1 and created >= $3 and {filters}
window newer as (order by created desc)
order by created desc limit $2
"""
# A cached plan cannot turn `starts_with` into a range, so the inner query scans a range of keys first.
_BY_PREFIX = """
select case when sum(size) over (order by key) - size < {page_bytes} then state end as state
from (
    select key, size, state from {table} where key >= $1 and state is not null order by key limit $2
) as following where starts_with(key, $1) order by key
"""
_OTHER_STATES = """
select key, ours.state, theirs.state from {table} as ours join {other} as theirs using (key)
where ours.state <> theirs.state
"""
_SET_STATE = "update {table} set state = $2 where key = $1"

ALL_POSITIONS = range(MAX_POSITION)


class SnapshotPage(NamedTuple):
    states: list[Raw]
    next_cursor: int | None


class SnapshotProjection(PublishedProjection):
    """Keeps each stream's snapshot as encoded JSON, with a column for each field that lists filter by."""

    filters: ClassVar[tuple[str, ...]]
    """Optional fields of the list's query. Each has a column, which `filter_value` fills."""
    storage: ClassVar[Compressed | Uncompressed] = Uncompressed()

    @abstractmethod
    def snapshot(self, stream: Stream[Any]) -> Record: ...

    def filter_value(self, snapshot: Any, column: str) -> object:
        return getattr(snapshot, column)

    @cached_property
    def _table(self) -> str:
        return f"{self.schema}.{self.name}"

    @cached_property
    def _columns(self) -> dict[str, str]:
        return _COLUMNS | dict.fromkeys(self.filters, "text")

    @cached_property
    def _insert(self) -> str:
        arrays = ", ".join(f"${number}::{kind}[]" for number, kind in enumerate(self._columns.values(), 1))
        return _INSERT.format(table=self._table, columns=", ".join(self._columns), arrays=arrays)

    @cached_property
    def _upsert(self) -> str:
        excluded = ", ".join(f"excluded.{column}" for column in self._columns)
        return self._insert + _OR_UPDATE.format(columns=", ".join(self._columns), excluded=excluded)

    async def create(self, db: Connection) -> None:
        await db.execute(_CREATE.format(table=self._table))
        for column in self.filters:
            await db.execute(_ADD_FILTER.format(table=self._table, column=column))

    async def apply(
        self, db: Connection, events: Sequence[RecordedEvent], load_histories: LoadHistories
    ) -> None:
        begun = {recorded.stream for recorded in events if recorded.sequence == 1}
        continued = {recorded.stream for recorded in events} - begun
        earlier = await load_histories(continued) if continued else []
        # A continued stream with no earlier events has just been erased. Fold only its tombstone.
        if erased := continued - {recorded.stream for recorded in earlier}:
            events = [each for each in events if each.stream not in erased or isinstance(each.event, Erased)]
        if rows := [self._row(stream) for stream in fold_all([*earlier, *events]).values()]:
            # A plain insert is much cheaper than an upsert.
            await db.execute(self._upsert if continued else self._insert, *zip(*rows, strict=True))

    def _row(self, stream: Stream[Any]) -> tuple[object, ...]:
        if isinstance(stream.state, Erased):
            blanks = [None] * (1 + len(self.filters))
            return stream.key, stream.position, stream.position, stream.sequence, 0, *blanks
        snapshot = self.snapshot(stream)
        columns = [self.filter_value(snapshot, column) for column in self.filters]
        encoded = encode(snapshot)
        return (
            stream.key,
            stream.first_position,
            stream.position,
            stream.sequence,
            len(encoded),
            self.storage.pack(encoded),
            *columns,
        )

    async def copy_equivalent_values(self, db: Connection, live: Self) -> None:
        async for key, ours, theirs in db.cursor(_OTHER_STATES.format(table=self._table, other=live._table)):
            if self.storage.holds_the_same(ours, theirs):
                await db.execute(_SET_STATE.format(table=self._table), key, theirs)

    async def updates(self, db: Connection, after: int, limit: int) -> list[Update[Raw]]:
        rows = await db.fetch(_UPDATES.format(table=self._table, page_bytes=PAGE_BYTES), after, limit)
        return [
            Update(key, position, revision, state and Raw(self.storage.unpack(state)))
            for key, position, revision, state in rows
        ]

    async def get(self, db: Connection, key: str) -> bytes | None:
        row = await db.fetchrow(_GET.format(table=self._table), key)
        if row and row["state"] is None:
            raise Refusal("run_deleted", "this was deleted; only its id and its tombstone are left")
        return self.storage.unpack(row["state"]) if row else None

    async def by_prefix(self, db: Connection, prefix: str, limit: int) -> tuple[list[Raw], bool]:
        """A page of the snapshots whose keys start with `prefix`, in key order, and whether there are more."""
        rows = await db.fetch(_BY_PREFIX.format(table=self._table, page_bytes=PAGE_BYTES), prefix, limit + 1)
        shown = [Raw(self.storage.unpack(state)) for (state,) in rows[:limit] if state]
        return shown, len(rows) > len(shown)

    async def page(
        self,
        db: Connection,
        query: PageQuery,
        created: range = ALL_POSITIONS,
        among: Sequence[int] | None = None,
    ) -> SnapshotPage:
        """A page of the matching streams whose first event's position is in `created`, and in `among` if given."""
        wanted = {column: value for column in self.filters if (value := getattr(query, column)) is not None}
        # A deleted row matches no filter, so filtered queries omit `state is not null`. With it, the
        # planner would choose the index of all rows instead of the filter's index.
        conditions = [f"{column} = ${number}" for number, column in enumerate(wanted, 4)]
        filters = " and ".join(conditions) or "state is not null"
        values = list(wanted.values())
        if among is not None:
            values.append(among)
            filters += f" and created = any(${3 + len(values)})"
        sql = _LIST.format(table=self._table, filters=filters, page_bytes=PAGE_BYTES)
        before = min(query.after or MAX_POSITION, created.stop)
        rows = await db.fetch(sql, before, query.limit + 1, created.start, *values)
        shown = [row for row in rows[: query.limit] if row["state"]]
        more = len(rows) > len(shown)
        states = [Raw(self.storage.unpack(row["state"])) for row in shown]
        return SnapshotPage(states, shown[-1]["created"] if more else None)
