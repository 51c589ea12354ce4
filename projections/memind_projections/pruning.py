"""Takes rows that no window needs out of a read model, when retention has swept the log."""

from abc import abstractmethod
from collections.abc import Collection, Sequence
from datetime import datetime

from memind_domain.evidence.window import READ_MODEL_RETENTION
from memind_projections.projection import Connection, LoadHistories, Projection
from memind_schemas.erasure import Erased
from memind_schemas.stored import RecordedEvent

MAX_ROWS_PER_PRUNE = 50_000
"""The first sweep of an old log would otherwise outlast its transaction. Later sweeps take the rest."""


class PrunedProjection(Projection):
    """A tombstone does not say what it erased, so all that no window needs goes with it.

    That is nearly a day more than the log has lost, so what is left is what a fresh fold would make.
    """

    async def apply(self, db: Connection, events: Sequence[RecordedEvent], histories: LoadHistories) -> None:
        """It forgets at the tombstone's place, so that the rows do not depend on where a batch ends."""
        end = max((n for n, each in enumerate(events, 1) if isinstance(each.event, Erased)), default=0)
        swept, since = events[:end], events[end:]

        async def with_the_swept(streams: Collection[str]) -> list[RecordedEvent]:
            wanted = set(streams)
            return [*await histories(streams), *(each for each in swept if each.stream in wanted)]

        if swept:
            await self._fold(db, swept, histories)
            await self._forget(db, swept[-1].time - READ_MODEL_RETENTION)
        await self._fold(db, since, with_the_swept)

    @abstractmethod
    async def _fold(
        self, db: Connection, events: Sequence[RecordedEvent], histories: LoadHistories
    ) -> None: ...

    @abstractmethod
    async def _forget(self, db: Connection, before: datetime) -> None: ...


async def prune_rows(db: Connection, table: str, condition: str, *values: object) -> None:
    rows = f"select ctid from {table} where {condition} limit {MAX_ROWS_PER_PRUNE}"
    await db.execute(f"delete from {table} where ctid = any(array({rows}))", *values)
