"""Reads of runs and their jobs."""

from collections.abc import Sequence
from functools import partial

from msgspec import Raw

from memind_domain import job, run
from memind_orchestrator.api.queries import events, snapshots
from memind_orchestrator.api.queries.context import QueryContext, QueryHandlers
from memind_orchestrator.store import auditing
from memind_projections.jobs import JobsProjection
from memind_projections.runs import RunsProjection
from memind_projections.snapshots import ALL_POSITIONS
from memind_schemas import pages
from memind_schemas.codec import decoder
from memind_schemas.errors import Refusal
from memind_schemas.jobs import JobSnapshot

_RUNS, _JOBS = RunsProjection(), JobsProjection()


async def get_run(query: pages.GetRun | pages.ListRunEvents, context: QueryContext) -> Raw:
    return await snapshots.get(_RUNS, "run", query.run_id, context)


async def list_runs(
    query: pages.ListRuns, context: QueryContext, among: Sequence[int] | None = None
) -> dict[str, object]:
    created = await _positions_between(query, context)
    return await snapshots.page(_RUNS, query, context, created, among)


async def _positions_between(query: pages.ListRuns, context: QueryContext) -> range:
    """The log is in order of time, so the read model needs no column or index for it."""
    if not (query.since or query.until):
        return ALL_POSITIONS
    if query.since and query.until and query.since > query.until:
        raise Refusal("invalid_request", "since: it is later than until")
    async with context.database.connection() as db:
        start = await auditing.first_position_from(db, query.since) if query.since else ALL_POSITIONS.start
        stop = await auditing.first_position_from(db, query.until) if query.until else ALL_POSITIONS.stop
    return range(start, stop)


async def get_job(query: pages.GetJob | pages.ListJobEvents, context: QueryContext) -> Raw:
    return await snapshots.get(_JOBS, "job", query.job_id, context)


async def run_events(query: pages.ListRunEvents, context: QueryContext) -> pages.EventPage:
    await get_run(query, context)
    return await events.page(context, run.stream_of(query.run_id), query)


async def job_events(query: pages.ListJobEvents, context: QueryContext) -> pages.EventPage:
    run_id = decoder(JobSnapshot).decode(await get_job(query, context)).run_id
    return await events.page(context, job.stream_of(query.job_id), query, run_id)


QUERY_HANDLERS: QueryHandlers = {
    pages.GetRun: get_run,
    pages.ListRuns: list_runs,
    pages.ListRunEvents: run_events,
    pages.GetJob: get_job,
    pages.ListJobs: partial(snapshots.page, _JOBS),
    pages.ListJobEvents: job_events,
}
