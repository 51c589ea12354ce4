"""A plan run has its workspace to itself, and its steps run there side by side.

Its steps wait in the queue like any job until one is leased. From then on they pass the queue by, so a
workspace is freed as soon as it can be.
"""

import heapq
from collections import defaultdict
from collections.abc import Collection, Iterator

from memind_domain.job import Job
from memind_domain.scheduling.fair_queue import FairQueue, QueueEntry


class WorkspaceLocks:
    def __init__(self, queue: FairQueue) -> None:
        self._queue = queue
        self._occupants: set[str] = set()
        self._outside: defaultdict[str, dict[str, QueueEntry]] = defaultdict(dict)
        """By run: the steps that wait in the queue."""
        self._inside: defaultdict[str, dict[str, QueueEntry]] = defaultdict(dict)
        """By executor: the steps whose run has its workspace, oldest first."""

    def offers(self, executors: Collection[str], workspaces: Collection[str] | None) -> Iterator[QueueEntry]:
        lanes = [self._inside[executor].values() for executor in self._inside.keys() & executors]
        wanted = None if workspaces is None or not lanes else set(workspaces)
        return (entry for entry in heapq.merge(*lanes) if wanted is None or entry.workspace in wanted)

    def join(self, job_id: str, job: Job, position: int) -> None:
        dispatch = job.dispatch
        entry = QueueEntry(0, position, job_id, dispatch.tenant_id, dispatch.workspace, dispatch.executor)
        if job.run_id in self._occupants:
            self._inside[entry.executor][job_id] = entry
        else:
            self._outside[job.run_id][job_id] = entry
            self._queue.join(job_id, dispatch, position)

    def leave(self, job_id: str, job: Job) -> None:
        if job_id in self._outside.get(job.run_id, ()):
            _drop(self._outside, job.run_id, job_id)
            self._queue.leave(job_id, served=job.is_leased)
        else:
            _drop(self._inside, job.dispatch.executor, job_id)

    def begin(self, run_id: str, workspace: str) -> None:
        if run_id not in self._occupants:
            self._occupants.add(run_id)
            self._queue.hold(workspace, _holder(run_id))
            for job_id, entry in self._outside.pop(run_id, {}).items():
                self._queue.leave(job_id, served=False)
                self._inside[entry.executor][job_id] = entry

    def end(self, run_id: str, workspace: str) -> None:
        self._occupants.remove(run_id)
        self._queue.release(workspace, _holder(run_id))


def _holder(run_id: str) -> str:
    return f"run/{run_id}"


def _drop(groups: dict[str, dict[str, QueueEntry]], group: str, job_id: str) -> None:
    del groups[group][job_id]
    if not groups[group]:
        del groups[group]
