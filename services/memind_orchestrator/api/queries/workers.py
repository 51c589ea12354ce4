"""Reads the workers and the held workspaces, directly from the store. No projector is involved."""

from msgspec.structs import asdict

from memind_domain.log.fold import fold_all
from memind_domain.routing.fleet import WorkerRegistry, is_healthy
from memind_domain.scheduling import hold
from memind_orchestrator.api.queries.context import QueryContext, QueryHandlers
from memind_orchestrator.runtime import process
from memind_orchestrator.store import liveness, reading
from memind_schemas.pages import GetFleet
from memind_schemas.workers import Fleet, Worker, WorkerStatus, WorkspaceHold


async def get_fleet(query: GetFleet, context: QueryContext) -> Fleet:
    fleet, _ = await fleet_and_healthy_workers(query, context)
    return fleet


async def fleet_and_healthy_workers(query: GetFleet, context: QueryContext) -> tuple[Fleet, list[Worker]]:
    """A page of the fleet, and the healthy workers of all pages."""
    now = process.now()
    async with context.database.connection() as db:
        workers, more = await liveness.workers(db, query.after or "")
        if more or query.after:
            healthy, count = await liveness.healthy_workers(db, now), await liveness.count_workers(db)
        else:
            healthy, count = [each for each in workers if is_healthy(each, now)], len(workers)
        names = await liveness.open_streams(db, hold.KIND.prefix)
        holds = fold_all(await reading.histories(db, names, await reading.head_position(db))).values()
    fleet = Fleet(
        [WorkerStatus(**asdict(worker), healthy=is_healthy(worker, now)) for worker in workers],
        [
            WorkspaceHold(held.state.workspace, held.state.job_id, held.created_at)
            for held in holds
            if held.state.is_open
        ],
        WorkerRegistry(healthy).storage_conflicts(now),
        count,
        len(healthy),
        workers[-1].worker_id if more else None,
    )
    return fleet, healthy


QUERY_HANDLERS: QueryHandlers = {GetFleet: get_fleet}
