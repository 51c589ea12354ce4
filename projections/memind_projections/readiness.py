"""The `readiness` read model: each Portal's wiring, and the holes in the evidence. It holds no verdict."""

from collections.abc import Sequence
from datetime import datetime
from functools import cached_property

from memind_domain.evidence import streams as evidence
from memind_projections.gaps import SerialGapTables
from memind_projections.projection import Connection, LoadHistories
from memind_projections.pruning import PrunedProjection, prune_rows
from memind_schemas.metrics import RefusedEvent, RefusedPage
from memind_schemas.pages import PageQuery
from memind_schemas.portal import (
    EvidenceAcknowledged,
    PortalEventRecorded,
    PortalEventRefused,
    WiringReported,
)
from memind_schemas.readiness import PortalWiring
from memind_schemas.stored import RecordedEvent

_CREATE = """
create table {schema}.readiness_portals (
    portal_id       text collate "C" primary key,
    heard_at        timestamptz not null,
    shadow_wiring   boolean not null,
    validation_gate boolean not null,
    handoff         boolean not null
);
create index on {schema}.readiness_portals (heard_at);

create table {schema}.readiness_refusals (
    position   bigint primary key,
    refused_at timestamptz not null,
    event_id   text collate "C",
    cause      text not null,
    conflict   boolean not null,
    mended     boolean not null
);
create index on {schema}.readiness_refusals (event_id) where not (mended or conflict);
create index on {schema}.readiness_refusals (refused_at) include (position, mended);

create table {schema}.readiness_acknowledged (through bigint primary key);
insert into {schema}.readiness_acknowledged values (0)
"""

# The latest report stands. Of two in one millisecond, the one that says less is enabled.
_REPORT = """
insert into {schema}.readiness_portals as known values ($1, $2, $3, $4, $5)
on conflict (portal_id) do update
set (heard_at, shadow_wiring, validation_gate, handoff) = ($2, $3, $4, $5)
where ($2, not $3, not $4, not $5)
    > (known.heard_at, not known.shadow_wiring, not known.validation_gate, not known.handoff)
"""
_REFUSE = """
insert into {schema}.readiness_refusals
select * from unnest($1::bigint[], $2::timestamptz[], $3::text[], $4::text[], $5::boolean[], $6::boolean[])
"""
_MEND = """
update {schema}.readiness_refusals set mended = true where event_id = any($1) and not (mended or conflict)
"""
_ACKNOWLEDGE = "update {schema}.readiness_acknowledged set through = greatest(through, $1)"

_ACKNOWLEDGED = "select max(through) from {schema}.readiness_acknowledged"
_PORTALS = """
select portal_id, heard_at, false, shadow_wiring, validation_gate, handoff from {schema}.readiness_portals
where heard_at >= $1 order by portal_id
"""
_OPEN_REFUSALS = """
select count(*), min(refused_at) from {schema}.readiness_refusals
where not mended and refused_at >= $1 and position + 0 > $2
"""
_REFUSALS = """
select position, refused_at, event_id, cause, conflict, mended, position <= $3 from {schema}.readiness_refusals
where position <= $1 and refused_at >= $4 order by position desc limit $2
"""


class ReadinessProjection(PrunedProjection):
    name = "readiness"
    version = 2
    kinds = ("portal", "refusal", "acknowledgement", "routing")  # routing only wakes it, to judge again
    tables = (
        "readiness_portals",
        "readiness_refusals",
        "readiness_acknowledged",
        "readiness_boots",
        "readiness_gaps",
    )
    prefers_large_batches = True

    @cached_property
    def gaps(self) -> SerialGapTables:
        return SerialGapTables(self.schema)

    async def create(self, db: Connection) -> None:
        await db.execute(_CREATE.format(schema=self.schema))
        await self.gaps.create(db)

    async def _fold(self, db: Connection, events: Sequence[RecordedEvent], histories: LoadHistories) -> None:
        good, refused = [], []
        for recorded in events:
            match event := recorded.event:
                case PortalEventRecorded():
                    good.append((recorded, event))
                case PortalEventRefused():
                    refused.append((recorded, event))
                case EvidenceAcknowledged():
                    await db.execute(_ACKNOWLEDGE.format(schema=self.schema), event.through)
        if refused:
            await self._refuse(db, refused, histories)
        if good:
            await db.execute(_MEND.format(schema=self.schema), [each.event.event_id for _, each in good])
            await self._report(db, [each for _, each in good])
            await self.gaps.receive(db, good)

    async def _forget(self, db: Connection, before: datetime) -> None:
        await prune_rows(db, f"{self.schema}.readiness_portals", "heard_at < $1", before)
        await prune_rows(db, f"{self.schema}.readiness_refusals", "refused_at < $1", before)
        await self.gaps.forget(db, before)

    async def _refuse(
        self,
        db: Connection,
        refused: Sequence[tuple[RecordedEvent, PortalEventRefused]],
        histories: LoadHistories,
    ) -> None:
        """The good event of the same id may have come first."""
        mendable = {evidence.stream_of(each.event_id): each.event_id for _, each in refused if each.event_id}
        known = {mendable[recorded.stream] for recorded in await histories(list(mendable))}
        rows = [
            (
                recorded.position,
                recorded.time,
                each.event_id,
                each.cause,
                each.conflict,
                each.event_id in known and not each.conflict,
            )
            for recorded, each in refused
        ]
        await db.execute(_REFUSE.format(schema=self.schema), *zip(*rows, strict=True))

    async def _report(self, db: Connection, events: Sequence[PortalEventRecorded]) -> None:
        reports = [
            (each.occurred_at, each.event.data) for each in events if isinstance(each.event, WiringReported)
        ]
        rows = [
            (
                data.portal_id,
                time,
                data.shadow_wiring_enabled,
                data.validation_gate_enabled,
                data.handoff_enabled,
            )
            for time, data in reports
        ]
        if rows:
            await db.executemany(_REPORT.format(schema=self.schema), rows)

    async def acknowledged(self, db: Connection) -> int:
        through: int = await db.fetchval(_ACKNOWLEDGED.format(schema=self.schema))
        return through

    async def portals(self, db: Connection, since: datetime) -> list[PortalWiring]:
        """None is marked silent: that is for the verdict to say."""
        return [PortalWiring(*row) for row in await db.fetch(_PORTALS.format(schema=self.schema), since)]

    async def open_refusals(
        self, db: Connection, since: datetime, acknowledged: int
    ) -> tuple[int, datetime | None]:
        """How many there are, and the time of the earliest."""
        ((count, earliest),) = await db.fetch(_OPEN_REFUSALS.format(schema=self.schema), since, acknowledged)
        return count, earliest

    async def refusals(self, db: Connection, query: PageQuery, since: datetime, position: int) -> RefusedPage:
        newest = query.after - 1 if query.after else position
        sql = _REFUSALS.format(schema=self.schema)
        rows = await db.fetch(sql, newest, query.limit + 1, await self.acknowledged(db), since)
        shown = [RefusedEvent(*row) for row in rows[: query.limit]]
        return RefusedPage(
            shown, position, next_cursor=shown[-1].position if len(rows) > len(shown) else None
        )
