"""The state of a plan's execution, folded from its events.

It uses persistent collections, so applying an event never copies a whole one.
"""

from __future__ import annotations  # rpds is generic only to a type checker.

from datetime import datetime, timedelta

from msgspec.structs import replace
from rpds import HashTrieMap, HashTrieSet

from memind_domain.log.stream import StreamKind
from memind_domain.plan.execution.frames import Frame, Loop, concatenate
from memind_domain.plan.execution.program import Program
from memind_domain.plan.routes import edge_segment, extend_route, join_segment
from memind_schemas.base import Record
from memind_schemas.execution import ArtifactRef
from memind_schemas.plan.execution import (
    Barrier,
    CallResolved,
    CancelRequested,
    DelayEnded,
    EdgeTaken,
    ExecutionDequeued,
    ExecutionEnded,
    ExecutionEvent,
    ExecutionHalted,
    ExecutionResumed,
    ExecutionSnapshot,
    ExecutionStarted,
    FrameDelayed,
    FrameFailed,
    FrameSkipped,
    FrameSnapshot,
    FrameStatus,
    FrameSucceeded,
    HaltCause,
    HaltExpired,
    HaltRequested,
    LoopStarted,
    StepDispatched,
    StepLost,
    StepsExhausted,
)
from memind_schemas.plan.outputs import Output
from memind_schemas.runs import TERMINAL_RUN_STATUSES, RunStatus

_PRECEDENCE: tuple[FrameStatus, ...] = (
    "running",
    "indeterminate",
    "failed",
    "queued",
    "delayed",
    "pending",
    "waiting",
    "skipped",
    "done",
)
"""A node's status is the first in this list that any of its frames has."""


class Execution(Record):
    """The state of a plan's run: its frames, and which of them are pending, running or blocked."""

    run_id: str
    plan_id: str
    digest: str
    program: Program | None
    """None when only the public parts of events were folded, as are each frame's `output` and `error`."""
    frames: HashTrieMap[int, Frame]
    pending: HashTrieMap[int, int]
    """A FIFO queue of frame numbers, keyed by index. `queue_head` is the index of the first."""
    running: HashTrieSet[int]
    blocked: HashTrieSet[int]
    """Frames that failed with no error edge to take, or whose outcome is unknown."""
    barriers: HashTrieMap[tuple[str, int], int]
    """The frames of joins that still wait for an edge, keyed by the join's node and its fork's frame."""
    delayed: HashTrieMap[int, datetime | None]
    """When each delay ends, by frame. None only while its event is being decided, and so has no time yet."""
    stored: HashTrieMap[str, ArtifactRef]
    """The artifacts that hold its stored outputs, by SHA-256. Its later steps may download them."""
    status: RunStatus = "waiting"
    cause: HaltCause | None = None
    cancel_requested: bool = False
    is_queued: bool = False
    """Whether it still needs its workspace. Its running frames then show as `queued`."""
    halted_at: datetime | None = None
    """Set while it is halted, until `maxHaltMs` has passed."""
    steps: int = 1
    """What counts against `maxSteps`: the entry, each edge taken, and each item of a loop."""
    steps_exhausted: bool = False
    output_bytes: int = 0
    queue_head: int = 0

    @property
    def is_open(self) -> bool:
        return self.status not in TERMINAL_RUN_STATUSES


