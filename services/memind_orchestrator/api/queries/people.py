"""Lists the people who have or had a token."""

from memind_domain import person
from memind_orchestrator.api.queries.context import QueryContext, QueryHandlers
from memind_orchestrator.store import people
from memind_schemas.people import ListPeople, People


async def list_people(query: ListPeople, context: QueryContext) -> People:
    async with context.database.connection() as db:
        everyone = map(person.snapshot, await people.everyone(db))
    return People(sorted(everyone, key=lambda each: each.name))


QUERY_HANDLERS: QueryHandlers = {ListPeople: list_people}
