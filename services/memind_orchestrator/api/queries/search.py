"""Finds runs and jobs by a prefix of their ids."""

from functools import partial

from msgspec import Raw

from memind_orchestrator.api.queries.context import QueryContext, QueryHandlers
from memind_orchestrator.store import search
from memind_schemas.search import FindJobs, FindRuns, Search


async def find(table: str, query: Search, context: QueryContext) -> dict[str, object]:
    async with context.database.connection() as db:
        found = await search.by_prefix(db, table, query.prefix, query.limit + 1)
    shown = [Raw(state) for state in found[: query.limit] if state]
    return {table: shown, "more": len(found) > len(shown)}


QUERY_HANDLERS: QueryHandlers = {FindRuns: partial(find, "runs"), FindJobs: partial(find, "jobs")}