def evolve(run: Execution | None, event: ExecutionEvent, time: datetime | None = None) -> Execution:
    if isinstance(event, ExecutionStarted):
        return _started(event)
    assert run is not None
    match event:
        case StepDispatched():
            frame = run.frames[event.frame]
            return _store_frame(run, replace(frame, status="running", attempt=frame.attempt + 1))
        case FrameSucceeded():
            frame, output = run.frames[event.frame], event.private or None
            if frame.loop and output:
                output = concatenate(outputs_of(run, frame))
            frame = replace(frame, status="done", edges=event.edges, output=output)
            return _finish_frame(_count_output(run, event), frame)
        case FrameFailed():
            error = event.private.reason if event.private else None
            frame = replace(run.frames[event.frame], status="failed", failure=event.code, error=error)
            if event.edges or event.ends_loop:
                return _finish_frame(run, replace(frame, edges=event.edges))
            run = _store_frame(run, frame)
            return replace(run, blocked=run.blocked.insert(frame.number))
        case FrameSkipped():
            return _finish_frame(run, replace(run.frames[event.frame], status="skipped", edges=event.edges))
        case StepLost():
            return _store_frame(run, replace(run.frames[event.frame], status=event.status))
        case LoopStarted():
            return _start_loop(run, event)
        case FrameDelayed():
            frame, error = run.frames[event.frame], event.private.reason if event.private else None
            frame = replace(frame, status="delayed", delays=frame.delays + 1, failure=event.code, error=error)
            ends_at = time and time + timedelta(milliseconds=event.delay_ms)
            return _store_frame(replace(run, delayed=run.delayed.insert(frame.number, ends_at)), frame)
        case DelayEnded():
            frame = replace(run.frames[event.frame], status="pending", failure=None, error=None)
            return _store_frame(replace(run, delayed=run.delayed.remove(frame.number)), frame)
        case StepsExhausted():
            return replace(run, steps_exhausted=True)
        case CallResolved():
            frame = run.frames[event.frame]
            frame = replace(frame, resolved=(frame.attempt, event.resolution))
            return _store_frame(run, _reopened(frame) if event.resolution == "retry" else frame)
        case HaltRequested():
            return replace(run, cause=event.cause)
        case CancelRequested():
            return replace(run, cancel_requested=True)
        case ExecutionHalted():
            return replace(run, status="halted", cause=event.cause, halted_at=time)
        case ExecutionDequeued():
            return replace(run, is_queued=False)
        case HaltExpired():
            return replace(run, is_queued=True, halted_at=None)
        case ExecutionResumed():
            for number in event.retried:
                run = _store_frame(run, _reopened(run.frames[number]))
            return replace(run, status="waiting", cause=None, halted_at=None)
        case ExecutionEnded():
            return replace(run, status=event.status, cause=None, halted_at=None)


KIND = StreamKind[Execution, ExecutionEvent]("execution", evolve)
stream_of = KIND.stream_of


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
        delayed=HashTrieMap(),
        stored=HashTrieMap(),
        is_queued=event.queued,
    )


def _count_output(run: Execution, event: FrameSucceeded | LoopStarted) -> Execution:
    if event.private and (stored := event.private.stored):
        run = replace(run, stored=run.stored.insert(stored.artifact.sha256, stored.artifact))
    return replace(run, output_bytes=run.output_bytes + event.size)


def _reopened(frame: Frame) -> Frame:
    return replace(frame, status="pending", failure=None, error=None, delays=0)


def _store_frame(run: Execution, frame: Frame) -> Execution:
    """Store a frame, and list it as pending, running or blocked according to its status."""
    number, status = frame.number, frame.status
    pending, queue_head = run.pending, run.queue_head
    running, blocked = run.running.discard(number), run.blocked.discard(number)
    if pending.get(queue_head) == number:  # Frames leave the queue only at its head.
        pending, queue_head = pending.remove(queue_head), queue_head + 1
    if status == "pending":
        pending = pending.insert(queue_head + len(pending), number)
    elif status == "running":
        running = running.insert(number)
    elif status == "indeterminate":
        blocked = blocked.insert(number)
    frames = run.frames.insert(number, frame)
    return replace(
        run, frames=frames, pending=pending, queue_head=queue_head, running=running, blocked=blocked
    )


def _finish_frame(run: Execution, frame: Frame) -> Execution:
    """Store a frame that has ended, and open the frames that its edges lead to."""
    run = _store_frame(replace(run, steps=run.steps + len(frame.edges)), frame)
    if frame.parent is not None:
        return _end_item(run, run.frames[frame.parent], frame)
    visible = frame.visible.insert(frame.node, frame.number)
    for taken in frame.edges:
        if taken.barrier:
            run = _arrive_at_join(run, frame, taken, taken.barrier)
        else:
            route_chunks = extend_route(frame.route_chunks, edge_segment(taken.edge))
            arrivals = ((taken.edge, frame.number),)
            run = _store_frame(run, Frame(len(run.frames), taken.to, route_chunks, visible, arrivals))
    return run


