"""Reads of plans and their executions. They leave out private content."""

import asyncio
from functools import partial

from msgspec import Raw
from msgspec.structs import replace

from memind_domain import run
from memind_domain.log.fold import fold_all
from memind_domain.plan import state as plans
from memind_domain.plan.execution import state as execution
from memind_domain.scheduling.holders import holder_of
from memind_orchestrator.api.queries import events, runs, snapshots
from memind_orchestrator.api.queries.context import QueryContext, QueryHandlers
from memind_orchestrator.store import reading, status
from memind_projections.plans import PlansProjection
from memind_schemas import pages
from memind_schemas.errors import Refusal
from memind_schemas.plan.execution import ExecutionSnapshot, WorkspaceHolder

_PLANS = PlansProjection()


async def get_summary(query: pages.GetPlanSummary | pages.ListPlanEvents, context: QueryContext) -> Raw:
    return await snapshots.get(_PLANS, "plan", query.plan_id, context)


async def plan_events(query: pages.ListPlanEvents, context: QueryContext) -> pages.EventPage:
    await get_summary(query, context)
    return await events.page(context, plans.stream_of(query.plan_id), query)


async def get_execution(query: pages.GetExecution, context: QueryContext) -> ExecutionSnapshot:
    await runs.get_run(pages.GetRun(query.run_id), context)
    name = execution.stream_of(query.run_id)
    async with context.database.connection() as db:
        rows = await reading.history_rows(db, [name], await reading.head_position(db), private=False)
    # A run may have thousands of frames, so fold them in a thread and keep the event loop free.
    stream = await asyncio.to_thread(lambda: fold_all(reading.decode(rows)).get(name))
    if stream is None or not isinstance(stream.state, execution.Execution):
        raise Refusal("not_found", "runId: this run has no steps of a plan")
    snapshot = execution.snapshot(stream.state, stream.position)
    if stream.state.is_queued and stream.state.running:
        return replace(snapshot, workspace_held_by=await _holder(query.run_id, context))
    return snapshot


async def _holder(run_id: str, context: QueryContext) -> WorkspaceHolder | None:
    own = run.stream_of(run_id)
    async with context.database.connection() as db:
        names = {own, *await status.streams_with_workspaces(db)}
        rows = await reading.history_rows(db, names, await reading.head_position(db), private=False)
    streams = await asyncio.to_thread(lambda: fold_all(reading.decode(rows)))
    queued = streams.pop(own).state
    gating = queued.gating if isinstance(queued, run.Run) else None
    return holder_of(gating.workspace, streams.values()) if gating else None


async def execution_events(query: pages.ListExecutionEvents, context: QueryContext) -> pages.EventPage:
    await runs.get_run(pages.GetRun(query.run_id), context)
    return await events.page(context, execution.stream_of(query.run_id), query)


QUERY_HANDLERS: QueryHandlers = {
    pages.ListPlans: partial(snapshots.page, _PLANS),
    pages.GetPlanSummary: get_summary,
    pages.ListPlanEvents: plan_events,
    pages.GetExecution: get_execution,
    pages.ListExecutionEvents: execution_events,
}
