"""What commands are decided against: the open streams, and what is kept beside them."""

from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Any

from memind_domain import routing
from memind_domain.admission import Admissions
from memind_domain.board import Board
from memind_domain.hold import Hold
from memind_domain.job import Job
from memind_domain.plan import catalogue
from memind_domain.run import Run
from memind_domain.stream import Stream
from memind_schemas.runs import RunAdmitted
from memind_schemas.workers import Worker

_ALWAYS_OPEN = frozenset({routing.STREAM, catalogue.STREAM})


class World:
    """The log as of `position`. A closed stream is here only for the batch that named it."""

    def __init__(self, position: int, new_token: Callable[[], str]) -> None:
        self.position = position
        self.new_token = new_token
        self.open: dict[str, Stream[Any]] = {}
        self.recalled: dict[str, Stream[Any] | None] = {}
        """`None` is a stream that is known to be empty."""
        self.board = Board()
        self.admissions = Admissions()
        self.workers: dict[str, Worker] = {}

    def knows(self, name: str) -> bool:
        return name in self.open or name in self.recalled or name in _ALWAYS_OPEN

    def install(self, name: str, stream: Stream[Any], clock: float) -> None:
        state, before = stream.state, self.open.get(name)
        if getattr(state, "is_open", False):
            self.open[name] = stream
        else:
            self.recalled[name] = stream
            if before is None:
                if type(state) is RunAdmitted:
                    self.admissions.note(stream.created_at)
                return
            del self.open[name]
        self._track(name, before and before.state, stream, clock)

    def _track(self, name: str, before: Any, stream: Stream[Any], clock: float) -> None:
        match state := stream.state:
            case Job():
                self.board.track(before, stream, clock)
            case Run():
                if before is None or not state.is_open:
                    self.admissions.count(state.task, 1 if state.is_open else -1)
                if state.has_workspace:
                    occupancy = self.board.occupancy
                    (occupancy.begin if state.is_open else occupancy.end)(stream.key, state.task.workspace)
            case Hold():
                (self.board.queue.hold if state.is_open else self.board.queue.release)(state.workspace, name)
            case routing.Routing() | catalogue.Catalogue():
                self.review_jobs()

    def review_jobs(self) -> None:
        self.board.review(stream.key for stream in self.open.values() if isinstance(stream.state, Job))

    def hear_from(self, workers: Iterable[Worker], now: datetime) -> None:
        for worker in workers:
            if worker.worker_id not in self.workers:
                self.workers = {name: old for name, old in self.workers.items() if old.healthy_until > now}
            self.workers[worker.worker_id] = worker

    def unserved(self, executors: Iterable[str], workspace: str, now: datetime) -> list[str]:
        return [executor for executor in executors if not self._has_healthy_worker(executor, workspace, now)]

    def _has_healthy_worker(self, executor: str, workspace: str, now: datetime) -> bool:
        return any(
            worker.healthy_until > now
            and executor in worker.executors
            and (worker.workspaces is None or workspace in worker.workspaces)
            for worker in self.workers.values()
        )