def _arrive_at_join(run: Execution, source: Frame, taken: EdgeTaken, barrier: Barrier) -> Execution:
    """Record that an edge has reached a join. The join becomes pending when its last edge arrives."""
    key, fork = (taken.to, barrier.fork), run.frames[barrier.fork]
    if key in run.barriers:
        join = run.frames[run.barriers[key]]
    else:
        join = Frame(len(run.frames), taken.to, fork.route_chunks, fork.visible, status="waiting")

    # The nodes after a join can read every arm, so walk this arm back to the fork and add its frames.
    visible, earlier = join.visible.insert(fork.node, fork.number), source
    while earlier.node not in visible:
        visible, earlier = visible.insert(earlier.node, earlier.number), run.frames[earlier.arrivals[0][1]]
    join = replace(join, visible=visible, arrivals=(*join.arrivals, (taken.edge, source.number)))

    if len(join.arrivals) < barrier.awaits:
        return _store_frame(replace(run, barriers=run.barriers.insert(key, join.number)), join)
    segment = join_segment(join.node, (edge for edge, _ in join.arrivals))
    join = replace(join, route_chunks=extend_route(fork.route_chunks, segment), status="pending")
    return _store_frame(replace(run, barriers=run.barriers.discard(key)), join)


def _start_loop(run: Execution, event: LoopStarted) -> Execution:
    run = _count_output(replace(run, steps=run.steps + event.count), event)
    loop = Loop(event.count, event.private or None, HashTrieMap())
    return _open_items(run, run.frames[event.frame], loop, event.max_concurrent)


def _end_item(run: Execution, parent: Frame, ended: Frame) -> Execution:
    loop = parent.loop
    assert loop and ended.item is not None
    if ended.status == "failed" and (loop.failed is None or ended.item < loop.failed):
        loop = replace(loop, failed=ended.item)
    return _open_items(run, parent, replace(loop, ended=loop.ended + 1), 1 if loop.failed is None else 0)


def _open_items(run: Execution, parent: Frame, loop: Loop, limit: int) -> Execution:
    """Open up to `limit` more items. Once none is open, the loop's own frame is pending again, to be ended."""
    frames = loop.frames
    for index in range(len(frames), min(len(frames) + limit, loop.count)):
        number = len(run.frames)
        item = Frame(
            number, parent.node, parent.route_chunks, parent.visible, parent=parent.number, item=index
        )
        run, frames = _store_frame(run, item), frames.insert(index, number)
    status: FrameStatus = "waiting" if loop.ended < len(frames) else "pending"
    return _store_frame(run, replace(parent, status=status, loop=replace(loop, frames=frames)))


def outputs_of(run: Execution, frame: Frame) -> tuple[Output, ...]:
    """The frame's output or, for a loop, those of its items, in the list's order."""
    loop = frame.loop
    frames = (run.frames[loop.frames[index]] for index in range(len(loop.frames))) if loop else (frame,)
    return tuple(each.output for each in frames if each.output)


def enclosing_loop(run: Execution, frame: Frame) -> Loop | None:
    """The loop of which the frame is an item, if it is one."""
    return None if frame.parent is None else run.frames[frame.parent].loop


def status_of(run: Execution, frame: Frame) -> FrameStatus:
    return "queued" if frame.status == "running" and run.is_queued else frame.status


def halt_expiry(run: Execution) -> datetime | None:
    """When a halted run gives up its workspace."""
    limit = run.program.content.max_halt_ms if run.program and not run.is_queued else None
    return run.halted_at + timedelta(milliseconds=limit) if run.halted_at and limit else None


def next_deadline(run: Execution) -> datetime | None:
    """When the run next needs the engine's timer."""
    deadlines = (*run.delayed.values(), halt_expiry(run)) if run.is_open else ()
    return min(filter(None, deadlines), default=None)


def frames_in_order(run: Execution) -> list[Frame]:
    return [run.frames[number] for number in range(len(run.frames))]


def blocked_frames(run: Execution) -> list[Frame]:
    return [run.frames[number] for number in sorted(run.blocked)]


def completed_nodes(run: Execution) -> set[str]:
    return {frame.node for frame in run.frames.values() if frame.status == "done"} - {run.frames[0].node}


def snapshot(run: Execution, position: int = 0) -> ExecutionSnapshot:
    nodes: dict[str, FrameStatus] = {}
    for frame in frames_in_order(run):
        if frame.item is not None and frame.status == "skipped":
            continue  # one skipped item does not make its whole loop skipped
        nodes[frame.node] = min(status_of(run, frame), nodes.get(frame.node, "done"), key=_PRECEDENCE.index)
    blocked = tuple(
        FrameSnapshot(frame.number, frame.node, frame.status, frame.attempt, frame.failure, frame.item)
        for frame in blocked_frames(run)
    )
    return ExecutionSnapshot(
        run.run_id, run.plan_id, run.digest, run.status, run.cause, run.steps, nodes, blocked, position
    )
