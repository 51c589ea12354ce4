"""The `readiness` read model's tables of serial numbers, which reveal lost Portal events."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime

from memind_domain.evidence.serials import Gap, SerialTracker
from memind_projections.projection import Connection
from memind_projections.pruning import prune_rows
from memind_schemas.portal import PortalEventRecorded
from memind_schemas.stored import RecordedEvent

_CREATE = """
create table {schema}.readiness_boots (
    boot_id  text collate "C" primary key,
    highest  bigint not null,
    heard_on date not null
);
create table {schema}.readiness_gaps (
    boot_id  text collate "C" not null,
    first    bigint not null,
    last     bigint not null,
    position bigint not null,
    before   timestamptz not null,
    primary key (boot_id, last)
);
create index on {schema}.readiness_gaps (before)
"""
_HIGHEST = "select boot_id, highest from {schema}.readiness_boots where boot_id = any($1)"
_SAVE_HIGHEST = """
insert into {schema}.readiness_boots select * from unnest($1::text[], $2::bigint[], $3::date[])
on conflict (boot_id) do update set (highest, heard_on) = (excluded.highest, excluded.heard_on)
"""
_TAKE_GAPS = """
delete from {schema}.readiness_gaps where ctid = any(array(
    select gap.ctid from unnest($1::text[], $2::bigint[]) as late (boot_id, serial), lateral (
        select ctid, first from {schema}.readiness_gaps
        where boot_id = late.boot_id and last >= late.serial order by last limit 1
    ) as gap
    where gap.first <= late.serial
))
returning boot_id, first, last, position, before
"""
_SAVE_GAPS = """
insert into {schema}.readiness_gaps
select * from unnest($1::text[], $2::bigint[], $3::bigint[], $4::bigint[], $5::timestamptz[])
"""
_LOST = """
select coalesce(sum(last - first + 1), 0), min(before) from {schema}.readiness_gaps
where before >= $1 and position > $2
"""


def _omitted_serials(report: PortalEventRecorded) -> range:
    return range(report.omitted[0], report.omitted[1] + 1) if report.omitted else range(0)


class SerialGapTables:
    """Stores a `SerialTracker` for each Portal process: its highest serial, and the gaps below that."""

    def __init__(self, schema: str) -> None:
        self._schema = schema

    async def create(self, db: Connection) -> None:
        await db.execute(_CREATE.format(schema=self._schema))

    async def receive(
        self, db: Connection, events: Sequence[tuple[RecordedEvent, PortalEventRecorded]]
    ) -> None:
        numbered = [
            (event.boot_id, serial, recorded, report.occurred_at)
            for recorded, report in events
            if (event := report.event).boot_id and event.serial
            for serial in (*_omitted_serials(report), event.serial)
        ]
        if not numbered:
            return
        trackers: defaultdict[str, SerialTracker] = defaultdict(SerialTracker)
        for boot_id, highest in await db.fetch(
            _HIGHEST.format(schema=self._schema), {each[0] for each in numbered}
        ):
            trackers[boot_id].highest = highest
        if late := [
            (boot_id, serial) for boot_id, serial, *_ in numbered if serial < trackers[boot_id].highest
        ]:
            taken = await db.fetch(_TAKE_GAPS.format(schema=self._schema), *zip(*late, strict=True))
            for boot_id, *gap in sorted(map(tuple, taken)):
                trackers[boot_id].gaps.append(Gap(*gap))
        for boot_id, serial, recorded, time in numbered:
            trackers[boot_id].receive(serial, recorded.position, time)
        latest = {boot_id: recorded for boot_id, _, recorded, _ in numbered}
        rows = [
            (boot_id, tracker.highest, latest[boot_id].time.date()) for boot_id, tracker in trackers.items()
        ]
        await db.execute(_SAVE_HIGHEST.format(schema=self._schema), *zip(*rows, strict=True))
        if gaps := [(boot_id, *gap) for boot_id, tracker in trackers.items() for gap in tracker.gaps]:
            await db.execute(_SAVE_GAPS.format(schema=self._schema), *zip(*gaps, strict=True))

    async def prune(self, db: Connection, before: datetime) -> None:
        await prune_rows(db, f"{self._schema}.readiness_boots", "heard_on < $1", before.date())
        await prune_rows(db, f"{self._schema}.readiness_gaps", "before < $1", before)

    async def lost(self, db: Connection, since: datetime, acknowledged: int) -> tuple[int, datetime | None]:
        """How many events are missing, and the time of the earliest gap."""
        ((count, earliest),) = await db.fetch(_LOST.format(schema=self._schema), since, acknowledged)
        return int(count), earliest
