"""An agent's attempt as the engine sees it: its inputs, progress and artifacts, and its commit or completion."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from functools import partial

from memind_orchestrator.client import Client
from memind_orchestrator.runtime.process import log
from memind_orchestrator.runtime.retry import retry_forever
from memind_orchestrator.worker.adapter_runner import AdapterRunner
from memind_orchestrator.worker.assignment import LEASE_LAPSED, STOPPED, Assignment, Result
from memind_orchestrator.worker.attempt import JobAttempt
from memind_orchestrator.worker.journals import Journals
from memind_orchestrator.worker.live_output import LiveOutput
from memind_orchestrator.worker.pipeline import Guarantees
from memind_orchestrator.worker.steps import stored_outputs
from memind_orchestrator.worker.workspace import Journal
from memind_schemas.errors import Refusal
from memind_schemas.execution import MAX_ARTIFACTS, ArtifactRef
from memind_schemas.plan.steps import InstructAgent, NodeFailure, Unresolved
from memind_schemas.results import AttemptReport, Usage
from memind_schemas.workers import MAX_PROGRESS_REPORTS, ClaimedJob, CommitJob, CompleteJob, ReportProgress

MAX_FEEDBACK_CHARACTERS = 16_000
_UPLOAD_SECONDS = 300


class AgentAttempt(JobAttempt):
    def __init__(
        self, client: Client, runner: AdapterRunner, journals: Journals, claimed: ClaimedJob
    ) -> None:
        super().__init__(client, claimed, fenced=runner.executors[claimed.request.executor].adapter.fenced)
        self._runner = runner
        self._journals = journals
        self._latest_progress = ""
        self._usage: Usage | None = None
        self._report_due = asyncio.Event()
        self._live_output = LiveOutput(runner.redactor)
        self._reporter: asyncio.Task[None] | None = None

    async def run(self) -> None:
        try:
            assignment = await self._assignment()
        except Refusal as refusal:
            log.warning("input_unavailable", job=self.lease.job_id, cause=refusal.message)
            return await self._complete(Result("failed", "input_unavailable", retryable=True))
        except NodeFailure as failure:
            code = failure.result.code
            return await self._complete(Result("failed", code, retryable=code == "unavailable"))
        async with self._live_output.sending(partial(self._client.append_output, self.lease)):
            try:
                outcome = await self._runner.run(assignment, self._start_with)
            finally:
                if self._reporter:
                    self._reporter.cancel()
            if outcome is None:
                return None
            self._live_output.close()
            result, report, journal = outcome
            artifacts = await self._upload(result)
        if journal and (uncommitted := await self._commit(journal, artifacts, report)):
            result = uncommitted
        elif journal:
            return await self._journals.apply(journal)
        return await self._complete(result, artifacts, report)

    async def _start_with(self, guarantees: Guarantees) -> bool:
        return await self._start(**guarantees._asdict())

    async def _commit(
        self, journal: Journal, artifacts: tuple[ArtifactRef, ...], report: AttemptReport
    ) -> Result | None:
        """Ask the engine to commit. Return None if it did, and otherwise the attempt's result."""
        commit = CommitJob(self.lease.job_id, self.lease.lease_token, artifacts, report)
        try:
            await retry_forever("job_commit", partial(self._client.commit_job, commit))
        except Refusal as refusal:
            log.info("job_not_committed", job=self.lease.job_id, cause=refusal.message)
            if refusal.code not in ("stop_requested", "lease_lost"):
                # An earlier try may have been committed, so the journal stays. If it was, the engine
                # refuses the completion, and has the journal applied once the lease has expired.
                return Result("failed", "worker_error", retryable=True)
            await self._journals.delete(journal)
            return STOPPED if refusal.code == "stop_requested" else LEASE_LAPSED
        return None

    async def _assignment(self) -> Assignment:
        """Inputs are fetched before the start, so that a failure here leaves the task to Native."""
        request = self._claimed.request
        fetch = partial(self._client.fetch_input, self.lease)
        names = [artifact.name for artifact in request.input_artifacts]
        inputs = [
            (name if names.count(name) == 1 else f"{number}-{name}", await fetch(artifact))
            for number, (name, artifact) in enumerate(zip(names, request.input_artifacts, strict=True), 1)
        ]
        feedback = (await fetch(request.feedback)).decode(errors="replace") if request.feedback else ""
        task = await self._task()
        return Assignment(
            job_id=request.job_id,
            attempt=self._claimed.attempt,
            executor=request.executor,
            workspace=request.workspace,
            instruction=task.instruction,
            approved_sandbox=task.sandbox,
            feedback=feedback[-MAX_FEEDBACK_CHARACTERS:],
            apply=request.apply,
            allow_no_changes=request.allow_no_changes,
            allow_test_changes=bool(request.allow_test_changes),
            max_tokens=request.max_tokens,
            max_cost_usd=request.max_cost_usd,
            earlier_usage=request.usage,
            cancel_grace=request.cancel_grace_ms / 1000,
            inputs=inputs,
            progress=self._note_progress,
            report_usage=self._note_usage,
            live_output=self._live_output,
            clear_journals=partial(self._journals.clear, stop=self._stop),
            stop=self._stop,
            lease_deadline=self._lease_deadline,
        )

    async def _task(self) -> InstructAgent:
        """The job's own, unless it is a plan's step whose instruction reads a stored output."""
        request = self._claimed.request
        if not request.step:
            return InstructAgent(request.instruction, request.sandbox)
        assert isinstance(request.step.task, Unresolved)
        resolved = await stored_outputs.resolve(self._client, self.lease, request.step.task)
        assert isinstance(resolved, InstructAgent)
        return resolved

    def _note_progress(self, text: str) -> None:
        self._latest_progress = text
        self._report_soon()

    def _note_usage(self, usage: Usage) -> None:
        self._usage = usage
        self._report_soon()

    def _report_soon(self) -> None:
        self._report_due.set()
        self._reporter = self._reporter or asyncio.create_task(self._report_progress())

    async def _report_progress(self) -> None:
        """The pauses grow, so that an attempt's limited number of reports lasts for hours."""
        for serial in range(1, MAX_PROGRESS_REPORTS + 1):
            await self._report_due.wait()
            self._report_due.clear()
            with suppress(Refusal):
                report = ReportProgress(
                    self.lease.job_id,
                    self.lease.lease_token,
                    serial,
                    message=self._latest_progress,
                    usage=self._usage,
                )
                await self._client.report_progress(report)
            await asyncio.sleep(1.07**serial)

    async def _complete(
        self, result: Result, artifacts: tuple[ArtifactRef, ...] = (), report: AttemptReport | None = None
    ) -> None:
        if result.outcome == "stopped" and self._stopped_as:
            result = replace(self._stopped_as, confirmed_stopped=result.confirmed_stopped)
        outcome = "cancelled" if result.outcome == "stopped" else result.outcome
        completion = CompleteJob(
            self.lease.job_id,
            self.lease.lease_token,
            "failed" if result.retryable else outcome,
            result.retryable,
            result.error_code,
            artifacts,
            result.confirmed_stopped,
            report=report,
        )
        await self._send(completion)

    async def _upload(self, result: Result) -> tuple[ArtifactRef, ...]:
        """An artifact that cannot be stored does not fail the job."""
        stored = []
        for artifact in result.artifacts[:MAX_ARTIFACTS]:
            upload = partial(self._client.upload_artifact, self.lease, *artifact)
            try:
                async with asyncio.timeout(_UPLOAD_SECONDS):
                    stored.append(await retry_forever("upload", upload))
            except (Refusal, TimeoutError) as error:
                log.warning("artifact_lost", job=self.lease.job_id, name=artifact.name, cause=str(error))
        return tuple(stored)
