"""Lists the webhook endpoints, with the state of their deliveries."""

from memind_orchestrator.api.queries.context import QueryContext, QueryHandlers
from memind_orchestrator.store import webhooks
from memind_schemas.webhooks import ListWebhooks, Webhooks


async def list_webhooks(query: ListWebhooks, context: QueryContext) -> Webhooks:
    async with context.database.connection() as db:
        endpoints = sorted((await webhooks.read_registry(db)).endpoints, key=lambda each: each.name)
        return Webhooks([await webhooks.describe(db, each) for each in endpoints])


QUERY_HANDLERS: QueryHandlers = {ListWebhooks: list_webhooks}
