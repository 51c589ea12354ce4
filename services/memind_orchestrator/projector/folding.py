"""Folds the log into a read model. Rows and checkpoint commit together, so each event is applied once."""

from functools import partial
from typing import NamedTuple

from memind_orchestrator.store import checkpoints, reading
from memind_orchestrator.store.database import Database
from memind_projections.projection import Connection, Projection
from memind_schemas.errors import Refusal

SPAN = 4000
"""The maximum number of log positions that are read and folded at once."""


class FoldResult(NamedTuple):
    """The read model's position after a fold, and the position that it has to reach."""

    position: int
    head: int
    folded: int = 0
    """The number of events that were applied."""


async def fold_next(database: Database, projection: Projection, through: int | None = None) -> FoldResult:
    """Fold the next span of the log, if there is one. Stops at `through`, which defaults to the head."""
    async with database.connection() as db:
        start, head = await read_positions(db, projection)
    head = head if through is None else through
    if start >= head:
        return FoldResult(start, head)
    end = min(head, start + SPAN)
    # Repeatable read, or a deletion could erase a stream's history after its latest events were read.
    async with database.transaction(durable=False, repeatable_read=True) as db:
        if not await checkpoints.advance(db, projection, start, end):
            return FoldResult(start, head)
        folded = await fold_between(db, projection, start, end)
    return FoldResult(end, head, folded)


async def fold_between(db: Connection, projection: Projection, after: int, through: int) -> int:
    """Apply a range of the log, and return the number of events. The caller moves the checkpoint."""
    folded, private = 0, projection.sees_private
    for start in range(after, through, SPAN):
        if events := await reading.span(
            db, start, min(through, start + SPAN), projection.kinds, private=private
        ):
            await projection.apply(db, events, partial(reading.histories, db, through=start, private=private))
            folded += len(events)
    return folded


async def read_positions(db: Connection, projection: Projection) -> tuple[int, int]:
    """Return the positions of the read model and of the log's head."""
    folded, head = await checkpoints.read(db, projection)
    if folded is None:
        where = f"{projection.schema}.{projection.name}"
        raise Refusal("unavailable", f"the read model {where} is gone, or of another version")
    return folded, head
