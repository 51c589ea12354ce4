"""Finds runs and jobs by a prefix of their ids."""

from functools import partial

from memind_orchestrator.api.queries.context import QueryContext, QueryHandlers
from memind_projections.jobs import JobsProjection
from memind_projections.runs import RunsProjection
from memind_projections.snapshots import SnapshotProjection
from memind_schemas.search import FindJobs, FindRuns, Search


async def find(model: SnapshotProjection, query: Search, context: QueryContext) -> dict[str, object]:
    async with context.database.connection() as db:
        shown, more = await model.by_prefix(db, query.prefix, query.limit)
    return {model.name: shown, "more": more}


QUERY_HANDLERS: QueryHandlers = {
    FindRuns: partial(find, RunsProjection()),
    FindJobs: partial(find, JobsProjection()),
}
