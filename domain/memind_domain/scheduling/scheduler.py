"""What the engine keeps beside the open jobs, to find them fast: the queue, the claims and the timers."""

from collections.abc import Collection, Iterable, Iterator
from datetime import datetime
from itertools import chain

from memind_domain import leases
from memind_domain.job import Job, current_attempt
from memind_domain.log.stream import Stream
from memind_domain.scheduling.deadlines import Deadlines
from memind_domain.scheduling.fair_queue import FairQueue, QueueEntry
from memind_domain.scheduling.workspace_locks import WorkspaceLocks

SNOOZE_SECONDS = 1.0
"""A timer that a bug keeps from clearing comes round this often, and holds nothing else up."""


class Scheduler:
    def __init__(self) -> None:
        self.queue = FairQueue()
        self.workspace_locks = WorkspaceLocks(self.queue)
        self.claims: dict[tuple[str, str], list[str]] = {}
        """The jobs still leased to each worker's claim."""
        self._executors: set[str] = set()
        self._lease_seconds: dict[str, float] = {}
        self._expiries: dict[str, float] = {}
        self._lease_timers = Deadlines()
        self._job_timers = Deadlines()
        self._to_review: dict[str, None] = {}

    def offers(self, executors: Collection[str], workspaces: Collection[str] | None) -> Iterator[QueueEntry]:
        return chain(
            self.workspace_locks.offers(executors, workspaces), self.queue.offers(executors, workspaces)
        )

    def claimable(self) -> int:
        return sum(1 for _ in self.offers(self._executors, None))

    def track(self, before: Job | None, stream: Stream[Job], clock: float) -> None:
        job_id, job = stream.key, stream.state
        was_queued, was_leased = (before.status == "queued", before.is_leased) if before else (False, False)
        if was_queued and job.status != "queued":
            self._leave(job_id, job)
        if job.status == "queued" and not was_queued:
            self._executors.add(job.dispatch.executor)
            self._join(job_id, job, stream.position)
        if job.is_leased and not was_leased:
            self._lease(job_id, job, clock)
        if job.status == "running" and before and before.status == "leased":
            self.renew(job_id, clock)  # the worker cannot know when a claim that waited was granted
        if was_leased and not job.is_leased:
            self._unlease(job_id, job)
        due = leases.deadline(job)
        self._job_timers.set(job_id, due.timestamp() if due else None)

    def renew(self, job_id: str, clock: float) -> None:
        self._expiries[job_id] = expiry = clock + self._lease_seconds[job_id]
        self._lease_timers.set(job_id, expiry)

    def renew_all(self, clock: float) -> None:
        """No worker could renew while the engine was away, so each gets a full period."""
        for job_id in self._lease_seconds:
            self.renew(job_id, clock)

    def has_expired(self, job_id: str, clock: float) -> bool:
        return job_id in self._expiries and self._expiries[job_id] <= clock

    def review(self, job_ids: Iterable[str]) -> None:
        """Have these jobs fall due, because a gate may have closed on them."""
        self._to_review.update(dict.fromkeys(job_ids))

    def take_due(self, now: datetime, clock: float, limit: int) -> list[str]:
        due = [self._to_review.popitem()[0] for _ in range(min(limit, len(self._to_review)))]
        for timers, time in ((self._lease_timers, clock), (self._job_timers, now.timestamp())):
            for job_id in timers.due_by(time, limit):
                timers.set(job_id, time + SNOOZE_SECONDS)
                due.append(job_id)
        return due

    def seconds_until_due(self, now: datetime, clock: float) -> float:
        if self._to_review:
            return 0
        return min(self._lease_timers.earliest - clock, self._job_timers.earliest - now.timestamp())

    def _join(self, job_id: str, job: Job, position: int) -> None:
        if job.dispatch.step:
            self.workspace_locks.join(job_id, job, position)
        else:
            self.queue.join(job_id, job.dispatch, position)

    def _leave(self, job_id: str, job: Job) -> None:
        if job.dispatch.step:
            self.workspace_locks.leave(job_id, job)
        else:
            self.queue.leave(job_id, served=job.is_leased)

    def _lease(self, job_id: str, job: Job, clock: float) -> None:
        attempt = current_attempt(job)
        if not job.dispatch.step:
            self.queue.hold(job.dispatch.workspace, job_id)
        self.claims.setdefault((attempt.worker_id, attempt.claim_id), []).append(job_id)
        self._lease_seconds[job_id] = attempt.lease_ms / 1000
        self.renew(job_id, clock)

    def _unlease(self, job_id: str, job: Job) -> None:
        claim = current_attempt(job).worker_id, current_attempt(job).claim_id
        if not job.dispatch.step:
            self.queue.release(job.dispatch.workspace, job_id)
        self.claims[claim].remove(job_id)
        if not self.claims[claim]:
            del self.claims[claim]
        del self._lease_seconds[job_id], self._expiries[job_id]
        self._lease_timers.set(job_id, None)
