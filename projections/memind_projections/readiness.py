"""The `readiness` read model: each Portal's wiring, and the holes in the evidence.

The verdict is not stored. It depends on the time, so it is computed for each read.
"""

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

# A refusal is `mended` (repaired) once a valid event with the same id has been recorded.
_CREATE = """
create table {schema}.readiness_portals (
    portal_id       text collate "C" primary key,
    heard_at        timestamptz not null,
    shadow_wiring   boolean not null,
    validation_gate boolean not null,
    handoff         boolean not null,
    stopped         boolean not null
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

# Keep the latest report. Of two with the same time, prefer one that says `stopping`, then one with less enabled.
_REPORT = """
insert into {schema}.readiness_portals as known values ($1, $2, $3, $4, $5, $6)
on conflict (portal_id) do update
set (heard_at, shadow_wiring, validation_gate, handoff, stopped) = ($2, $3, $4, $5, $6)
where ($2, $6, not $3, not $4, not $5)
    > (known.heard_at, known.stopped, not known.shadow_wiring, not known.validation_gate, not known.handoff)
"""
_REFUSE = """
insert into {schema}.readiness_refusals
select * from unnest($1::bigint[], $2::timestamptz[], $3::text[], $4::text[], $5::boolean[], $6::boolean[])
"""
_REPAIR = """
update {schema}.readiness_refusals set mended = true where event_id = any($1) and not (mended or conflict)
"""
_ACKNOWLEDGE = "update {schema}.readiness_acknowledged set through = greatest(through, $1)"

_ACKNOWLEDGED = "select max(through) from {schema}.readiness_acknowledged"
_PORTALS = """
select distinct on (portal_id) portal_id, heard_at, false, shadow_wiring, validation_gate, handoff, stopped from (
    select portal_id, heard_at, shadow_wiring, validation_gate, handoff, stopped from {schema}.readiness_portals
    where heard_at >= $1
    union all -- the reports that were left out of the log
    select portal_id, heard_at, shadow_wiring, validation_gate, handoff, false from memind_orchestrator.portal_processes
    where saved_at >= $1 and heard_at >= $1
) as reports
order by portal_id, heard_at desc, stopped desc, shadow_wiring, validation_gate, handoff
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
    version = 4
    # Routing events change no rows. They wake the projector, so that it publishes a new verdict.
    kinds = ("portal", "refusal", "acknowledgement", "routing")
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

    async def _fold(
        self, db: Connection, events: Sequence[RecordedEvent], load_histories: LoadHistories
    ) -> None:
        accepted, refused = [], []
        for recorded in events:
            match event := recorded.event:
                case PortalEventRecorded():
                    accepted.append((recorded, event))
                case PortalEventRefused():
                    refused.append((recorded, event))
                case EvidenceAcknowledged():
                    await db.execute(_ACKNOWLEDGE.format(schema=self.schema), event.through)
        if refused:
            await self._store_refusals(db, refused, load_histories)
        if accepted:
            await db.execute(
                _REPAIR.format(schema=self.schema), [each.event.event_id for _, each in accepted]
            )
            await self._store_wiring(db, [each for _, each in accepted])
            await self.gaps.receive(db, accepted)

    async def _prune(self, db: Connection, before: datetime) -> None:
        await prune_rows(db, f"{self.schema}.readiness_portals", "heard_at < $1", before)
        await prune_rows(db, f"{self.schema}.readiness_refusals", "refused_at < $1", before)
        await self.gaps.prune(db, before)

    async def _store_refusals(
        self,
        db: Connection,
        refused: Sequence[tuple[RecordedEvent, PortalEventRefused]],
        load_histories: LoadHistories,
    ) -> None:
        """Store refusals. One is already repaired if a valid event with its id was recorded earlier."""
        event_ids: dict[str, str] = {
            evidence.stream_of(each.event_id): each.event_id for _, each in refused if each.event_id
        }
        known = {event_ids[recorded.stream] for recorded in await load_histories(list(event_ids))}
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

    async def _store_wiring(self, db: Connection, events: Sequence[PortalEventRecorded]) -> None:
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
                data.stopping,
            )
            for time, data in reports
        ]
        if rows:
            await db.executemany(_REPORT.format(schema=self.schema), rows)

    async def acknowledged(self, db: Connection) -> int:
        through: int = await db.fetchval(_ACKNOWLEDGED.format(schema=self.schema))
        return through

    async def portals(self, db: Connection, since: datetime) -> list[PortalWiring]:
        """The Portals that have reported since a time. `silent` is left false; the verdict sets it."""
        return [PortalWiring(*row) for row in await db.fetch(_PORTALS.format(schema=self.schema), since)]

    async def open_refusals(
        self, db: Connection, since: datetime, acknowledged: int
    ) -> tuple[int, datetime | None]:
        """The number of refusals that are neither repaired nor acknowledged, and the time of the earliest."""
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
