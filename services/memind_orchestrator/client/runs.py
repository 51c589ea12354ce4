"""Client methods for runs and their jobs."""

import asyncio
from datetime import datetime
from typing import Unpack

from memind_orchestrator.client.base import BaseClient, PageOptions, ReadOptions
from memind_schemas import commands, pages, reads, runs
from memind_schemas.erasure import DeleteReply, DeleteRun, PurgeReply, PurgeRuns
from memind_schemas.jobs import JobSnapshot, JobStatus
from memind_schemas.runs import RunSnapshot, RunStatus
from memind_schemas.validation import ObserveValidation


class RunFilters(PageOptions, total=False):
    status: RunStatus | None
    task_type: str | None
    tenant_id: str | None
    workspace: str | None
    executor: str | None
    reason: str | None
    since: datetime | None
    until: datetime | None


class RunCalls(BaseClient):
    async def start_run(self, request: runs.StartRun) -> runs.StartedRun:
        """Start a run. `created` is false for a repeat, including this call's own retry after a lost reply."""
        return await self.send(commands.START_RUN, request)

    async def observe_validation(self, observation: ObserveValidation) -> runs.ValidatedRun:
        return await self.send(commands.OBSERVE_VALIDATION, observation)

    async def resume_run(self, run_id: str) -> RunSnapshot:
        return await self.send(commands.RESUME_RUN, runs.ResumeRun(run_id))

    async def cancel_run(self, run_id: str) -> RunSnapshot:
        return await self.send(commands.CANCEL_RUN, runs.CancelRun(run_id))

    async def withdraw_run(self, run_id: str) -> RunSnapshot:
        """Withdraw a run. After `already_started`, wait for it to end. Native may run only if `native_may_run`."""
        return await self.send(commands.WITHDRAW_RUN, runs.WithdrawRun(run_id))

    async def settle_run(self, run_id: str, *, withdraw: bool = True) -> runs.Settlement:
        """Withdraw the run unless it has started, wait for it to end, and return which engine has its task."""
        # A long poll is retried for longer, so a withdrawal starts without one, to learn of an outage sooner.
        request = runs.SettleRun(run_id, wait_ms=0) if withdraw else runs.SettleRun(run_id, withdraw=False)
        while not (settlement := await self.send(commands.SETTLE_RUN, request)).decision:
            request = runs.SettleRun(run_id, withdraw)
        return settlement

    async def wait_for_run(self, run_id: str, *, timeout: float | None = None) -> RunSnapshot:
        """Wait until the run is no longer `waiting`. Raises `TimeoutError` after `timeout` seconds."""
        async with asyncio.timeout(timeout):
            while True:
                run = await self.send(commands.WAIT_FOR_RUN, runs.WaitForRun(run_id))
                if run.status != "waiting":
                    return run

    async def get_result(self, run_id: str) -> runs.RunResult:
        """Get the agent's summary, the changed files, the checks and the usage."""
        return await self.send(commands.GET_RESULT, runs.GetResult(run_id))

    async def delete_run(self, run_id: str) -> DeleteReply:
        return await self.send(commands.DELETE_RUN, DeleteRun(run_id))

    async def purge_runs(self, *, older_than_days: float, apply: bool = False) -> PurgeReply:
        return await self.send(commands.PURGE_RUNS, PurgeRuns(older_than_days, apply))

    async def get_run(self, run_id: str, **options: Unpack[ReadOptions]) -> RunSnapshot:
        return await self.read(reads.GET_RUN, pages.GetRun(run_id, **options))

    async def list_runs(self, **filters: Unpack[RunFilters]) -> pages.RunPage:
        return await self.read(reads.LIST_RUNS, pages.ListRuns(**filters))

    async def run_events(self, run_id: str, **options: Unpack[PageOptions]) -> pages.EventPage:
        return await self.read(reads.RUN_EVENTS, pages.ListRunEvents(run_id, **options))

    async def get_job(self, job_id: str, **options: Unpack[ReadOptions]) -> JobSnapshot:
        return await self.read(reads.GET_JOB, pages.GetJob(job_id, **options))

    async def list_jobs(
        self, *, status: JobStatus | None = None, run_id: str | None = None, **options: Unpack[PageOptions]
    ) -> pages.JobPage:
        return await self.read(reads.LIST_JOBS, pages.ListJobs(status, run_id, **options))

    async def job_events(self, job_id: str, **options: Unpack[PageOptions]) -> pages.EventPage:
        return await self.read(reads.JOB_EVENTS, pages.ListJobEvents(job_id, **options))
