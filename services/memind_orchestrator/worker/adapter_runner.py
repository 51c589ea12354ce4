"""Performs assignments: finds the workspace, runs the adapter and gathers the artifacts."""

import asyncio
import shutil
import traceback
from dataclasses import replace
from typing import Self

from memind_orchestrator.worker.adapters.registry import Adapter, adapter_class
from memind_orchestrator.worker.assignment import STOPPED, Artifact, Assignment, JobEnded, Result, job_failure
from memind_orchestrator.worker.config import WorkerConfig
from memind_orchestrator.worker.context import JobContext
from memind_orchestrator.worker.isolation.sandbox import Sandbox
from memind_orchestrator.worker.job_log import JobLog
from memind_orchestrator.worker.redaction import Redactor
from memind_orchestrator.worker.settings import our_secrets
from memind_orchestrator.worker.snapshot import Snapshot, SnapshotFailed
from memind_orchestrator.worker.workspaces import Workspaces
from memind_schemas.errors import SetupError

# Redacting a longer log than this would hold up the worker's heartbeats.
INLINE_LOG_BYTES = 64 * 1024


class AdapterRunner:
    """An async context manager. Making one raises SetupError if an adapter cannot work here."""

    def __init__(self, config: WorkerConfig, *secrets: str) -> None:
        """`secrets` are redacted along with the adapters' keys and the tokens in the environment."""
        self._config = config
        self._workspaces = Workspaces(config.workspaces)
        self._sandbox = Sandbox(config.confinement == "bubblewrap", config.data_directories)
        keys = [key for settings in config.adapters.values() for key in settings.secrets()]
        self._redactor = Redactor([*secrets, *keys, *our_secrets()])
        self.adapters: dict[str, Adapter] = {}
        for name, settings in config.adapters.items():
            try:
                if settings.diff and shutil.which("git") is None:
                    raise SetupError("git was not found; install it, or set diff = false")
                self.adapters[name] = adapter_class(name)(settings, self._sandbox)
            except SetupError as error:
                raise SetupError(f"{config.file}: adapters.{name}: {error}") from None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._sandbox.supervisors.close()

    async def run(self, assignment: Assignment) -> Result:
        """Whatever goes wrong with the job is in the result. Cancelling this kills its processes at once."""
        log = JobLog()
        try:
            result = await self._attempt(assignment, log)
        except JobEnded as ended:
            result = _ended(ended, log)
        except OSError as error:
            log.note(str(error))
            result = Result("failed", "worker_error", retryable=True)
        if not log.size:
            return result
        if log.size <= INLINE_LOG_BYTES:
            text = log.render(self._redactor)
        else:
            text = await asyncio.to_thread(log.render, self._redactor)
        return _with(result, Artifact("log", "text/plain", text))

    async def _attempt(self, assignment: Assignment, log: JobLog) -> Result:
        adapter = self.adapters.get(assignment.executor)
        if adapter is None:
            raise job_failure(
                "unknown_executor", f'adapter "{assignment.executor}" is not enabled on this worker'
            )
        context = JobContext(assignment, self._workspaces.locate(assignment.workspace), log, self._redactor)
        try:
            if self._config.adapters[assignment.executor].diff:
                return await self._run_and_compare(adapter, context)
            return await self._run(adapter, context)
        finally:
            await context.close()

    async def _run_and_compare(self, adapter: Adapter, context: JobContext) -> Result:
        snapshot = Snapshot(context.workspace, context.scratch / "snapshot")
        try:
            await context.unless_stopped(snapshot.take())
        except SnapshotFailed as error:
            raise JobEnded(Result("failed", "snapshot_failed", retryable=True), str(error)) from None
        result = await self._run(adapter, context)
        try:
            diff = await snapshot.diff(self._redactor)
        except (SnapshotFailed, OSError) as error:
            # The work is done either way, and failing the job would invite doing it twice.
            context.log.note(f"no diff: {error}")
            diff = b"[worker] the workspace could not be compared; see the log\n"
        return _with(result, Artifact("diff", "text/x-diff", diff)) if diff else result

    async def _run(self, adapter: Adapter, context: JobContext) -> Result:
        if context.assignment.stop.is_set():
            return STOPPED
        try:
            return await adapter.run(context)
        except JobEnded as ended:
            return _ended(ended, context.log)
        except Exception:
            context.log.note(traceback.format_exc().strip())
            return Result("failed", "adapter_crashed", confirmed_stopped=adapter.fenced)


def _ended(ended: JobEnded, log: JobLog) -> Result:
    if str(ended):
        log.note(str(ended))
    return ended.result


def _with(result: Result, artifact: Artifact) -> Result:
    return replace(result, artifacts=(*result.artifacts, artifact))
