"""Sets up a worker's adapters, and runs an attempt with one of them."""

from collections.abc import Awaitable, Callable
from typing import Self

from memind_orchestrator.worker.adapters.registry import adapter_class
from memind_orchestrator.worker.aliases import Workspaces
from memind_orchestrator.worker.assignment import Assignment
from memind_orchestrator.worker.checks import Checks
from memind_orchestrator.worker.config import WorkerConfig
from memind_orchestrator.worker.gateway.budget import find_pricing
from memind_orchestrator.worker.isolation.sandbox import Sandbox
from memind_orchestrator.worker.pipeline import Executor, Guarantees, Outcome, Pipeline
from memind_orchestrator.worker.redaction import Redactor
from memind_orchestrator.worker.settings import our_secrets
from memind_orchestrator.worker.workspace import WorkingCopies, WorkspaceError
from memind_schemas.errors import SetupError


class AdapterRunner:
    """An async context manager. The constructor raises SetupError if an adapter cannot work here."""

    def __init__(self, config: WorkerConfig, *secrets: str) -> None:
        """`secrets` are redacted along with the adapters' keys and the tokens in the environment."""
        self.workspaces = Workspaces(config.workspaces)
        self._sandbox = Sandbox(
            config.confinement == "bubblewrap", config.private_directories, config.copies.dir / "etc"
        )
        keys = [key for settings in config.adapters.values() for key in settings.secrets()]
        self.redactor = Redactor([*secrets, *keys, *our_secrets()])
        self.copies = _open_copies(config)
        self.executors = {name: self._executor(name, config) for name in config.adapters}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._sandbox.supervisors.close()

    async def run(
        self, assignment: Assignment, start: Callable[[Guarantees], Awaitable[bool]]
    ) -> Outcome | None:
        """Return the outcome, even of a failure, or None if `start` refuses. Cancelling kills the processes."""
        executor = self.executors[assignment.executor]
        return await Pipeline(assignment, executor, self.workspaces, self.copies, self.redactor).run(start)

    def _executor(self, name: str, config: WorkerConfig) -> Executor:
        settings = config.adapters[name]
        commands = [command for each in config.workspaces.values() for command in each.settings.verify]
        try:
            adapter = adapter_class(name)(settings, self._sandbox)
            checks = Checks(commands, settings, config.checks, self._sandbox)
        except SetupError as error:
            raise SetupError(f"{config.file}: adapters.{name}: {error}") from None
        pricing = find_pricing(model) if (model := settings.gateway_model) else None
        return Executor(
            adapter, settings, checks, confined=config.confinement == "bubblewrap", pricing=pricing
        )


def _open_copies(config: WorkerConfig) -> WorkingCopies | None:
    """Open the cache of working copies. None if every adapter works in place."""
    if all(settings.in_place for settings in config.adapters.values()):
        return None
    try:
        return WorkingCopies(config.copies.dir, config.copies.max_bytes)
    except WorkspaceError as error:
        raise SetupError(f"{config.file}: copies.dir: {error}") from None
