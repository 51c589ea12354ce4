"""An agent's job from its claim to its completion: its inputs, its progress and its artifacts."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from functools import partial

from memind_orchestrator.client import Client
from memind_orchestrator.runtime.process import log
from memind_orchestrator.runtime.retry import retry_forever
from memind_orchestrator.worker.adapter_runner import AdapterRunner
from memind_orchestrator.worker.assignment import Assignment, Result
from memind_orchestrator.worker.attempt import JobAttempt
from memind_schemas.errors import Refusal
from memind_schemas.execution import MAX_ARTIFACTS, ArtifactRef
from memind_schemas.workers import (
    MAX_PROGRESS_REPORTS,
    ClaimedJob,
    CompleteJob,
    Outcome,
    ReportProgress,
)

_UPLOAD_SECONDS = 300


class AgentAttempt(JobAttempt):
    def __init__(self, client: Client, runner: AdapterRunner, claimed: ClaimedJob) -> None:
        super().__init__(client, claimed, fenced=runner.adapters[claimed.request.executor].fenced)
        self._runner = runner
        self._latest_progress: str | None = None
        self._reporter: asyncio.Task[None] | None = None

    async def run(self) -> None:
        try:
            inputs = await self._fetch_inputs()
        except Refusal as refusal:
            log.warning("input_unavailable", job=self.lease.job_id, cause=refusal.message)
            return await self._complete(Result("failed", "input_unavailable", retryable=True))
        if not await self._start():
            return None
        try:
            result = await self._runner.run(self._assignment(inputs))
        finally:
            if self._reporter:
                self._reporter.cancel()
        if result.outcome == "stopped" and self._stopped_as:
            result = replace(
                self._stopped_as, confirmed_stopped=result.confirmed_stopped, artifacts=result.artifacts
            )
        return await self._complete(result)

    async def _fetch_inputs(self) -> list[tuple[str, bytes]]:
        """Before the start, so that a failure here leaves the task to Native."""
        inputs = self._claimed.request.input_artifacts
        names = [artifact.name for artifact in inputs]
        return [
            (
                name if names.count(name) == 1 else f"{number}-{name}",
                await self._client.fetch_input(self.lease, artifact),
            )
            for number, (name, artifact) in enumerate(zip(names, inputs, strict=True), 1)
        ]

    def _assignment(self, inputs: list[tuple[str, bytes]]) -> Assignment:
        request = self._claimed.request
        return Assignment(
            job_id=request.job_id,
            attempt=self._claimed.attempt,
            executor=request.executor,
            workspace=request.workspace,
            instruction=request.instruction,
            cancel_grace=request.cancel_grace_ms / 1000,
            inputs=inputs,
            progress=self._note_progress,
            stop=self._stop,
            lease_deadline=self._lease_deadline,
        )

    def _note_progress(self, text: str) -> None:
        self._latest_progress = text
        self._reporter = self._reporter or asyncio.create_task(self._report_progress())

    async def _report_progress(self) -> None:
        """The pauses grow, so that an attempt's limited number of reports lasts for hours."""
        for serial in range(1, MAX_PROGRESS_REPORTS + 1):
            while self._latest_progress is None:  # noqa: ASYNC110 - reports are paced anyway
                await asyncio.sleep(0.5)
            text, self._latest_progress = self._latest_progress, None
            with suppress(Refusal):
                report = ReportProgress(self.lease.job_id, self.lease.lease_token, serial, message=text)
                await self._client.report_progress(report)
            await asyncio.sleep(1.07**serial)

    async def _complete(self, result: Result) -> None:
        outcome: Outcome = "cancelled" if result.outcome == "stopped" else result.outcome
        completion = CompleteJob(
            self.lease.job_id,
            self.lease.lease_token,
            "failed" if result.retryable else outcome,
            result.retryable,
            result.error_code,
            await self._upload(result) if result.artifacts else (),
            result.confirmed_stopped,
        )
        await self._send(completion)

    async def _upload(self, result: Result) -> tuple[ArtifactRef, ...]:
        """The work is done either way, so an artifact that cannot be stored does not fail the job."""
        stored = []
        for artifact in result.artifacts[:MAX_ARTIFACTS]:
            try:
                async with asyncio.timeout(_UPLOAD_SECONDS):
                    stored.append(
                        await retry_forever(
                            "upload", partial(self._client.upload_artifact, self.lease, *artifact)
                        )
                    )
            except (Refusal, TimeoutError) as error:
                log.warning("artifact_lost", job=self.lease.job_id, name=artifact.name, cause=str(error))
        return tuple(stored)
