"""One snapshot, or a page of them, from the read model of runs, jobs or plans."""

from msgspec import Raw

from memind_orchestrator.api.queries.source import Source
from memind_projections.snapshots import Snapshots
from memind_schemas.errors import Refusal
from memind_schemas.pages import PageQuery


async def get(model: Snapshots, noun: str, key: str, source: Source) -> Raw:
    async with source.database.connection() as db:
        if state := await model.get(db, key):
            return Raw(state)
    raise Refusal("not_found", f"{noun}Id: no {noun} has this id")


async def page(model: Snapshots, query: PageQuery, source: Source) -> dict[str, object]:
    async with source.database.connection() as db:
        states, next_cursor = await model.page(db, query)
    return {model.name: states, "nextCursor": next_cursor, "position": source.position}
