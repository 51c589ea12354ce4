"""Folds the log into a read model. Its rows and its checkpoint commit together, so each event counts once."""

from functools import partial
from typing import NamedTuple

from memind_orchestrator.store import checkpoints, reading
from memind_orchestrator.store.database import Database
from memind_projections.projection import Projection
from memind_schemas.errors import Refusal

SPAN = 4000
"""The most positions that one transaction folds."""

_MISSING = "select count(*) from unnest($1::text[]) as name where to_regclass(name) is null"


class Progress(NamedTuple):
    position: int
    head: int
    folded: int = 0
    """How many events this step took in."""


async def prepare(database: Database, projection: Projection) -> None:
    """Start from nothing if the read model is missing, or was made by another version of its code."""
    tables = [f"{projection.schema}.{table}" for table in projection.tables]
    async with database.transaction() as db:
        standing = await checkpoints.standing(db, projection)
        if standing.folded is None or await db.fetchval(_MISSING, tables):
            await checkpoints.reset(db, projection)
            await db.execute(f"drop table if exists {', '.join(tables)}")
            await projection.create(db)


async def fold_next(database: Database, projection: Projection) -> Progress:
    """Fold the next span of the log, if there is one."""
    async with database.connection() as db:
        start, head = await checkpoints.standing(db, projection)
        if start is None:
            raise Refusal("unavailable", f"the {projection.name} read model is gone, or of another version")
        if start >= head:
            return Progress(start, head)
        end = min(head, start + SPAN)
        events = await reading.span(db, start, end, projection.kinds, private=projection.sees_private)
    async with database.transaction(durable=False) as db:
        if not await checkpoints.advance(db, projection, start, end):
            return Progress(start, head)
        if events:
            earlier = partial(reading.histories, db, through=start, private=projection.sees_private)
            await projection.apply(db, events, earlier)
    return Progress(end, head, len(events))
