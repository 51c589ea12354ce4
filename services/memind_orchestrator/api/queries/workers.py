"""Reads of what is at work now. It is not history, so no projector stands in between."""

from msgspec.structs import asdict

from memind_domain import hold
from memind_domain.fold import fold_all
from memind_orchestrator import process
from memind_orchestrator.api.queries.source import Answers, Source
from memind_orchestrator.store import liveness, reading
from memind_schemas.pages import GetFleet
from memind_schemas.workers import Fleet, Hold, WorkerStatus


async def get_fleet(query: GetFleet, source: Source) -> Fleet:
    async with source.database.connection() as db:
        workers = await liveness.workers(db)
        names = await liveness.open_streams(db, hold.KIND)
        holds = fold_all(await reading.histories(db, names, await reading.head_position(db))).values()
    now = process.now()
    return Fleet(
        [WorkerStatus(**asdict(worker), healthy=worker.healthy_until > now) for worker in workers],
        [
            Hold(held.state.workspace, held.state.job_id, held.created_at)
            for held in holds
            if held.state.is_open
        ],
    )


ANSWERS: Answers = {GetFleet: get_fleet}
