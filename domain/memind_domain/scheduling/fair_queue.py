"""The order in which queued jobs are offered: fair between tenants, and one at a time in each workspace.

This is start-time fair queueing. A job's rank is fixed when it is added: one more than the rank of its tenant's
last job, or of the job served last if that is higher. So a tenant with a long backlog cannot delay another
tenant, and a claim reads only the head of a sorted list, however many jobs wait.
"""

import heapq
from bisect import bisect_left, insort
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from memind_schemas.jobs import Dispatch


class QueueEntry(NamedTuple):
    """A queued job. Entries sort by rank, then by log position."""

    rank: int
    position: int
    job_id: str
    tenant_id: str
    workspace: str
    executor: str


class FairQueue:
    """The queued jobs in rank order. A job is not offered while its workspace is locked."""

    def __init__(self) -> None:
        self._entries: dict[str, QueueEntry] = {}
        self._lanes: dict[str, dict[str, list[QueueEntry]]] = {}
        """A lane is the sorted entries of one workspace and one executor."""
        self._heads: defaultdict[str, list[QueueEntry]] = defaultdict(list)
        """By executor: the first entry of each lane whose workspace is not locked, sorted."""
        self._locks: dict[str, set[str]] = {}
        """By workspace: the leased jobs, plan runs and holds that lock it."""
        self._served_rank = 0
        self._last_rank: dict[str, int] = {}
        self._queued_by_tenant: Counter[str] = Counter()

    def offers(self, executors: Collection[str], workspaces: Collection[str] | None) -> Iterator[QueueEntry]:
        """Yield the jobs that a worker could lease, in rank order, at most one for each unlocked workspace."""
        heads = [self._heads[executor] for executor in set(executors) if executor in self._heads]
        if workspaces is not None and sum(map(len, heads)) > len(workspaces):
            heads = [sorted(head for workspace in workspaces for head in self._heads_of(workspace))]
        wanted, offered = None if workspaces is None else set(workspaces), set()
        for entry in heapq.merge(*heads):
            if entry.executor in executors and entry.workspace not in offered:
                offered.add(entry.workspace)
                if wanted is None or entry.workspace in wanted:
                    yield entry

    def add(self, job_id: str, dispatch: Dispatch, position: int) -> None:
        tenant = dispatch.tenant_id
        self._last_rank[tenant] = rank = max(self._served_rank, self._last_rank.get(tenant, 0)) + 1
        self._queued_by_tenant[tenant] += 1
        self._entries[job_id] = entry = QueueEntry(
            rank, position, job_id, tenant, dispatch.workspace, dispatch.executor
        )
        with self._updating_heads(entry.workspace):
            insort(self._lanes.setdefault(entry.workspace, {}).setdefault(entry.executor, []), entry)

    def remove(self, job_id: str, *, served: bool) -> None:
        """`served` is true if the job was leased, and false if it leaves the queue for another reason."""
        entry = self._entries.pop(job_id)
        if served:
            self._served_rank = max(self._served_rank, entry.rank)
        self._queued_by_tenant[entry.tenant_id] -= 1
        if not self._queued_by_tenant[entry.tenant_id]:
            del self._queued_by_tenant[entry.tenant_id], self._last_rank[entry.tenant_id]
        with self._updating_heads(entry.workspace):
            lanes = self._lanes[entry.workspace]
            _remove(lanes[entry.executor], entry)
            if not lanes[entry.executor]:
                del lanes[entry.executor]
            if not lanes:
                del self._lanes[entry.workspace]

    def lock(self, workspace: str, owner: str) -> None:
        with self._updating_heads(workspace):
            self._locks.setdefault(workspace, set()).add(owner)

    def unlock(self, workspace: str, owner: str) -> None:
        with self._updating_heads(workspace):
            self._locks[workspace].remove(owner)
            if not self._locks[workspace]:
                del self._locks[workspace]

    def lock_owners(self, workspace: str) -> Collection[str]:
        return self._locks.get(workspace, ())

    def _heads_of(self, workspace: str) -> list[QueueEntry]:
        if workspace in self._locks or workspace not in self._lanes:
            return []
        return [lane[0] for lane in self._lanes[workspace].values()]

    @contextmanager
    def _updating_heads(self, workspace: str) -> Iterator[None]:
        """Keep `_heads` correct across a change to the workspace's lanes or locks."""
        for entry in self._heads_of(workspace):
            _remove(self._heads[entry.executor], entry)
        yield
        for entry in self._heads_of(workspace):
            insort(self._heads[entry.executor], entry)


def _remove(entries: list[QueueEntry], entry: QueueEntry) -> None:
    del entries[bisect_left(entries, entry)]
