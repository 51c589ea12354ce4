from memind_orchestrator.api.queries.source import Answers

ANSWERS: Answers = {}
