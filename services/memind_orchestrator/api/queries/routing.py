"""Reads of routing."""

from msgspec import Raw

from memind_domain import routing
from memind_orchestrator.api.queries import events
from memind_orchestrator.api.queries.source import Answers, Source
from memind_projections.routing import Routing
from memind_schemas import pages
from memind_schemas.feeds import CURRENT
from memind_schemas.routing import RoutingSnapshot


async def get_routing(query: pages.GetRouting, source: Source) -> Raw | RoutingSnapshot:
    async with source.database.connection() as db:
        state = await Routing().get(db, CURRENT)
    return Raw(state) if state else routing.snapshot(None)


async def routing_events(query: pages.ListRoutingEvents, source: Source) -> pages.EventPage:
    return await events.page(source, routing.STREAM, query)


ANSWERS: Answers = {pages.GetRouting: get_routing, pages.ListRoutingEvents: routing_events}
