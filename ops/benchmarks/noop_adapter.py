"""A plug-in adapter that does nothing. It runs in the worker's process, like the peers' no-op steps."""

from memind_orchestrator.worker.assignment import SUCCEEDED
from memind_orchestrator.worker.settings import AdapterSettings


class Noop:
    Settings = AdapterSettings
    fenced = True

    def __init__(self, settings, sandbox):
        pass

    async def run(self, task):
        return SUCCEEDED
