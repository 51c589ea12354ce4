"""One job from its claim to its completion, under a lease that the heartbeats renew."""

import asyncio
import time
from contextlib import suppress
from dataclasses import replace
from functools import partial

from memind_orchestrator.client import Client
from memind_orchestrator.process import log, persist
from memind_orchestrator.worker.assignment import FENCED, Assignment, Result
from memind_orchestrator.worker.fence import Fence
from memind_orchestrator.worker.performer import Performer
from memind_schemas.errors import Refusal
from memind_schemas.execution import MAX_ARTIFACTS, ArtifactRef
from memind_schemas.workers import (
    MAX_PROGRESS_REPORTS,
    ClaimedJob,
    CompleteJob,
    Lease,
    Outcome,
    ReportProgress,
    StartJob,
)

_UPLOAD_SECONDS = 300
_INTERRUPTED = Result("failed", "worker_stopped", retryable=True)


class Tenure:
    def __init__(self, client: Client, performer: Performer, claimed: ClaimedJob) -> None:
        self._client = client
        self._performer = performer
        self._claimed = claimed
        self._fenced = performer.adapters[claimed.request.executor].fenced
        self._stop = asyncio.Event()
        self._stopped_as: Result | None = None
        self._fence = Fence(time.monotonic() + claimed.lease_ms / 1000)
        self._latest_progress: str | None = None
        self._reporter: asyncio.Task[None] | None = None
        self.lease = Lease(claimed.job_id, claimed.lease_token)
        self.lease_seconds = claimed.lease_ms / 1000

    def renewed(self, asked_at: float) -> None:
        """Counted from when we asked, so the fence always falls before the engine's expiry."""
        self._fence.extend(asked_at + self.lease_seconds)

    def cancel(self) -> None:
        self._stop.set()

    def abandon(self, result: Result = FENCED) -> None:
        """Stop for a reason of our own, which another attempt need not share."""
        if not self._stop.is_set():
            self._stopped_as = result
            self._stop.set()

    def interrupt(self) -> None:
        self.abandon(_INTERRUPTED)

    def check_fence(self) -> None:
        """A guard fences a process. Nothing but this stops a remote agent or a plug-in."""
        if time.monotonic() >= self._fence.deadline:
            self.abandon()

    async def run(self) -> None:
        try:
            inputs = await self._fetch_inputs()
        except Refusal as refusal:
            log.warning("input_unavailable", job=self.lease.job_id, cause=refusal.message)
            return await self._complete(Result("failed", "input_unavailable", retryable=True))
        asked_at = time.monotonic()
        try:
            start = StartJob(self.lease.job_id, self.lease.lease_token, self._fenced)
            await persist("job_start", partial(self._client.start_job, start))
        except Refusal as refusal:
            log.info("job_not_started", job=self.lease.job_id, cause=refusal.message)
            return await self._confirm_stopped()  # an earlier try may have started it, unheard
        self.renewed(asked_at)
        self.check_fence()
        try:
            result = await self._performer.perform(self._assignment(inputs))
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
            fence=self._fence,
        )

    def _note_progress(self, text: str) -> None:
        self._latest_progress = text
        self._reporter = self._reporter or asyncio.create_task(self._report_progress())

    async def _report_progress(self) -> None:
        """The pauses grow, so that an attempt's ration of reports lasts for hours."""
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
        try:
            await persist("job_completion", partial(self._client.complete_job, completion))
        except Refusal as refusal:
            log.warning("job_result_refused", job=self.lease.job_id, cause=refusal.message)
            if result.confirmed_stopped:
                await self._confirm_stopped()
        else:
            if outcome != "succeeded":
                log.info("job_ended", job=self.lease.job_id, outcome=outcome, error_code=result.error_code)

    async def _upload(self, result: Result) -> tuple[ArtifactRef, ...]:
        """The work is done either way, so an artifact that cannot be stored does not fail the job."""
        stored = []
        for artifact in result.artifacts[:MAX_ARTIFACTS]:
            try:
                async with asyncio.timeout(_UPLOAD_SECONDS):
                    stored.append(
                        await persist("upload", partial(self._client.upload_artifact, self.lease, *artifact))
                    )
            except (Refusal, TimeoutError) as error:
                log.warning("artifact_lost", job=self.lease.job_id, name=artifact.name, cause=str(error))
        return tuple(stored)

    async def _confirm_stopped(self) -> None:
        """The lease ran out on an agent that cannot be fenced, so the engine holds its workspace."""
        if not self._fenced:
            release = partial(
                self._client.release_workspace, self._claimed.request.workspace, self.lease.job_id
            )
            await persist("workspace_release", release)
