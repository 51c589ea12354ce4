"""Rolls routing back. The engine keeps only the version in force, so the earlier one is read from the log."""

from memind_domain import routing
from memind_domain.handlers.routing import ReinstateRouting
from memind_orchestrator.engine.loader import StreamLoader
from memind_orchestrator.store import reading
from memind_schemas.routing import RollBackRouting


async def roll_back(loader: StreamLoader, request: RollBackRouting, actor: str) -> bytes:
    async with loader.database.connection() as db:
        through = await reading.routing_position(db, request.to_version)
    async with loader.session() as session:
        await session.load([routing.STREAM], through)
        earlier = routing.state_of(session.streams[routing.STREAM])
    return await loader.backlog.submit(ReinstateRouting(request, earlier), actor)
