"""The answer to each read. Each area's module has a table of its own queries."""

from memind_orchestrator.api.queries import (
    audit,
    people,
    plans,
    routing,
    runs,
    search,
    shadow,
    status,
    workers,
)
from memind_orchestrator.api.queries.source import Answers

ANSWERS: Answers = {
    **runs.ANSWERS,
    **routing.ANSWERS,
    **shadow.ANSWERS,
    **workers.ANSWERS,
    **plans.ANSWERS,
    **audit.ANSWERS,
    **people.ANSWERS,
    **status.ANSWERS,
    **search.ANSWERS,
}
