"""One job from its claim to its completion, under a lease that the heartbeats renew."""

import asyncio
import time
from abc import ABC, abstractmethod
from functools import partial

from memind_orchestrator.client import Client
from memind_orchestrator.runtime.process import log, retry_forever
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
        self._stop = asyncio.Event()
        self._stopped_as: Result | None = None
        self._lease_deadline = LeaseDeadline(time.monotonic() + claimed.lease_ms / 1000)
        self.lease = Lease(claimed.job_id, claimed.lease_token)
        self.attempt = claimed.attempt
        self.lease_seconds = claimed.lease_ms / 1000

    @abstractmethod
    async def run(self) -> None: ...

    def renewed(self, asked_at: float) -> None:
        """Counted from when we asked, so the fence always falls before the engine's expiry."""
        self._lease_deadline.extend(asked_at + self.lease_seconds)

    def cancel(self) -> None:
        self._halt()

    def abandon(self, result: Result = LEASE_LAPSED) -> None:
        """Stop for a reason of our own, which another attempt need not share."""
        if not self._stop.is_set():
            self._stopped_as = result
            self._halt()

    def interrupt(self) -> None:
        self.abandon(_INTERRUPTED)

    def check_lease_deadline(self) -> None:
        """A guard fences a process. Nothing but this stops a remote agent or a plug-in."""
        if time.monotonic() >= self._lease_deadline.deadline:
            self.abandon()

    def _halt(self) -> None:
        self._stop.set()

    async def _start(self) -> bool:
        """Whether the engine lets the job be launched."""
        asked_at = time.monotonic()
        try:
            start = StartJob(self.lease.job_id, self.lease.lease_token, self._fenced)
            await retry_forever("job_start", partial(self._client.start_job, start))
        except Refusal as refusal:
            log.info("job_not_started", job=self.lease.job_id, cause=refusal.message)
            await self._confirm_stopped()  # an earlier try may have started it, unheard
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
        """The lease ran out on an agent that cannot be fenced, so the engine holds its workspace."""
        if not self._fenced:
            release = ReleaseWorkspace(self._claimed.request.workspace, self.lease.job_id, self.attempt)
            await retry_forever("workspace_release", partial(self._client.send, CONFIRM_STOPPED, release))
