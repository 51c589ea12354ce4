"""The adapter interface, and the lookup of an adapter by name."""

from importlib.metadata import EntryPoint, entry_points
from typing import Any, ClassVar, Protocol

from memind_orchestrator.worker.assignment import Result
from memind_orchestrator.worker.context import JobContext
from memind_orchestrator.worker.isolation.sandbox import Sandbox
from memind_orchestrator.worker.settings import AdapterSettings
from memind_schemas.errors import SetupError

GROUP = "memind_orchestrator.adapters"
BUILT_IN = {
    "acp": "memind_orchestrator.worker.adapters.acp:Acp",
    "aider": "memind_orchestrator.worker.adapters.aider:Aider",
    "command": "memind_orchestrator.worker.adapters.command:Command",
    "goosed": "memind_orchestrator.worker.adapters.goosed:Goosed",
    "openhands": "memind_orchestrator.worker.adapters.openhands:OpenHands",
}


class Adapter(Protocol):
    Settings: ClassVar[type[AdapterSettings]]
    """The pydantic class that validates the adapter's table in the worker's file."""
    fenced: ClassVar[bool]
    """Whether its work is sure to have ended before the lease expires, even if the worker freezes or dies."""

    def __init__(self, settings: Any, sandbox: Sandbox) -> None: ...

    async def run(self, context: JobContext) -> Result:
        """Do the work, and return soon after `context.assignment.stop` is set."""


def adapter_class(name: str) -> type[Adapter]:
    known = {point.name.lower(): point for point in entry_points(group=GROUP)}
    known |= {built_in: EntryPoint(built_in, target, GROUP) for built_in, target in BUILT_IN.items()}
    if name not in known:
        raise SetupError(f"no such adapter; choose from {', '.join(sorted(known))}, or install its plug-in")
    try:
        found: type[Adapter] = known[name].load()
    except (ImportError, AttributeError) as error:
        raise SetupError(f"cannot load {known[name].value}: {error}") from error
    return found
