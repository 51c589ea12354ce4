"""The order in which queued jobs are offered: fair between tenants, and one at a time in a workspace.

A job's rank is fixed as it joins: one past its tenant's last job, or past the job served last if that is
later (start-time fair queueing). So a tenant with a long backlog cannot delay a newcomer, and a claim
only reads the front of a sorted list, however many jobs wait.
"""

import heapq
from bisect import bisect_left, insort
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from memind_schemas.jobs import Dispatch


class QueueEntry(NamedTuple):
    rank: int
    position: int
    job_id: str
    tenant_id: str
    workspace: str
    executor: str


class FairQueue:
    def __init__(self) -> None:
        self._entries: dict[str, QueueEntry] = {}
        self._lanes: dict[str, dict[str, list[QueueEntry]]] = {}
        """By workspace, then executor."""
        self._fronts: defaultdict[str, list[QueueEntry]] = defaultdict(list)
        """By executor: the first of each lane whose workspace is free."""
        self._holders: dict[str, set[str]] = {}
        self._served = 0
        self._last_rank: dict[str, int] = {}
        self._waiting: Counter[str] = Counter()

    def offers(self, executors: Collection[str], workspaces: Collection[str] | None) -> Iterator[QueueEntry]:
        """What a worker could take, best first: at most one job for each free workspace."""
        fronts = [self._fronts[executor] for executor in set(executors) if executor in self._fronts]
        if workspaces is not None and sum(map(len, fronts)) > len(workspaces):
            fronts = [sorted(front for workspace in workspaces for front in self._fronts_of(workspace))]
        wanted, offered = None if workspaces is None else set(workspaces), set()
        for entry in heapq.merge(*fronts):
            if entry.executor in executors and entry.workspace not in offered:
                offered.add(entry.workspace)
                if wanted is None or entry.workspace in wanted:
                    yield entry

    def join(self, job_id: str, dispatch: Dispatch, position: int) -> None:
        tenant = dispatch.tenant_id
        self._last_rank[tenant] = rank = max(self._served, self._last_rank.get(tenant, 0)) + 1
        self._waiting[tenant] += 1
        self._entries[job_id] = entry = QueueEntry(
            rank, position, job_id, tenant, dispatch.workspace, dispatch.executor
        )
        with self._changing(entry.workspace):
            insort(self._lanes.setdefault(entry.workspace, {}).setdefault(entry.executor, []), entry)

    def leave(self, job_id: str, *, served: bool) -> None:
        entry = self._entries.pop(job_id)
        if served:
            self._served = max(self._served, entry.rank)
        self._waiting[entry.tenant_id] -= 1
        if not self._waiting[entry.tenant_id]:
            del self._waiting[entry.tenant_id], self._last_rank[entry.tenant_id]
        with self._changing(entry.workspace):
            lanes = self._lanes[entry.workspace]
            _remove(lanes[entry.executor], entry)
            if not lanes[entry.executor]:
                del lanes[entry.executor]
            if not lanes:
                del self._lanes[entry.workspace]

    def hold(self, workspace: str, holder: str) -> None:
        with self._changing(workspace):
            self._holders.setdefault(workspace, set()).add(holder)

    def release(self, workspace: str, holder: str) -> None:
        with self._changing(workspace):
            self._holders[workspace].remove(holder)
            if not self._holders[workspace]:
                del self._holders[workspace]

    def lock_owners(self, workspace: str) -> Collection[str]:
        return self._holders.get(workspace, ())

    def _fronts_of(self, workspace: str) -> list[QueueEntry]:
        if workspace in self._holders or workspace not in self._lanes:
            return []
        return [lane[0] for lane in self._lanes[workspace].values()]

    @contextmanager
    def _changing(self, workspace: str) -> Iterator[None]:
        for entry in self._fronts_of(workspace):
            _remove(self._fronts[entry.executor], entry)
        yield
        for entry in self._fronts_of(workspace):
            insort(self._fronts[entry.executor], entry)


def _remove(places: list[QueueEntry], entry: QueueEntry) -> None:
    del places[bisect_left(places, entry)]
