"""The `shadow` read model: the evidence for each run that Portal reported, the rollups over it, and the canary's."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from functools import cached_property
from typing import NamedTuple

from msgspec import msgpack

from memind_domain.canary.outcomes import native_sample
from memind_domain.canary.streams import VALIDATION_KIND
from memind_domain.evidence import deltas, run_evidence
from memind_domain.evidence.rollup import Rollup, RollupKey
from memind_domain.evidence.run_evidence import RunEvidence
from memind_domain.evidence.streams import HANDOFF_KIND
from memind_domain.evidence.window import LONGEST_WINDOW, Window
from memind_domain.log import chain
from memind_projections.canary import CanaryTable, NativeChanges
from memind_projections.projection import Connection, LoadHistories
from memind_projections.pruning import PrunedProjection, prune_rows
from memind_projections.rollups import RollupTable
from memind_schemas.canary import ValidationFailed
from memind_schemas.portal import HandoffConcluded, PortalEventRecorded, WiringReported
from memind_schemas.stored import RecordedEvent

MAX_UNANSWERED = 10_000
"""Counting stops here. One is enough to block readiness."""

# `dossier` holds a run's `RunEvidence`. The three `owed` columns are null unless a shadow decision is
# waiting for its outcome.
# `reported_at` is a whole hour so that a run's later reports seldom touch its index.
_CREATE = """
create table {schema}.shadow_dossiers (
    run_id        text collate "C" primary key,
    dossier       bytea not null,
    reported_at   timestamptz not null,
    owed_first    bigint,
    owed_last     bigint,
    owed_position bigint
) with (fillfactor = 80);
create index on {schema}.shadow_dossiers (reported_at);
create index on {schema}.shadow_dossiers (owed_first) include (owed_last, owed_position)
where owed_first is not null
"""
_FIND = "select run_id, dossier from {schema}.shadow_dossiers where run_id = any($1)"
_SAVE = """
insert into {schema}.shadow_dossiers
select * from unnest($1::text[], $2::bytea[], $3::timestamptz[], $4::bigint[], $5::bigint[], $6::bigint[])
on conflict (run_id) do update
set (dossier, reported_at, owed_first, owed_last, owed_position)
  = (excluded.dossier, excluded.reported_at, excluded.owed_first, excluded.owed_last, excluded.owed_position)
"""
_UNANSWERED = f"""
select count(*) filter (where owed_first <= $4), min(owed_first) filter (where owed_first > $4), min(owed_last)
from (
    select owed_first, owed_last from {{schema}}.shadow_dossiers
    where owed_first >= $1 and owed_last >= $2 and owed_position > $3
    order by owed_first limit {MAX_UNANSWERED}
) as owed
"""

_pack = msgpack.Encoder().encode
_unpack = msgpack.Decoder(RunEvidence).decode
_NO_EVIDENCE = RunEvidence()


class Unanswered(NamedTuple):
    """The shadow decisions in a window that have no outcome."""

    overdue: int
    """How many are past their grace period."""
    next_overdue: datetime | None
    earliest: datetime | None


class ShadowProjection(PrunedProjection):
    name = "shadow"
    version = 6
    kinds = ("portal", "handoff", "validation", "guard", "routing")
    tables = ("shadow_dossiers", "shadow_tallies", "shadow_canary")
    prefers_large_batches = True

    @cached_property
    def rollups(self) -> RollupTable:
        return RollupTable(f"{self.schema}.shadow_tallies")

    @cached_property
    def canary(self) -> CanaryTable:
        return CanaryTable(f"{self.schema}.shadow_canary")

    async def create(self, db: Connection) -> None:
        await db.execute(_CREATE.format(schema=self.schema))
        await self.rollups.create(db)
        await self.canary.create(db)

    async def _fold(
        self, db: Connection, events: Sequence[RecordedEvent], load_histories: LoadHistories
    ) -> None:
        changes: defaultdict[RollupKey, Rollup] = defaultdict(Rollup)
        reports: defaultdict[str, list[RecordedEvent]] = defaultdict(list)
        for recorded in events:
            match event := recorded.event:
                case PortalEventRecorded() if not isinstance(event.event, WiringReported):
                    reports[event.event.run_id].append(recorded)
                case HandoffConcluded():
                    for delta in deltas.for_handoff(event, recorded.time):
                        changes[delta.key].apply(delta, 1)
                    if event.decision or event.is_fallback:
                        reports[recorded.stream.removeprefix(HANDOFF_KIND.prefix)].append(recorded)
                case ValidationFailed():
                    reports[recorded.stream.removeprefix(VALIDATION_KIND.prefix)].append(recorded)
        native_changes = await self._merge(db, reports, changes) if reports else {}
        await self.canary.apply(db, events, native_changes, load_histories)
        if changes:
            await self.rollups.add(db, changes)

    async def _prune(self, db: Connection, before: datetime) -> None:
        await prune_rows(db, f"{self.schema}.shadow_dossiers", "reported_at < $1", _hour(before))
        await self.rollups.prune(db, before)

    async def _merge(
        self,
        db: Connection,
        reports: Mapping[str, Sequence[RecordedEvent]],
        changes: defaultdict[RollupKey, Rollup],
    ) -> NativeChanges:
        """Merge new reports into each run's evidence, subtracting its old deltas and adding its new ones."""
        stored = {
            run_id: _unpack(packed)
            for run_id, packed in await db.fetch(_FIND.format(schema=self.schema), list(reports))
        }
        rows, native_changes = [], {}
        for run_id, run_reports in reports.items():
            before = after = stored.get(run_id, _NO_EVIDENCE)
            sample = native_sample(before)
            for recorded in run_reports:
                match event := recorded.event:
                    case PortalEventRecorded():
                        after = run_evidence.evolve(after, event, recorded.position)
                    case HandoffConcluded():
                        after = run_evidence.with_handoff(after, event, recorded.time)
                    case ValidationFailed():
                        after = run_evidence.with_failed_validation(after)
                if (revised := native_sample(after)) != sample:
                    native_changes[recorded.position], sample = (sample, revised), revised
            for sign, state in (-1, before), (1, after):
                for delta in deltas.for_run(state):
                    changes[delta.key].apply(delta, sign)
            rows.append((run_id, _pack(after), _hour(recorded.time), *_owed_columns(after)))
        await db.execute(_SAVE.format(schema=self.schema), *zip(*rows, strict=True))
        return native_changes

    async def unanswered(
        self, db: Connection, window: Window, grace: timedelta, acknowledged: int
    ) -> Unanswered:
        oldest, since, due = map(
            chain.epoch_ms, (window.now - LONGEST_WINDOW, window.since, window.now - grace)
        )
        sql = _UNANSWERED.format(schema=self.schema)
        ((overdue, *times),) = await db.fetch(sql, oldest, since, acknowledged, due)
        in_grace, earliest = (time and chain.from_epoch_ms(time) for time in times)
        return Unanswered(overdue, in_grace and in_grace + grace, earliest)


def _hour(time: datetime) -> datetime:
    return time.replace(minute=0, second=0, microsecond=0)


def _owed_columns(state: RunEvidence) -> tuple[int | None, ...]:
    if decision := state.unanswered:
        return decision.reports.first, decision.reports.last, decision.outcome_expected_from
    return None, None, None
