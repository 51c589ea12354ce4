"""The known workers: which are healthy, which workspaces they serve, and on which storage."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import islice

from memind_schemas.errors import Refusal
from memind_schemas.workers import StorageConflict, Worker
from memind_schemas.workspaces import match, overlap, wildcard_text

_MAX_NAMED = 3
"""A conflict's explanation names at most this many storages, and this many workers on each."""

_MAX_CONFLICTS = 100

MAX_LISTED = 250_000
"""The most executors, workspaces and storages that the healthy workers may list in all."""

MAX_PATTERNS = 1000
"""The most distinct patterns that the healthy workers may give storages for. Each claim goes through them all."""

_MIN_LISTED = 25
"""A worker counts as listing at least this many, which limits the number of workers too."""


def is_healthy(worker: Worker, now: datetime) -> bool:
    return worker.healthy_until > now


def serves(worker: Worker, workspace: str) -> bool:
    return worker.workspaces is None or match(worker.workspaces, workspace) is not None


def storage_of(worker: Worker, workspace: str) -> str | None:
    """The id of the storage on which the worker sees the workspace, if it has given one."""
    entry = match(worker.storages if worker.workspaces is None else worker.workspaces, workspace)
    return worker.storages.get(entry) if entry else None


def _listed_by(worker: Worker | None) -> int:
    if worker is None:
        return 0
    return max(_MIN_LISTED, len(worker.executors) + len(worker.workspaces or ()) + len(worker.storages))


def _overlaps(patterns: Iterable[str]) -> Iterator[str]:
    """The overlap of each pair of patterns. Only pairs where one prefix starts with the other need testing."""
    by_prefix = sorted((pattern.partition("*")[0], pattern) for pattern in patterns)
    for index, (prefix, first) in enumerate(by_prefix):
        for other_prefix, second in by_prefix[index + 1 :]:
            if not other_prefix.startswith(prefix):
                break
            if both := overlap(first, second):
                yield both


class WorkerRegistry:
    """Each worker's latest heartbeat. Storages are indexed, so that ruling out a conflict reads no worker."""

    def __init__(self, workers: Iterable[Worker] = ()) -> None:
        self._workers: dict[str, Worker] = {}
        self._storages: dict[str, Counter[str]] = {}
        """By alias or pattern: how many workers, healthy or not, give each storage id for it."""
        self._patterns: set[str] = set()
        self._listed = 0
        for worker in workers:
            self._put(worker)

    def __iter__(self) -> Iterator[Worker]:
        return iter(self._workers.values())

    def get(self, worker_id: str) -> Worker | None:
        return self._workers.get(worker_id)

    def update(self, worker: Worker, now: datetime) -> None:
        """Store a heartbeat. Unhealthy workers are forgotten whenever a new worker appears."""
        if worker.worker_id not in self._workers:
            self._forget_unhealthy(now)
        self._put(worker)

    def check_room(self, worker: Worker, now: datetime) -> None:
        """Refuse a heartbeat that would exceed a limit. One that lists the same as before always fits."""
        if self._has_room(worker):
            return
        self._forget_unhealthy(now)
        if not self._has_room(worker):
            message = f"the healthy workers may list {MAX_LISTED} executors, workspaces and storages in all"
            remedy = "list one pattern such as site-* in place of many entries"
            raise Refusal("overloaded", f"{message}, with storages for {MAX_PATTERNS} patterns; {remedy}")

    def offers(self, executor: str, workspace: str, now: datetime) -> bool:
        """Whether a healthy worker offers the executor in the workspace."""
        return any(
            executor in worker.executors and is_healthy(worker, now) and serves(worker, workspace)
            for worker in self._workers.values()
        )

    def storage_conflict(self, workspace: str, now: datetime) -> StorageConflict | None:
        """A conflict, if healthy workers that offer executors see the workspace on different storages."""
        if not self._storages:
            return None
        entries = [workspace, *(pattern for pattern in self._patterns if wildcard_text(pattern, workspace))]
        if len({storage for entry in entries for storage in self._storages.get(entry, ())}) < 2:
            return None
        by_storage: defaultdict[str, list[str]] = defaultdict(list)
        for worker in self._workers.values():
            if worker.executors and is_healthy(worker, now) and (storage := storage_of(worker, workspace)):
                by_storage[storage].append(worker.worker_id)
        if len(by_storage) < 2:
            return None
        sides = "; ".join(
            f"{', '.join(sorted(names)[:_MAX_NAMED])} on {storage}"
            for storage, names in sorted(by_storage.items())[:_MAX_NAMED]
        )
        return StorageConflict(
            workspace, f'workers see workspace "{workspace}" on different storages ({sides})'
        )

    def storage_conflicts(self, now: datetime) -> tuple[StorageConflict, ...]:
        """The conflicts under any listed alias or pattern, or where two patterns overlap."""
        entries = sorted({*self._storages, *_overlaps(self._patterns)})
        conflicts = (self.storage_conflict(entry, now) for entry in entries)
        return tuple(islice(filter(None, conflicts), _MAX_CONFLICTS))

    def _has_room(self, worker: Worker) -> bool:
        growth = _listed_by(worker) - _listed_by(self._workers.get(worker.worker_id))
        new_patterns = sum("*" in entry and entry not in self._patterns for entry in worker.storages)
        return (growth <= 0 or self._listed + growth <= MAX_LISTED) and (
            not new_patterns or len(self._patterns) + new_patterns <= MAX_PATTERNS
        )

    def _forget_unhealthy(self, now: datetime) -> None:
        for old in [each for each in self._workers.values() if not is_healthy(each, now)]:
            self._count(self._workers.pop(old.worker_id), -1)
            self._listed -= _listed_by(old)

    def _put(self, worker: Worker) -> None:
        old = self._workers.get(worker.worker_id)
        self._workers[worker.worker_id] = worker
        self._listed += _listed_by(worker) - _listed_by(old)
        if old is None or old.storages != worker.storages:
            self._count(worker, 1)
            if old:
                self._count(old, -1)

    def _count(self, worker: Worker, change: int) -> None:
        for entry, storage in worker.storages.items():
            counts = self._storages.setdefault(entry, Counter())
            counts[storage] += change
            if not counts[storage]:
                del counts[storage]
            if not counts:
                del self._storages[entry]
                self._patterns.discard(entry)
            elif "*" in entry:
                self._patterns.add(entry)
