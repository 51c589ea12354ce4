"""The order in which queued jobs are offered: fair between tenants, and one at a time in each workspace.

This is start-time fair queueing. A job's rank is fixed when it is added: one more than the rank of its tenant's
last job, or of the job served last if that is higher. So a tenant with a long backlog cannot delay another
tenant, and a claim reads only the head of a sorted list, however many jobs wait.
"""

import heapq
from bisect import bisect_left, insort
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from memind_schemas.jobs import Dispatch
from memind_schemas.workspaces import wildcard_text

_ALL = "*"
_MAX_INDEXED_PATTERNS = 1024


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
        self._heads: dict[str, defaultdict[str, list[QueueEntry]]] = {_ALL: defaultdict(list)}
        """By workspace pattern and executor: the first entry of each lane that is not locked, sorted.

        A pattern is indexed from the first claim that names it until the queue is empty, or too many are.
        """
        self._locks: dict[str, set[str]] = {}
        """By workspace: the streams of the leased jobs, plan runs and holds that lock it."""
        self.new_offers: dict[tuple[str, str], None] = {}
        """Each workspace and executor for which a job has become claimable. The writer empties it."""
        self._served_rank = 0
        self._last_rank: dict[str, int] = {}
        self._queued_by_tenant: Counter[str] = Counter()

    def offers(self, executors: Collection[str], workspaces: Collection[str] | None) -> Iterator[QueueEntry]:
        """Yield the jobs that a worker could lease, in rank order, at most one for each unlocked workspace."""
        if not self._entries:
            return
        wanted, entries = set(executors), {_ALL} if workspaces is None else set(workspaces)
        patterns = {entry for entry in entries if "*" in entry}
        heads: list[Iterable[QueueEntry]] = [
            each for pattern in patterns for each in self._heads_matching(pattern, wanted)
        ]
        if aliases := entries - patterns:
            heads.append(self._heads_in(aliases, wanted))
        offered = set()
        for entry in heapq.merge(*heads):
            if entry.workspace not in offered:
                offered.add(entry.workspace)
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
        if not self._entries:
            self._heads = {_ALL: defaultdict(list)}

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

    def _heads_matching(self, pattern: str, executors: set[str]) -> list[list[QueueEntry]]:
        if pattern not in self._heads:
            if len(self._heads) > _MAX_INDEXED_PATTERNS:
                self._heads = {_ALL: self._heads[_ALL]}
            index = self._heads.setdefault(pattern, defaultdict(list))
            for executor, heads in self._heads[_ALL].items():
                index[executor] = [entry for entry in heads if wildcard_text(pattern, entry.workspace)]
        return [heads for executor, heads in self._heads[pattern].items() if executor in executors]

    def _heads_in(self, aliases: set[str], executors: set[str]) -> Iterable[QueueEntry]:
        """Search whichever is shorter: the queue's heads, or the aliases."""
        heads = self._heads_matching(_ALL, executors)
        if sum(map(len, heads)) <= len(aliases):
            return (entry for entry in heapq.merge(*heads) if entry.workspace in aliases)
        return sorted(
            entry for alias in aliases for entry in self._heads_of(alias) if entry.executor in executors
        )

    def _heads_of(self, workspace: str) -> list[QueueEntry]:
        if workspace in self._locks or workspace not in self._lanes:
            return []
        return [lane[0] for lane in self._lanes[workspace].values()]

    @contextmanager
    def _updating_heads(self, workspace: str) -> Iterator[None]:
        """Keep `_heads` correct across a change to the workspace's lanes or locks."""
        before = self._heads_of(workspace)
        yield
        if (after := self._heads_of(workspace)) == before:
            return
        self.new_offers.update({(workspace, entry.executor): None for entry in after if entry not in before})
        for pattern, index in self._heads.items():
            if wildcard_text(pattern, workspace):
                for entry in before:
                    _remove(index[entry.executor], entry)
                for entry in after:
                    insort(index[entry.executor], entry)


def _remove(entries: list[QueueEntry], entry: QueueEntry) -> None:
    del entries[bisect_left(entries, entry)]
