"""Reads the workers and the held workspaces, directly from the store. No projector is involved."""

from msgspec.structs import asdict

from memind_domain.log.fold import fold_all
from memind_domain.routing.fleet import WorkerRegistry, is_healthy
from memind_domain.scheduling import hold
from memind_orchestrator.api.queries.context import QueryContext, QueryHandlers
from memind_orchestrator.runtime import process
from memind_orchestrator.store import liveness, reading
from memind_schemas.pages import GetFleet
from memind_schemas.workers import Fleet, WorkerStatus, WorkspaceHold


async def get_fleet(query: GetFleet, context: QueryContext) -> Fleet:
    async with context.database.connection() as db:
        workers = await liveness.workers(db)
        names = await liveness.open_streams(db, hold.KIND.prefix)
        holds = fold_all(await reading.histories(db, names, await reading.head_position(db))).values()
    now = process.now()
    return Fleet(
        [WorkerStatus(**asdict(worker), healthy=is_healthy(worker, now)) for worker in workers],
        [
            WorkspaceHold(held.state.workspace, held.state.job_id, held.created_at)
            for held in holds
            if held.state.is_open
        ],
        WorkerRegistry(workers).storage_conflicts(now),
    )


QUERY_HANDLERS: QueryHandlers = {GetFleet: get_fleet}
