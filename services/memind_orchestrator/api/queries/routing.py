"""Reads of routing."""

from msgspec import Raw

from memind_domain import routing
from memind_orchestrator.api.queries import events
from memind_orchestrator.api.queries.context import QueryContext, QueryHandlers
from memind_projections.routing import RoutingProjection
from memind_schemas import pages
from memind_schemas.feeds import CURRENT
from memind_schemas.routing import RoutingSnapshot


async def get_routing(query: pages.GetRouting, context: QueryContext) -> Raw | RoutingSnapshot:
    async with context.database.connection() as db:
        state = await RoutingProjection().get(db, CURRENT)
    return Raw(state) if state else routing.snapshot(None)


async def routing_events(query: pages.ListRoutingEvents, context: QueryContext) -> pages.EventPage:
    return await events.page(context, routing.STREAM, query)


QUERY_HANDLERS: QueryHandlers = {pages.GetRouting: get_routing, pages.ListRoutingEvents: routing_events}
