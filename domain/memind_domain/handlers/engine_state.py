"""The engine's in-memory state, which every command is handled against."""

from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Any

from memind_domain import routing
from memind_domain.canary import guard
from memind_domain.evidence.wiring import PortalProcesses
from memind_domain.job import Job
from memind_domain.log.stream import Stream
from memind_domain.plan import catalogue
from memind_domain.plan.execution.state import Execution, next_deadline
from memind_domain.plan.review import ReviewPolicy
from memind_domain.routing import gates
from memind_domain.routing.fleet import WorkerRegistry
from memind_domain.routing.gate_settings import RegisteredEngine
from memind_domain.run import Run
from memind_domain.scheduling.hold import Hold
from memind_domain.scheduling.scheduler import Scheduler
from memind_schemas.runs import RunAdmitted
from memind_schemas.workers import Worker

_ALWAYS_OPEN = frozenset({routing.STREAM, catalogue.STREAM, guard.STREAM})


class EngineState:
    """The folded log as of `position`, with the scheduler, the admission counters and the known workers.

    A stream whose state `is_open` (an unfinished run or job, for example) always stays in memory. Any other
    stream is loaded when a command needs it, and is dropped at the end of that batch.
    """

    def __init__(self, position: int, new_token: Callable[[], str]) -> None:
        self.position = position
        self.new_token = new_token
        self.user_tag_key = b""
        """The secret behind users' tags in the canary's evidence. The leader sets it before it takes commands."""
        self.review_policy = ReviewPolicy()
        self.open: dict[str, Stream[Any]] = {}
        self.loaded: dict[str, Stream[Any] | None] = {}
        """The streams loaded for this batch. None means that the stream is known not to exist."""
        self.scheduler = Scheduler()
        self.admissions = gates.AdmissionCounters()
        self.workers = WorkerRegistry()
        self.portals = PortalProcesses()
        self.deferred_runs: dict[str, dict[str, None]] = {}
        """By workspace: the runs that go back to Native once the job that is committed there has ended."""
        self.runs_in_doubt: set[str] = set()
        self.engines: tuple[RegisteredEngine, ...] = ()

    def is_loaded(self, name: str) -> bool:
        return name in self.open or name in self.loaded or name in _ALWAYS_OPEN

    def put_stream(self, name: str, stream: Stream[Any], clock: float) -> None:
        """Store a stream's new state, and update the scheduler and the admission counters to match."""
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
        self._update_indexes(name, before and before.state, stream, clock)

    def _update_indexes(self, name: str, before: Any, stream: Stream[Any], clock: float) -> None:
        match state := stream.state:
            case Job():
                self.scheduler.track(before, stream, clock)
            case Run():
                if change := state.is_active - bool(before and before.is_active):
                    self.admissions.count_active(state.gate_input, change)
                if state.in_doubt:
                    self.runs_in_doubt.add(stream.key)
                elif before and before.in_doubt:
                    self.runs_in_doubt.remove(stream.key)
                if state.deferred_ending or (before and before.deferred_ending):
                    self._track_deferred(stream.key, state)
                if state.has_workspace and state.is_open:
                    self.scheduler.workspace_locks.lock(stream.key, state.gate_input.workspace)
                elif before and before.has_workspace:
                    self.scheduler.workspace_locks.unlock(stream.key, state.gate_input.workspace)
            case Execution():
                self.scheduler.set_plan_timer(stream.key, next_deadline(state))
            case Hold(is_open=True):
                self.scheduler.queue.lock(state.workspace, name)
            case Hold():
                self.scheduler.queue.unlock(state.workspace, name)
            case routing.Routing() | catalogue.Catalogue() | guard.Guards():
                self.recheck_jobs()

    def recheck_jobs(self) -> None:
        """Have every open job checked against the gates again."""
        self.scheduler.recheck(stream.key for stream in self.open.values() if isinstance(stream.state, Job))

    def update_workers(self, workers: Iterable[Worker], now: datetime) -> None:
        for worker in workers:
            self.workers.update(worker, now)

    def _track_deferred(self, run_id: str, run: Run) -> None:
        workspace = run.gate_input.workspace
        if run.deferred_ending:
            self.deferred_runs.setdefault(workspace, {})[run_id] = None
        else:
            del self.deferred_runs[workspace][run_id]
            if not self.deferred_runs[workspace]:
                del self.deferred_runs[workspace]
