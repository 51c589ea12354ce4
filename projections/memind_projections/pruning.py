"""Deletes old rows from the evidence read models when retention erases old events from the log."""

from abc import abstractmethod
from collections.abc import Collection, Sequence
from datetime import datetime

from memind_domain.evidence.window import READ_MODEL_RETENTION
from memind_projections.projection import Connection, LoadHistories, Projection
from memind_schemas.erasure import Erased
from memind_schemas.stored import RecordedEvent

MAX_ROWS_PER_PRUNE = 50_000
"""Keeps the first sweep of an old log within its transaction's time limit. Later sweeps delete the rest."""


class PrunedProjection(Projection):
    """A read model that deletes its rows older than `READ_MODEL_RETENTION` whenever it sees a tombstone.

    A tombstone does not say what was erased, so rows are pruned by age. The log keeps events nearly a day
    longer than this, so the remaining rows are the same as a rebuild would produce.
    """

    async def apply(
        self, db: Connection, events: Sequence[RecordedEvent], load_histories: LoadHistories
    ) -> None:
        """Prune at the last tombstone's position, so that the rows do not depend on where batches end."""
        end = max((n for n, each in enumerate(events, 1) if isinstance(each.event, Erased)), default=0)
        before_prune, after_prune = events[:end], events[end:]

        async def load_updated_histories(streams: Collection[str]) -> list[RecordedEvent]:
            wanted = set(streams)
            return [*await load_histories(streams), *(each for each in before_prune if each.stream in wanted)]

        if before_prune:
            await self._fold(db, before_prune, load_histories)
            await self._prune(db, before_prune[-1].time - READ_MODEL_RETENTION)
        await self._fold(db, after_prune, load_updated_histories)

    @abstractmethod
    async def _fold(
        self, db: Connection, events: Sequence[RecordedEvent], load_histories: LoadHistories
    ) -> None: ...

    @abstractmethod
    async def _prune(self, db: Connection, before: datetime) -> None: ...


async def prune_rows(db: Connection, table: str, condition: str, *values: object) -> None:
    rows = f"select ctid from {table} where {condition} limit {MAX_ROWS_PER_PRUNE}"
    await db.execute(f"delete from {table} where ctid = any(array({rows}))", *values)
