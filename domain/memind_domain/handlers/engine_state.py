"""What commands are decided against: the open streams, and what is kept beside them."""

from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Any

from memind_domain.job import Job
from memind_domain.log.stream import Stream
from memind_domain.plan import catalogue
from memind_domain.routing import gates
from memind_domain.routing import state as routing
from memind_domain.run import Run
from memind_domain.scheduling.admission import AdmissionCounters
from memind_domain.scheduling.hold import Hold
from memind_domain.scheduling.scheduler import Scheduler
from memind_schemas.runs import RunAdmitted
from memind_schemas.workers import Worker

_ALWAYS_OPEN = frozenset({routing.STREAM, catalogue.STREAM})


class EngineState:
    """The log as of `position`. A closed stream is here only for the batch that named it."""

    def __init__(self, position: int, new_token: Callable[[], str]) -> None:
        self.position = position
        self.new_token = new_token
        self.open: dict[str, Stream[Any]] = {}
        self.loaded: dict[str, Stream[Any] | None] = {}
        """`None` is a stream that is known to be empty."""
        self.scheduler = Scheduler()
        self.admissions = AdmissionCounters()
        self.workers: dict[str, Worker] = {}

    def is_loaded(self, name: str) -> bool:
        return name in self.open or name in self.loaded or name in _ALWAYS_OPEN

    def put_stream(self, name: str, stream: Stream[Any], clock: float) -> None:
        state, before = stream.state, self.open.get(name)
        if getattr(state, "is_open", False):
            self.open[name] = stream
        else:
            self.loaded[name] = stream
            if before is None:
                if type(state) is RunAdmitted:
                    self.admissions.add_admission(stream.created_at)
                return
            del self.open[name]
        self._track(name, before and before.state, stream, clock)

    def _track(self, name: str, before: Any, stream: Stream[Any], clock: float) -> None:
        match state := stream.state:
            case Job():
                self.scheduler.track(before, stream, clock)
            case Run():
                if before is None or not state.is_open:
                    self.admissions.count(state.gate_input, 1 if state.is_open else -1)
                if state.has_workspace:
                    workspace_locks = self.scheduler.workspace_locks
                    (workspace_locks.begin if state.is_open else workspace_locks.end)(
                        stream.key, state.gate_input.workspace
                    )
            case Hold():
                (self.scheduler.queue.hold if state.is_open else self.scheduler.queue.release)(
                    state.workspace, name
                )
            case routing.Routing() | catalogue.Catalogue():
                self.recheck_jobs()

    def recheck_jobs(self) -> None:
        self.scheduler.review(stream.key for stream in self.open.values() if isinstance(stream.state, Job))

    def update_workers(self, workers: Iterable[Worker], now: datetime) -> None:
        for worker in workers:
            if worker.worker_id not in self.workers:
                self.workers = {name: old for name, old in self.workers.items() if old.healthy_until > now}
            self.workers[worker.worker_id] = worker

    def executors_without_worker(self, executors: Iterable[str], workspace: str, now: datetime) -> list[str]:
        workers = self.workers.values()
        return [name for name in executors if not gates.has_healthy_worker(workers, name, workspace, now)]
