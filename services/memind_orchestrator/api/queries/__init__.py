"""The query handlers: one function for each read, grouped by area."""

from memind_orchestrator.api.queries import (
    audit,
    canary,
    gates,
    people,
    plan_search,
    plans,
    rollout,
    routing,
    runs,
    search,
    shadow,
    status,
    users,
    webhooks,
    workers,
)
from memind_orchestrator.api.queries.context import QueryHandlers

QUERY_HANDLERS: QueryHandlers = {
    **runs.QUERY_HANDLERS,
    **routing.QUERY_HANDLERS,
    **rollout.QUERY_HANDLERS,
    **gates.QUERY_HANDLERS,
    **shadow.QUERY_HANDLERS,
    **canary.QUERY_HANDLERS,
    **workers.QUERY_HANDLERS,
    **plans.QUERY_HANDLERS,
    **plan_search.QUERY_HANDLERS,
    **audit.QUERY_HANDLERS,
    **people.QUERY_HANDLERS,
    **status.QUERY_HANDLERS,
    **search.QUERY_HANDLERS,
    **users.QUERY_HANDLERS,
    **webhooks.QUERY_HANDLERS,
}
