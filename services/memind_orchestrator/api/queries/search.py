"""Runs and jobs by the start of their ids, along the index of keys."""

from functools import partial

from msgspec import Raw

from memind_orchestrator.api.queries.context import QueryContext, QueryHandlers
from memind_schemas.search import FindJobs, FindRuns, Search

# A cached plan cannot turn `starts_with` into a range, so the range is cut first.
_FIND = """
select state from (
    select key, state from memind_orchestrator.{table} where key >= $1 and state is not null order by key limit $2
) as following where starts_with(key, $1) order by key
"""


async def find(table: str, query: Search, source: QueryContext) -> dict[str, object]:
    async with source.database.connection() as db:
        rows = await db.fetch(_FIND.format(table=table), query.prefix, query.limit + 1)
    return {table: [Raw(row["state"]) for row in rows[: query.limit]], "more": len(rows) > query.limit}


QUERY_HANDLERS: QueryHandlers = {FindRuns: partial(find, "runs"), FindJobs: partial(find, "jobs")}
