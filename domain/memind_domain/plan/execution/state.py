"""A plan run's state, as the fold of its events. Its collections are persistent, so no event copies one."""

from __future__ import annotations  # rpds is generic only to a type checker.

from datetime import datetime

from msgspec.structs import replace
from rpds import HashTrieMap, HashTrieSet

from memind_domain.plan.execution.program import Program
from memind_domain.plan.routes import RouteChunks, edge_segment, extend_route, join_segment
from memind_schemas.base import Record
from memind_schemas.plan.execution import (
    Barrier,
    CallResolved,
    CancelRequested,
    EdgeTaken,
    ExecutionEnded,
    ExecutionEvent,
    ExecutionHalted,
    ExecutionResumed,
    ExecutionSnapshot,
    ExecutionStarted,
    FrameFailed,
    FrameSkipped,
    FrameSnapshot,
    FrameStatus,
    FrameSucceeded,
    HaltCause,
    HaltRequested,
    Output,
    StepDispatched,
    StepLost,
)
from memind_schemas.plan.steps import FailureCode
from memind_schemas.runs import TERMINAL_RUN_STATUSES, RunStatus

_PRECEDENCE: tuple[FrameStatus, ...] = (
    "running",
    "indeterminate",
    "failed",
    "pending",
    "waiting",
    "skipped",
    "done",
)
"""A node shows the first of these that any of its frames has."""


class Frame(Record):
    """One execution of a node."""

    number: int
    node: str
    route_chunks: RouteChunks
    scope: HashTrieMap[str, int]
    """The frames on its route, by node: all that it can read."""
    arrivals: tuple[tuple[str, int], ...] = ()
    """Each edge that led here, with the frame it left."""
    status: FrameStatus = "pending"
    attempt: int = 0
    edges: tuple[EdgeTaken, ...] = ()
    failure: FailureCode | None = None
    resolved: tuple[int, str] | None = None
    """An operator's latest decision, with the attempt it was about."""
    output: Output | None = None
    error: str | None = None

    @property
    def route(self) -> str:
        return "".join(self.route_chunks)

    @property
    def key(self) -> str:
        return f"{self.node}:{self.route}"


class Execution(Record):
    run_id: str
    plan_id: str
    digest: str
    program: Program | None
    """Private, as are each frame's `output` and `error`."""
    frames: HashTrieMap[int, Frame]
    pending: HashTrieMap[int, int]
    """A queue of frames, by their place in it. `queue_head` is the place at its head."""
    running: HashTrieSet[int]
    blocked: HashTrieSet[int]
    """Frames that failed with no edge to take, or whose outcome nobody knows."""
    barriers: HashTrieMap[tuple[str, int], int]
    """The frames of partly filled joins, by join and by the frame of its fork."""
    status: RunStatus = "waiting"
    cause: HaltCause | None = None
    cancel_requested: bool = False
    steps: int = 1
    """The entry, and every edge taken."""
    output_bytes: int = 0
    queue_head: int = 0

    @property
    def is_open(self) -> bool:
        return self.status not in TERMINAL_RUN_STATUSES


def stream_of(run_id: str) -> str:
    return f"execution/{run_id}"


def evolve(run: Execution | None, event: ExecutionEvent, time: datetime | None = None) -> Execution:
    if isinstance(event, ExecutionStarted):
        return _started(event)
    assert run is not None
    match event:
        case StepDispatched():
            frame = run.frames[event.frame]
            return _move(run, replace(frame, status="running", attempt=frame.attempt + 1))
        case FrameSucceeded():
            frame = replace(
                run.frames[event.frame], status="done", edges=event.edges, output=event.private or None
            )
            return _settle(replace(run, output_bytes=run.output_bytes + event.size), frame)
        case FrameFailed():
            error = event.private.reason if event.private else None
            frame = replace(run.frames[event.frame], status="failed", failure=event.code, error=error)
            return _settle(run, replace(frame, edges=event.edges))
        case FrameSkipped():
            return _settle(run, replace(run.frames[event.frame], status="skipped", edges=event.edges))
        case StepLost():
            return _move(run, replace(run.frames[event.frame], status=event.status))
        case CallResolved():
            frame = run.frames[event.frame]
            frame = replace(frame, resolved=(frame.attempt, event.resolution))
            return _move(run, _reopened(frame) if event.resolution == "retry" else frame)
        case HaltRequested():
            return replace(run, cause=event.cause)
        case CancelRequested():
            return replace(run, cancel_requested=True)
        case ExecutionHalted():
            return replace(run, status="halted", cause=event.cause)
        case ExecutionResumed():
            for number in event.retried:
                run = _move(run, _reopened(run.frames[number]))
            return replace(run, status="waiting", cause=None)
        case ExecutionEnded():
            return replace(run, status=event.status, cause=None)


