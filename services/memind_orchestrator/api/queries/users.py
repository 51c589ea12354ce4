"""Finds a user's runs. The log says which they are, and the `runs` read model filters and shows them."""

from memind_orchestrator.api.queries.context import QueryContext, QueryHandlers
from memind_orchestrator.api.queries.runs import list_runs
from memind_orchestrator.store import users
from memind_schemas.users import ListUserRuns


async def user_runs(query: ListUserRuns, context: QueryContext) -> dict[str, object]:
    found = await users.runs(context.database, query.user_id)
    return await list_runs(query, context, [each.first_position for each in found])


QUERY_HANDLERS: QueryHandlers = {ListUserRuns: user_runs}
