"""A method for each command and read. A failure raises `Refusal`, with the contract's code."""

import asyncio
from collections.abc import AsyncIterator
from functools import partial
from typing import Any, TypedDict, Unpack

from memind_orchestrator.client.session import Session
from memind_orchestrator.client.subscription import Subscription
from memind_schemas import commands, pages, reads, runs
from memind_schemas.errors import Refusal
from memind_schemas.feeds import Feed, StateT, Update
from memind_schemas.jobs import JobSnapshot, JobStatus
from memind_schemas.runs import RunSnapshot, RunStatus
from memind_schemas.validation import ObserveValidation


class Reading(TypedDict, total=False):
    consistency: pages.Consistency


class Paging(Reading, total=False):
    after: int | None
    limit: int


class Client(Session):
    async def start_run(self, request: runs.StartRun) -> runs.StartedRun:
        """`created` is false for a repeat, which includes this call's own retry after a lost reply."""
        return await self.send(commands.START_RUN, request)

    async def observe_validation(self, observation: ObserveValidation) -> RunSnapshot:
        return await self.send(commands.OBSERVE_VALIDATION, observation)

    async def resume_run(self, run_id: str) -> RunSnapshot:
        return await self.send(commands.RESUME_RUN, runs.ResumeRun(run_id))

    async def cancel_run(self, run_id: str) -> RunSnapshot:
        return await self.send(commands.CANCEL_RUN, runs.CancelRun(run_id))

    async def wait_for_run(self, run_id: str, *, timeout: float | None = None) -> RunSnapshot:
        """The run, once it is no longer `waiting`. Raises `TimeoutError` after `timeout` seconds."""
        async with asyncio.timeout(timeout):
            while (run := await self.get_run(run_id)).status == "waiting":  # noqa: ASYNC110
                await asyncio.sleep(0.1)
        return run

    async def get_run(self, run_id: str, **options: Unpack[Reading]) -> RunSnapshot:
        return await self.read(reads.GET_RUN, pages.GetRun(run_id, **options))

    async def list_runs(
        self, *, status: RunStatus | None = None, task_type: str | None = None, **options: Unpack[Paging]
    ) -> pages.RunPage:
        return await self.read(reads.LIST_RUNS, pages.ListRuns(status, task_type, **options))

    async def run_events(self, run_id: str, **options: Unpack[Paging]) -> pages.EventPage:
        return await self.read(reads.RUN_EVENTS, pages.ListRunEvents(run_id, **options))

    async def get_job(self, job_id: str, **options: Unpack[Reading]) -> JobSnapshot:
        return await self.read(reads.GET_JOB, pages.GetJob(job_id, **options))

    async def list_jobs(
        self, *, status: JobStatus | None = None, run_id: str | None = None, **options: Unpack[Paging]
    ) -> pages.JobPage:
        return await self.read(reads.LIST_JOBS, pages.ListJobs(status, run_id, **options))

    async def job_events(self, job_id: str, **options: Unpack[Paging]) -> pages.EventPage:
        return await self.read(reads.JOB_EVENTS, pages.ListJobEvents(job_id, **options))

    def subscribe(
        self,
        feed: Feed[StateT],
        key: str | None = None,
        *,
        cursor: str | None = None,
        from_current: bool = False,
    ) -> Subscription[StateT]:
        """The updates of a feed, or of one key in it, from now on.

        With a `cursor` it resumes instead, and raises `CursorExpired` if it cannot. Without one,
        `from_current` gives the present state of every key first.
        """
        if self.role not in ("service", "admin"):
            raise Refusal("forbidden", f"projection streams are not open to the {self.role} role")
        current = partial(self._current, feed, key) if from_current else None
        return Subscription(self.nats, feed, key, cursor, current, self.timeout)

    async def _current(
        self, feed: Feed[Any], key: str | None
    ) -> AsyncIterator[tuple[int, list[Update[Any]]]]:
        if key is None and feed.listing:
            after = None
            while True:
                page = await self.read(
                    feed.listing, feed.listing.query(after=after, limit=pages.LARGEST_PAGE)
                )
                yield page.position, [feed.update(state) for state in getattr(page, feed.name)]
                if (after := page.next_cursor) is None:
                    return
        try:
            state = await self.read(feed.single, feed.single.query(key))
        except Refusal as refusal:
            if refusal.code not in ("not_found", "run_deleted"):
                raise
        else:
            yield state.position, [feed.update(state)]
