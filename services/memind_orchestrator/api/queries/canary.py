"""The read of the canary's verdict."""

from memind_orchestrator.api.queries.context import QueryContext, QueryHandlers
from memind_orchestrator.reports import canary
from memind_schemas.canary import CanaryVerdict, GetCanaryVerdict


async def canary_verdict(query: GetCanaryVerdict, context: QueryContext) -> CanaryVerdict:
    return await canary.verdict(context.database, query.executor)


QUERY_HANDLERS: QueryHandlers = {GetCanaryVerdict: canary_verdict}
