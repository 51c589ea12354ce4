"""Reads of runs and their jobs."""

from functools import partial

from msgspec import Raw

from memind_domain import job, run
from memind_orchestrator.api.queries import events, snapshots
from memind_orchestrator.api.queries.context import QueryContext, QueryHandlers
from memind_projections.jobs import JobsProjection
from memind_projections.runs import RunsProjection
from memind_schemas import pages
from memind_schemas.codec import decoder
from memind_schemas.jobs import JobSnapshot

_RUNS, _JOBS = RunsProjection(), JobsProjection()


async def get_run(query: pages.GetRun | pages.ListRunEvents, context: QueryContext) -> Raw:
    return await snapshots.get(_RUNS, "run", query.run_id, context)


async def get_job(query: pages.GetJob | pages.ListJobEvents, context: QueryContext) -> Raw:
    return await snapshots.get(_JOBS, "job", query.job_id, context)


async def run_events(query: pages.ListRunEvents, context: QueryContext) -> pages.EventPage:
    await get_run(query, context)
    return await events.page(context, run.stream_of(query.run_id), query, query.run_id)


async def job_events(query: pages.ListJobEvents, context: QueryContext) -> pages.EventPage:
    run_id = decoder(JobSnapshot).decode(await get_job(query, context)).run_id
    return await events.page(context, job.stream_of(query.job_id), query, run_id, query.job_id)


QUERY_HANDLERS: QueryHandlers = {
    pages.GetRun: get_run,
    pages.ListRuns: partial(snapshots.page, _RUNS),
    pages.ListRunEvents: run_events,
    pages.GetJob: get_job,
    pages.ListJobs: partial(snapshots.page, _JOBS),
    pages.ListJobEvents: job_events,
}
