"""The answer to each read. Each area's module has a table of its own queries."""

from memind_orchestrator.api.queries import audit, routing, runs, shadow, workers
from memind_orchestrator.api.queries.source import Answers

ANSWERS: Answers = {**runs.ANSWERS, **routing.ANSWERS, **shadow.ANSWERS, **workers.ANSWERS, **audit.ANSWERS}
