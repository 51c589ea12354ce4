"""Workspace locks for plan runs. A plan run has its workspace to itself, and its steps run there in parallel."""

import heapq
from collections import defaultdict
from collections.abc import Collection, Iterable

from memind_domain.job import Job
from memind_domain.scheduling.fair_queue import FairQueue, QueueEntry
from memind_schemas.workspaces import match


class WorkspaceLocks:
    """Tracks which plan runs have locked their workspaces, and their queued steps.

    A run's steps wait in the fair queue until the first is leased, which takes the lock. Later steps bypass
    the queue, so that the run finishes and frees the workspace as early as possible.
    """

    def __init__(self, queue: FairQueue) -> None:
        self._queue = queue
        self._lock_owners: set[str] = set()
        self._queued: defaultdict[str, dict[str, QueueEntry]] = defaultdict(dict)
        """By run: the steps in the fair queue, whose run has no lock yet."""
        self._ready: defaultdict[str, dict[str, QueueEntry]] = defaultdict(dict)
        """By executor: the steps whose run has the lock, oldest first."""

    def offers(self, executors: Collection[str], workspaces: Collection[str] | None) -> Iterable[QueueEntry]:
        lanes = [self._ready[executor].values() for executor in self._ready.keys() & executors]
        if workspaces is None or not lanes:
            return heapq.merge(*lanes)
        aliases, patterns = set(workspaces), [entry for entry in workspaces if "*" in entry]
        return (
            step
            for step in heapq.merge(*lanes)
            if step.workspace in aliases or match(patterns, step.workspace)
        )

    def add_step(self, job_id: str, job: Job, position: int) -> None:
        dispatch = job.dispatch
        entry = QueueEntry(0, position, job_id, dispatch.tenant_id, dispatch.workspace, dispatch.executor)
        if job.run_id in self._lock_owners:
            self._make_ready(entry)
        else:
            self._queued[job.run_id][job_id] = entry
            self._queue.add(job_id, dispatch, position)

    def remove_step(self, job_id: str, job: Job) -> None:
        if job_id in self._queued.get(job.run_id, ()):
            _drop(self._queued, job.run_id, job_id)
            self._queue.remove(job_id, served=job.is_leased)
        else:
            _drop(self._ready, job.dispatch.executor, job_id)

    def lock(self, run_id: str, workspace: str) -> None:
        if run_id not in self._lock_owners:
            self._lock_owners.add(run_id)
            self._queue.lock(workspace, _owner(run_id))
            for job_id, entry in self._queued.pop(run_id, {}).items():
                self._queue.remove(job_id, served=False)
                self._make_ready(entry)

    def unlock(self, run_id: str, workspace: str) -> None:
        self._lock_owners.remove(run_id)
        self._queue.unlock(workspace, _owner(run_id))

    def _make_ready(self, entry: QueueEntry) -> None:
        self._ready[entry.executor][entry.job_id] = entry
        self._queue.new_offers[entry.workspace, entry.executor] = None


def _owner(run_id: str) -> str:
    return f"run/{run_id}"


def _drop(groups: dict[str, dict[str, QueueEntry]], group: str, job_id: str) -> None:
    del groups[group][job_id]
    if not groups[group]:
        del groups[group]
