"""One snapshot, or a page of them, from the read model of runs, jobs or plans."""

from collections.abc import Sequence

from msgspec import Raw

from memind_orchestrator.api.queries.context import QueryContext
from memind_projections.snapshots import ALL_POSITIONS, SnapshotProjection
from memind_schemas.errors import Refusal
from memind_schemas.pages import PageQuery


async def get(model: SnapshotProjection, noun: str, key: str, context: QueryContext) -> Raw:
    async with context.database.connection() as db:
        if state := await model.get(db, key):
            return Raw(state)
    raise Refusal("not_found", f"{noun}Id: no {noun} has this id")


async def page(
    model: SnapshotProjection,
    query: PageQuery,
    context: QueryContext,
    created: range = ALL_POSITIONS,
    among: Sequence[int] | None = None,
) -> dict[str, object]:
    async with context.database.connection() as db:
        states, next_cursor = await model.page(db, query, created, among)
    return {model.name: states, "nextCursor": next_cursor, "position": context.position}
