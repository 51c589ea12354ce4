"""A plug-in adapter that does nothing, in the worker's process, as the peers' no-op steps do in theirs."""

from memind_orchestrator.worker.assignment import SUCCEEDED
from memind_orchestrator.worker.settings import AdapterSettings


class Noop:
    Settings = AdapterSettings
    fenced = True

    def __init__(self, settings, sandbox):
        pass

    async def run(self, task):
        return SUCCEEDED
