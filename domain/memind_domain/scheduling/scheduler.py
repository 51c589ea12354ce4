"""The engine's in-memory indexes over the open jobs, and its timers."""

from collections.abc import Collection, Iterable, Iterator
from datetime import datetime
from itertools import chain

from memind_domain.job import Job, current_attempt, deadline, stream_of
from memind_domain.log.stream import Stream
from memind_domain.scheduling.deadlines import Deadlines
from memind_domain.scheduling.fair_queue import FairQueue, QueueEntry
from memind_domain.scheduling.workspace_locks import WorkspaceLocks

TIMER_RETRY_SECONDS = 1.0
"""If a bug keeps a due timer from being cleared, it fires again at this interval and blocks no other."""


class Scheduler:
    """Knows which jobs can be offered to a worker, which are leased, and when each one's next timer is due.

    It is derived from the jobs' states, through `track`, and is rebuilt at takeover. Leases are timed on the
    monotonic `clock`, and other deadlines on the wall clock.
    """

    def __init__(self) -> None:
        self.queue = FairQueue()
        self.workspace_locks = WorkspaceLocks(self.queue)
        self.claims: dict[tuple[str, str], list[str]] = {}
        """By worker id and claim id: the jobs that are still leased, so that a repeated claim gets them again."""
        self.committed: dict[str, str] = {}
        """By workspace: the job that is committed there, and has not ended."""
        self.in_recovery: dict[str, None] = {}
        """The committed jobs whose leases have expired, oldest first. Their lease timers time the recovery."""
        self.withheld_offers: dict[tuple[str, str], None] = {}
        """Like the queue's `new_offers`, but no claim was woken because the workspace has a storage conflict."""
        self._executors: set[str] = set()
        self._lease_seconds: dict[str, float] = {}
        self._expiries: dict[str, float] = {}
        self._lease_timers = Deadlines()
        self._job_timers = Deadlines()
        self._plan_timers = Deadlines()
        self._to_recheck: dict[str, None] = {}

    def offers(self, executors: Collection[str], workspaces: Collection[str] | None) -> Iterator[QueueEntry]:
        return chain(
            self.workspace_locks.offers(executors, workspaces), self.queue.offers(executors, workspaces)
        )

    def claimable(self) -> int:
        return sum(1 for _ in self.offers(self._executors, None))

    def track(self, before: Job | None, stream: Stream[Job], clock: float) -> None:
        """Update the indexes for a job whose state has changed from `before`."""
        job_id, job = stream.key, stream.state
        was_queued, was_leased = (before.is_claimable, before.is_leased) if before else (False, False)
        if was_queued and not job.is_claimable:
            self._dequeue(job_id, job)
        if job.is_claimable and not was_queued:
            self._executors.add(job.dispatch.executor)
            self._enqueue(job_id, job, stream.position)
        if job.is_leased and not was_leased:
            self._start_lease(job_id, job, clock)
        if job.status == "running" and before and before.status == "leased":
            self.renew(job_id, clock)  # after a long poll, the worker cannot tell when its lease began
        if was_leased and not job.is_leased:
            self._end_lease(job_id, job)
        if job.commit:
            self._track_commit(job_id, job, clock)
        due = deadline(job)
        self._job_timers.set(job_id, due.timestamp() if due else None)

    def renew(self, job_id: str, clock: float) -> None:
        self._expiries[job_id] = expiry = clock + self._lease_seconds[job_id]
        self._lease_timers.set(job_id, expiry)

    def renew_all(self, clock: float) -> None:
        """Give every lease a full period, because no worker could renew while the engine was unavailable."""
        for job_id in self._lease_seconds:
            self.renew(job_id, clock)

    def has_expired(self, job_id: str, clock: float) -> bool:
        return job_id in self._expiries and self._expiries[job_id] <= clock

    def recheck(self, job_ids: Iterable[str]) -> None:
        """Make these jobs due at once, because a gate may have closed."""
        self._to_recheck.update(dict.fromkeys(job_ids))

    def take_due(self, now: datetime, clock: float, limit: int) -> list[str]:
        """Return the ids of jobs to check now: up to `limit` each of rechecks, expired leases and deadlines."""
        due = [self._to_recheck.popitem()[0] for _ in range(min(limit, len(self._to_recheck)))]
        for timers, time in ((self._lease_timers, clock), (self._job_timers, now.timestamp())):
            for job_id in timers.due_by(time, limit):
                timers.set(job_id, time + TIMER_RETRY_SECONDS)
                due.append(job_id)
        return due

    def set_plan_timer(self, run_id: str, due: datetime | None) -> None:
        self._plan_timers.set(run_id, due.timestamp() if due else None)

    def take_due_plan_runs(self, now: datetime, limit: int) -> list[str]:
        due = self._plan_timers.due_by(now.timestamp(), limit)
        for run_id in due:
            self._plan_timers.set(run_id, now.timestamp() + TIMER_RETRY_SECONDS)
        return due

    def seconds_until_due(self, now: datetime, clock: float) -> float:
        if self._to_recheck:
            return 0
        earliest = min(self._job_timers.earliest, self._plan_timers.earliest)
        return min(self._lease_timers.earliest - clock, earliest - now.timestamp())

    def _enqueue(self, job_id: str, job: Job, position: int) -> None:
        if job.dispatch.step:
            self.workspace_locks.add_step(job_id, job, position)
        else:
            self.queue.add(job_id, job.dispatch, position)

    def _dequeue(self, job_id: str, job: Job) -> None:
        if job.dispatch.step:
            self.workspace_locks.remove_step(job_id, job)
        else:
            self.queue.remove(job_id, served=job.is_leased)

    def _start_lease(self, job_id: str, job: Job, clock: float) -> None:
        attempt = current_attempt(job)
        if not job.dispatch.step:
            self.queue.lock(job.dispatch.workspace, stream_of(job_id))
        self.claims.setdefault((attempt.worker_id, attempt.claim_id), []).append(job_id)
        self._lease_seconds[job_id] = attempt.lease_ms / 1000
        self.renew(job_id, clock)

    def _track_commit(self, job_id: str, job: Job, clock: float) -> None:
        assert job.commit
        if not job.is_open:
            self.committed.pop(job.dispatch.workspace, None)
            self.in_recovery.pop(job_id, None)
            return
        self.committed[job.dispatch.workspace] = job_id
        # Its journal may be gone because it was applied, which a worker would report as a failure.
        if job.suspended:
            self.in_recovery.pop(job_id, None)
        elif job.in_recovery and job_id not in self.in_recovery:
            self.in_recovery[job_id] = None
            self._lease_seconds[job_id] = job.commit.apply_timeout_ms / 1000
            self.renew(job_id, clock)

    def _end_lease(self, job_id: str, job: Job) -> None:
        claim = current_attempt(job).worker_id, current_attempt(job).claim_id
        if not job.dispatch.step:
            self.queue.unlock(job.dispatch.workspace, stream_of(job_id))
        self.claims[claim].remove(job_id)
        if not self.claims[claim]:
            del self.claims[claim]
        del self._lease_seconds[job_id], self._expiries[job_id]
        self._lease_timers.set(job_id, None)
