"""The `shadow` read model's table of the canary's evidence, from which the verdict is computed."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from memind_domain.canary import streams, verdict
from memind_domain.canary.outcomes import VALIDATION_DEADLINE, NativeSample
from memind_domain.canary.state import Canary, ExecutorEvidence
from memind_domain.evidence.streams import handoff_stream
from memind_projections.projection import Connection, LoadHistories
from memind_schemas.canary import (
    CanaryCheckpointed,
    CanaryVerdict,
    GuardReopened,
    GuardTripped,
    ValidationFailed,
)
from memind_schemas.codec import decoder, encode
from memind_schemas.portal import HandoffConcluded
from memind_schemas.routing import GatesConfigured, RoutingSet
from memind_schemas.stored import RecordedEvent

NativeChanges = Mapping[int, tuple[NativeSample | None, NativeSample | None]]
"""By an event's position: what one of Native's runs counted as before it, and after it."""

_COMMON = ""
"""The key of the row that holds everything except the executors. Each executor has its own row."""

_EVENTS_THAT_CHANGE_EXECUTORS = (
    HandoffConcluded,
    ValidationFailed,
    GuardTripped,
    GuardReopened,
    RoutingSet,
    GatesConfigured,
)

_CREATE = (
    'create table {table} (key text collate "C" primary key, state text not null) with (fillfactor = 50)'
)
_ROWS = f"select key, state from {{table}} where $1 or key = '{_COMMON}' order by key"
_SAVE = """
insert into {table} select * from unnest($1::text[], $2::text[])
on conflict (key) do update set state = excluded.state
"""
_LATEST_CHECKPOINT = """
select body from memind_orchestrator.events
where stream between $1 and $2 and sequence = 1 and erased_by is null order by stream desc limit 1
"""
_RUN_IDS = """
select position, substr(stream, length('run/') + 1) from memind_orchestrator.events where position = any($1)
"""


class CanaryTable:
    """Stores a `Canary` as JSON.

    It depends on every run so far, and retention erases old ones. So the engine first copies these rows into the
    log, as a checkpoint, and a fold that is behind the latest checkpoint continues from there.
    """

    def __init__(self, table: str) -> None:
        self._table = table

    async def create(self, db: Connection) -> None:
        await db.execute(_CREATE.format(table=self._table))
        await self._restore_checkpoint(db, 0)

    async def apply(
        self,
        db: Connection,
        events: Sequence[RecordedEvent],
        native_changes: NativeChanges,
        load_histories: LoadHistories,
    ) -> None:
        changes_executors = any(isinstance(each.event, _EVENTS_THAT_CHANGE_EXECUTORS) for each in events)
        if not (changes_executors or native_changes):
            return
        restored_through = await self._restore_checkpoint(db, events[0].position)
        stored = await self.rows(db, with_executors=changes_executors)
        canary, validated = _decode(stored), await _validated_handoffs(events, load_histories)
        for recorded in events:
            if recorded.position <= restored_through:
                continue
            if change := native_changes.get(recorded.position):
                canary.revise_native(*change, recorded.time)
            match event := recorded.event:
                case HandoffConcluded():
                    canary.add_handoff(event)
                case ValidationFailed() if recorded.position in validated:
                    canary.fail_validation(validated[recorded.position])
                case GuardTripped() | GuardReopened():
                    canary.apply_guard_event(event, recorded.position, recorded.time)
                case RoutingSet() | GatesConfigured():
                    canary.apply_routing_event(event, recorded.position)
        await self._save(
            db, {key: state for key, state in _encode(canary).items() if stored.get(key) != state}
        )

    async def rows(self, db: Connection, *, with_executors: bool = True) -> dict[str, str]:
        return {row[0]: row[1] for row in await db.fetch(_ROWS.format(table=self._table), with_executors)}

    async def verdict(
        self, db: Connection, position: int, revision: int, executor: str | None
    ) -> CanaryVerdict:
        canary, run_ids = await self.read(db), {}
        if examples := verdict.example_positions(canary):
            run_ids = {row[0]: row[1] for row in await db.fetch(_RUN_IDS, examples)}
        return verdict.judge(canary, run_ids, position, revision, executor)

    async def read(self, db: Connection) -> Canary:
        return _decode(await self.rows(db))

    async def _restore_checkpoint(self, db: Connection, next_position: int) -> int:
        """Load the latest checkpoint if it includes `next_position`. Returns the last position that it includes."""
        names = streams.checkpoint_stream(next_position), streams.LAST_CHECKPOINT_STREAM
        if (body := await db.fetchval(_LATEST_CHECKPOINT, *names)) is None:
            return 0
        checkpoint: CanaryCheckpointed = decoder(CanaryCheckpointed).decode(body)
        await self._save(db, checkpoint.rows)  # no row is ever deleted, so none is left over
        return checkpoint.through

    async def _save(self, db: Connection, rows: Mapping[str, str]) -> None:
        if rows:
            await db.execute(_SAVE.format(table=self._table), list(rows), list(rows.values()))


async def _validated_handoffs(
    events: Sequence[RecordedEvent], load_histories: LoadHistories
) -> dict[int, HandoffConcluded]:
    """By the position of each failed validation: the handoff that had ended before it, if there is one."""
    failures: dict[str, RecordedEvent] = {
        handoff_stream(each.stream.removeprefix(streams.VALIDATION_KIND.prefix)): each
        for each in events
        if isinstance(each.event, ValidationFailed)
    }
    if not failures:
        return {}
    return {
        failure.position: each.event
        for each in (*await load_histories(list(failures)), *events)
        if isinstance(each.event, HandoffConcluded)
        and (failure := failures.get(each.stream))
        and failure.time - each.time <= VALIDATION_DEADLINE
    }


def _decode(rows: Mapping[str, str]) -> Canary:
    canary: Canary = decoder(Canary).decode(rows.get(_COMMON, "{}"))
    canary.executors = {
        key: decoder(ExecutorEvidence).decode(row) for key, row in rows.items() if key != _COMMON
    }
    return canary


def _encode(canary: Canary) -> dict[str, str]:
    parts = {_COMMON: replace(canary, executors={}), **canary.executors}
    return {key: encode(part).decode() for key, part in parts.items()}
