"""Connects plan steps to the worker: which steps it offers to run, and one attempt at a step's job."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

import aiohttp
from msgspec import UNSET
from msgspec.structs import replace

from memind_orchestrator.client import Client
from memind_orchestrator.runtime.process import log
from memind_orchestrator.worker.aliases import Workspaces
from memind_orchestrator.worker.assignment import JobEnded
from memind_orchestrator.worker.attempt import JobAttempt
from memind_orchestrator.worker.config import WorkerConfig
from memind_orchestrator.worker.redaction import Redactor
from memind_orchestrator.worker.settings import our_secrets
from memind_orchestrator.worker.steps import stored_outputs
from memind_orchestrator.worker.steps.reasoner import Reasoner
from memind_orchestrator.worker.steps.runner import StepRunner
from memind_orchestrator.worker.steps.toolbox import open_toolbox
from memind_orchestrator.worker.steps.tools import ToolCallContext
from memind_schemas.errors import Refusal
from memind_schemas.plan import steps
from memind_schemas.plan.cells import Cells
from memind_schemas.plan.steps import (
    NodeFailure,
    Step,
    StepFailed,
    StepResult,
    StepSucceeded,
    Unresolved,
)
from memind_schemas.workers import ClaimedJob, CompleteJob


@dataclass(frozen=True)
class StepService:
    """What all of a worker's step attempts share."""

    executors: tuple[str, ...]
    runner: StepRunner
    workspaces: Workspaces
    redactor: Redactor
    stop_watchers: set[asyncio.Task[None]] = field(default_factory=set)


@asynccontextmanager
async def serving_steps(config: WorkerConfig, token: str) -> AsyncIterator[StepService]:
    """Load the configured tools and model, and keep their connections open while the worker runs."""
    settings = config.plans
    assert settings is not None
    async with open_toolbox(config) as toolbox, aiohttp.ClientSession() as session:
        tools, reasoner = [*toolbox.from_python, *toolbox.from_mcp], None
        executors = [
            *(steps.TOOL_PREFIX + tool.definition.name for tool in tools),
            *(steps.CELL_PREFIX + cell for cell in settings.cells),
            steps.TRANSFORM_EXECUTOR,
            steps.VALIDATE_EXECUTOR,
        ]
        if endpoint := settings.reason:
            reasoner = Reasoner(session, endpoint.base_url, endpoint.api_key)
            executors.append(steps.REASON_EXECUTOR)
        cells = Cells(frozenset(settings.cells), frozenset(settings.jexl_transforms))
        redactor = Redactor([token, *settings.secrets(), *our_secrets()])
        runner = StepRunner(tools, cells, reasoner)
        yield (service := StepService(tuple(executors), runner, Workspaces(config.workspaces), redactor))
        for watcher in service.stop_watchers:
            watcher.cancel()


class StepAttempt(JobAttempt):
    """One attempt at a step's job, from the claim to the report of its result."""

    def __init__(self, client: Client, service: StepService, claimed: ClaimedJob, step: Step) -> None:
        super().__init__(client, claimed, fenced=not claimed.request.executor.startswith(steps.TOOL_PREFIX))
        self._service = service
        self._step = step
        self._work: asyncio.Task[StepResult] | None = None
        self._context: ToolCallContext | None = None

    def _request_stop(self) -> None:
        if self._work and not self._stop.is_set():
            self._work.cancel()
        super()._request_stop()

    async def run(self) -> None:
        if not await self._start():
            return
        result = await self._perform()
        if isinstance(result, StepSucceeded):
            result = await self._store_if_large(result)
        context = None if self._fenced else self._context
        still_running = context if context and not context.has_stopped else None
        await self._send(self._completion(result, stopped=still_running is None))
        if still_running:
            log.warning("tool_still_running", job=self.lease.job_id)
            watcher = asyncio.create_task(self._confirm_when_stopped(still_running))
            self._service.stop_watchers.add(watcher)
            watcher.add_done_callback(self._service.stop_watchers.discard)

    async def _confirm_when_stopped(self, context: ToolCallContext) -> None:
        """Release the workspace's hold if a tool that outlived its job eventually returns."""
        await context.stopped()
        await self._confirm_stopped()

    async def _perform(self) -> StepResult | None:
        """Run the step. Return None if it was interrupted, so that its outcome is unknown."""
        if self._stop.is_set():
            return None
        try:
            workspace = self._service.workspaces.locate(self._claimed.request.workspace).folder
        except JobEnded as ended:
            return StepFailed("unavailable", str(ended))
        self._context = ToolCallContext(self._step.idempotency_key, workspace)
        self._work = asyncio.create_task(self._resolve_and_run(self._context))
        try:
            return await self._work
        except asyncio.CancelledError:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            return None

    async def _resolve_and_run(self, context: ToolCallContext) -> StepResult:
        task = self._step.task
        if not isinstance(task, Unresolved):
            return await self._service.runner.run(self._step, context)
        try:
            resolved = await stored_outputs.resolve(self._client, self.lease, task)
        except NodeFailure as failure:
            return failure.result
        if isinstance(resolved, StepSucceeded):
            return resolved
        return await self._service.runner.run(
            replace(self._step, task=resolved, timeout_ms=task.timeout_ms), context
        )

    async def _store_if_large(self, result: StepSucceeded) -> StepResult:
        """A stop does not interrupt this, because the step has already taken effect."""
        try:
            return await stored_outputs.store_if_large(self._client, self.lease, self._step, result)
        except NodeFailure as failure:
            return failure.result
        except Refusal as refusal:
            return StepFailed("unavailable", f"it ran, but its result could not be stored: {refusal.message}")

    def _completion(self, result: StepResult | None, *, stopped: bool) -> CompleteJob:
        lease = self.lease.job_id, self.lease.lease_token
        completion = CompleteJob(*lease, "succeeded", confirmed_stopped=stopped, result=result or UNSET)
        if isinstance(result, StepFailed):
            # The plan's author can read this message, and an exception may quote a secret.
            message = self._service.redactor.redact(result.message.encode()).decode(errors="replace")
            return replace(
                completion, outcome="failed", error_code=result.code, result=replace(result, message=message)
            )
        if result and result.stored:
            return replace(completion, artifacts=(result.stored.artifact,))
        return completion if result else replace(completion, outcome="cancelled")