def _started(event: ExecutionStarted) -> Execution:
    return Execution(
        event.run_id,
        event.plan_id,
        event.digest,
        Program(event.private) if event.private else None,
        frames=HashTrieMap({0: Frame(0, event.entry, (), HashTrieMap())}),
        pending=HashTrieMap({0: 0}),
        running=HashTrieSet(),
        blocked=HashTrieSet(),
        barriers=HashTrieMap(),
    )


def _reopened(frame: Frame) -> Frame:
    return replace(frame, status="pending", failure=None, error=None)


def _move(run: Execution, frame: Frame) -> Execution:
    """Store a frame, in the collection that its status calls for and in no other."""
    number, status = frame.number, frame.status
    pending, queue_head = run.pending, run.queue_head
    running, blocked = run.running.discard(number), run.blocked.discard(number)
    if pending.get(queue_head) == number:  # Frames leave the queue only at its head.
        pending, queue_head = pending.remove(queue_head), queue_head + 1
    if status == "pending":
        pending = pending.insert(queue_head + len(pending), number)
    elif status == "running":
        running = running.insert(number)
    elif status == "indeterminate" or (status == "failed" and not frame.edges):
        blocked = blocked.insert(number)
    frames = run.frames.insert(number, frame)
    return replace(
        run, frames=frames, pending=pending, queue_head=queue_head, running=running, blocked=blocked
    )


def _settle(run: Execution, frame: Frame) -> Execution:
    run = _move(replace(run, steps=run.steps + len(frame.edges)), frame)
    scope = frame.scope.insert(frame.node, frame.number)
    for taken in frame.edges:
        if taken.barrier:
            run = _arrive(run, frame, taken, taken.barrier)
        else:
            route_chunks = extend_route(frame.route_chunks, edge_segment(taken.edge))
            run = _move(
                run, Frame(len(run.frames), taken.to, route_chunks, scope, ((taken.edge, frame.number),))
            )
    return run


def _arrive(run: Execution, source: Frame, taken: EdgeTaken, barrier: Barrier) -> Execution:
    key, fork = (taken.to, barrier.fork), run.frames[barrier.fork]
    if key in run.barriers:
        join = run.frames[run.barriers[key]]
    else:
        join = Frame(len(run.frames), taken.to, fork.route_chunks, fork.scope, status="waiting")

    # An arm is a chain back to the fork, and the join's successors see every arm.
    scope, link = join.scope.insert(fork.node, fork.number), source
    while link.node not in scope:
        scope, link = scope.insert(link.node, link.number), run.frames[link.arrivals[0][1]]
    join = replace(join, scope=scope, arrivals=(*join.arrivals, (taken.edge, source.number)))

    if len(join.arrivals) < barrier.awaits:
        return _move(replace(run, barriers=run.barriers.insert(key, join.number)), join)
    route_chunks = extend_route(
        fork.route_chunks, join_segment(join.node, (edge for edge, _ in join.arrivals))
    )
    return _move(
        replace(run, barriers=run.barriers.discard(key)),
        replace(join, route_chunks=route_chunks, status="pending"),
    )


def frames_in_order(run: Execution) -> list[Frame]:
    return [run.frames[number] for number in range(len(run.frames))]


def completed_nodes(run: Execution) -> set[str]:
    return {frame.node for frame in run.frames.values() if frame.status == "done"} - {run.frames[0].node}


def snapshot(run: Execution, position: int = 0) -> ExecutionSnapshot:
    nodes: dict[str, FrameStatus] = {}
    for frame in frames_in_order(run):
        nodes[frame.node] = min(frame.status, nodes.get(frame.node, "done"), key=_PRECEDENCE.index)
    blocked = tuple(
        FrameSnapshot(frame.number, frame.node, frame.status, frame.attempt, frame.failure)
        for frame in (run.frames[number] for number in sorted(run.blocked))
    )
    return ExecutionSnapshot(
        run.run_id, run.plan_id, run.digest, run.status, run.cause, run.steps, nodes, blocked, position
    )
