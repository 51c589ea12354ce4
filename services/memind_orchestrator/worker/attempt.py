"""One attempt at a job: its lease, its start, a stop, and its completion."""

import asyncio
import time
from abc import ABC, abstractmethod
from functools import partial

from memind_orchestrator.client import Client
from memind_orchestrator.runtime.process import log
from memind_orchestrator.runtime.retry import retry_forever
from memind_orchestrator.worker.assignment import LEASE_LAPSED, Result
from memind_orchestrator.worker.lease_deadline import LeaseDeadline
from memind_schemas.commands import CONFIRM_STOPPED
from memind_schemas.errors import Refusal
from memind_schemas.workers import (
    ClaimedJob,
    CompleteJob,
    Lease,
    ReleaseWorkspace,
    StartJob,
)

_INTERRUPTED = Result("failed", "worker_stopped", retryable=True)


class JobAttempt(ABC):
    def __init__(self, client: Client, claimed: ClaimedJob, *, fenced: bool) -> None:
        self._client = client
        self._claimed = claimed
        self._fenced = fenced
        self._may_leave_hold = False
        self._stop = asyncio.Event()
        self._stopped_as: Result | None = None
        self._lease_deadline = LeaseDeadline(time.monotonic() + claimed.lease_ms / 1000)
        self.lease = Lease(claimed.job_id, claimed.lease_token)
        self.attempt = claimed.attempt
        self.lease_seconds = claimed.lease_ms / 1000

    @abstractmethod
    async def run(self) -> None: ...

    def renewed(self, asked_at: float) -> None:
        """The deadline counts from when the request was sent, so it is always before the engine's expiry."""
        self._lease_deadline.extend(asked_at + self.lease_seconds)

    def cancel(self) -> None:
        self._request_stop()

    def abandon(self, result: Result = LEASE_LAPSED) -> None:
        """Stop for a reason that lies with this worker, so that another attempt may still succeed."""
        if not self._stop.is_set():
            self._stopped_as = result
            self._request_stop()

    def interrupt(self) -> None:
        self.abandon(_INTERRUPTED)

    def check_lease_deadline(self) -> None:
        """Stop a remote agent or a plug-in at the deadline. Processes are killed by their supervisor."""
        if time.monotonic() >= self._lease_deadline.deadline:
            self.abandon()

    def _request_stop(self) -> None:
        self._stop.set()

    async def _start(
        self, *, working_copy: bool = False, isolated: bool = False, metered: bool = False
    ) -> bool:
        """Whether the engine lets the job be launched."""
        asked_at, self._may_leave_hold = time.monotonic(), not (self._fenced or working_copy)
        try:
            start = StartJob(
                self.lease.job_id, self.lease.lease_token, self._fenced, working_copy, isolated, metered
            )
            await retry_forever("job_start", partial(self._client.start_job, start))
        except Refusal as refusal:
            log.info("job_not_started", job=self.lease.job_id, cause=refusal.message)
            await self._confirm_stopped()  # an earlier try may have started it, and its reply been lost
            return False
        self.renewed(asked_at)
        self.check_lease_deadline()
        return True

    async def _send(self, completion: CompleteJob) -> None:
        try:
            await retry_forever("job_completion", partial(self._client.complete_job, completion))
        except Refusal as refusal:
            log.warning("job_result_refused", job=self.lease.job_id, cause=refusal.message)
            if completion.confirmed_stopped:
                await self._confirm_stopped()
        else:
            if completion.outcome != "succeeded":
                log.info(
                    "job_ended",
                    job=self.lease.job_id,
                    outcome=completion.outcome,
                    error_code=completion.error_code,
                )

    async def _confirm_stopped(self) -> None:
        """End the hold that the engine puts on a workspace when the lease of unfenced, in-place work expires."""
        if self._may_leave_hold:
            release = ReleaseWorkspace(
                self._claimed.request.workspace, self.lease.job_id, self.attempt, self.lease.lease_token
            )
            await retry_forever("workspace_release", partial(self._client.send, CONFIRM_STOPPED, release))
