"""Rolls routing back. The engine keeps only the version in force, so the earlier one is read from the log."""

from memind_domain import routing
from memind_domain.handlers.routing import ReinstateRouting
from memind_domain.log.fold import fold_all
from memind_orchestrator.engine.backlog import Backlog
from memind_orchestrator.store import reading
from memind_orchestrator.store.database import Database
from memind_schemas.routing import RollBackRouting


async def roll_back(database: Database, backlog: Backlog, request: RollBackRouting, actor: str) -> bytes:
    async with database.connection() as db:
        through = await reading.routing_position(db, request.to_version)
        events = await reading.histories(db, [routing.STREAM], through, private=True)
    earlier = routing.state_of(fold_all(events).get(routing.STREAM))
    return await backlog.submit(ReinstateRouting(request, earlier), actor)
