"""Builds the events and steps of one decision: starts the frames that are ready, and ends those with a result."""

from collections.abc import Sequence
from contextlib import suppress

from memind_domain import job
from memind_domain.plan import handles
from memind_domain.plan.execution.frames import Frame, Loop
from memind_domain.plan.execution.program import Program
from memind_domain.plan.execution.reader import BYTES_PER_VALUE, FrameReader, OutputNotLoaded
from memind_domain.plan.execution.results import output_of, shaped
from memind_domain.plan.execution.state import Execution, evolve
from memind_domain.plan.execution.steps import elements_of, local_output, payload_of, step_for, timeout_ms_of
from memind_domain.plan.execution.unresolved import DOWNLOAD_TIMEOUT_MS, unresolved_task
from memind_schemas.base import Record
from memind_schemas.codec import encode
from memind_schemas.plan.definitions import ForEach, Wait
from memind_schemas.plan.events import Remark
from memind_schemas.plan.execution import (
    Barrier,
    EdgeTaken,
    ExecutionEnded,
    ExecutionEvent,
    ExecutionHalted,
    FrameDelayed,
    FrameFailed,
    FrameSkipped,
    FrameSucceeded,
    HaltCause,
    HaltRequested,
    LoopStarted,
    StepDispatched,
    StepLost,
    StepsExhausted,
)
from memind_schemas.plan.graph import Edge
from memind_schemas.plan.outputs import Output, OutputShape
from memind_schemas.plan.steps import (
    MAX_STEP_BYTES,
    NodeFailure,
    Step,
    StepFailed,
    StepResult,
)

MAX_OUTPUT_BYTES = 64 * 1024 * 1024
"""The limit on the outputs that the engine keeps for a run. Workers that obey `maxInlineBytes` stay far below."""
MAX_VALUES_READ = 1_000_000
"""The most values that one frame, or one decision, may examine. It keeps a plan from blocking the engine."""
ATTEMPTS_BEFORE_HALT = 3
"""A run halts after losing a step this many times, so that a step that crashes workers is not retried forever."""
RETRIED_FAILURES = ("tool_error", "timeout", "unavailable")
"""What a call's `retry` repeats. Any other failure would only happen again."""


class Effects(Record):
    """The result of a decision: events to record and steps to queue, both in one commit."""

    events: tuple[ExecutionEvent, ...] = ()
    steps: tuple[Step, ...] = ()


def is_over_bounds(run: Execution) -> bool:
    assert run.program is not None
    # Older logs have no `StepsExhausted`. They show it by a count that is over the bound.
    out_of_steps = run.steps_exhausted or run.steps > run.program.bounds.max_steps
    return out_of_steps or run.output_bytes > MAX_OUTPUT_BYTES


def step_of(run: Execution, program: Program, frame: Frame, attempt: int, reader: FrameReader) -> Step:
    """The step of a frame that needs a worker: because of its kind, or because it reads a stored output."""
    if frame.node in program.executors and not program.loop_of(frame.node, frame.item):
        with suppress(OutputNotLoaded):
            timeout_ms = timeout_ms_of(program, program.definitions[frame.node])
            return step_for(run, program, frame, attempt, payload_of(program, reader, frame.node), timeout_ms)
    task = unresolved_task(run, program, frame)
    return step_for(run, program, frame, attempt, task, task.timeout_ms + DOWNLOAD_TIMEOUT_MS)


class EffectsBuilder:
    """Collects the events and steps of one decision, applying each event to `run` as it is recorded."""

    def __init__(self, run: Execution, *already_applied: ExecutionEvent) -> None:
        assert run.program is not None
        self.run = run
        self.program = run.program
        self.events = list(already_applied)
        self.steps: list[Step] = []
        self.values_read = 0

    def record(self, event: ExecutionEvent) -> "EffectsBuilder":
        self.events.append(event)
        self.run = evolve(self.run, event)
        return self

    def advance(self) -> Effects:
        """Start every pending frame that can start. Then, if no step is running, halt or end the run."""
        while self._can_start_frame():
            self._start_frame(self.run.frames[self.run.pending[self.run.queue_head]])
        if not self.run.running:
            self._halt_or_end()
        return Effects(tuple(self.events), tuple(self.steps))

    def _can_start_frame(self) -> bool:
        run = self.run
        has_capacity = len(run.running) < self.program.bounds.max_concurrent_frames
        is_live = run.status == "waiting" and not run.cancel_requested
        if not (run.pending and has_capacity and is_live):
            return False
        return not self._halt_cause() and not self._would_overlap_agent()

    def _would_overlap_agent(self) -> bool:
        """An agent runs alone, so that no step changes the files that it copies, or reads its half-applied changes."""
        run, agents = self.run, self.program.agents
        if not (agents and run.running):
            return False
        first, running = run.pending[run.queue_head], next(iter(run.running))
        return run.frames[first].node in agents or run.frames[running].node in agents

    def _halt_cause(self) -> HaltCause | None:
        """Why no further frame may start, or None if one may."""
        run = self.run
        if run.cause:
            return run.cause
        if is_over_bounds(run):
            return "budget_exhausted"
        if run.blocked:
            unknown = any(run.frames[number].status == "indeterminate" for number in run.blocked)
            return "process_death" if unknown else "node_failed"
        # This decision has read too much. The next step's report continues the run, or else a resume does.
        return "budget_exhausted" if run.pending and self.values_read > MAX_VALUES_READ else None

    def _may_take(self, steps: int) -> bool:
        """Whether the bounds allow this many more steps. Once they do not, they allow none."""
        if not is_over_bounds(self.run) and self.run.steps + steps > self.program.bounds.max_steps:
            self.record(StepsExhausted())
        return not is_over_bounds(self.run)

    def _halt_or_end(self) -> None:
        if self.run.cancel_requested:
            self.record(ExecutionEnded("cancelled"))
        elif self.run.status == "waiting":
            if cause := self._halt_cause():
                self.record(ExecutionHalted(cause))
            elif not self.run.delayed:
                a_join_waits = bool(self.run.barriers)
                self.record(
                    ExecutionHalted("join_unsatisfiable") if a_join_waits else ExecutionEnded("succeeded")
                )

    def _start_frame(self, frame: Frame) -> None:
        reader = FrameReader(self.run, frame, MAX_VALUES_READ)
        try:
            if not self._run_in_engine(frame, reader):
                self._dispatch(step_of(self.run, self.program, frame, frame.attempt + 1, reader), reader)
        except NodeFailure as failure:
            self.fail(frame, failure.result)
        self.values_read += reader.values_read + self.program.sizes[frame.node] // BYTES_PER_VALUE

    def _run_in_engine(self, frame: Frame, reader: FrameReader) -> bool:
        """Decide a frame that needs no worker. Return False for one that does."""
        definition = self.program.definitions[frame.node]
        try:
            if frame.loop:
                self._end_loop(frame, frame.loop)
            elif for_each := self.program.loop_of(frame.node, frame.item):
                elements = shaped(OutputShape("elements"), elements_of(for_each, reader))
                self._start_loop(frame, for_each, elements)
            elif isinstance(definition, Wait) and not frame.delays:
                self.record(FrameDelayed(frame.number, definition.duration_ms))
            elif output := local_output(self.run, self.program, frame, reader):
                self.succeed(frame, output)
            else:
                return False
        except OutputNotLoaded:
            return False
        return True

    def _start_loop(self, frame: Frame, for_each: ForEach, elements: Output) -> None:
        count = elements.stored.count if elements.stored else len(elements.items)
        if count > for_each.max_items:
            raise NodeFailure(
                "too_large", f"its list has {count} elements, and maxItems is {for_each.max_items}"
            )
        if not self._may_take(count):
            raise NodeFailure("too_large", f"its {count} items would take the run past its bounds")
        self.record(
            LoopStarted(frame.number, count, for_each.max_concurrent, len(encode(elements)), elements)
        )

    def _end_loop(self, frame: Frame, loop: Loop) -> None:
        if loop.failed is None:
            self.succeed(frame, Output())
        else:
            item = self.run.frames[loop.frames[loop.failed]]
            assert item.failure
            raise NodeFailure(item.failure, f"item {item.item}: {item.error}")

    def _dispatch(self, step: Step, reader: FrameReader) -> None:
        size = len(encode((step.task, step.shape)))
        reader.count(size // BYTES_PER_VALUE)
        if size > MAX_STEP_BYTES:
            raise NodeFailure("too_large", f"its inputs come to {size} bytes; pass at most {MAX_STEP_BYTES}")
        self.steps.append(step)
        self.record(StepDispatched(step.frame, job.step_id(self.run.run_id, step.frame, step.attempt)))

    def accept_result(self, frame: Frame, result: StepResult) -> None:
        try:
            if isinstance(result, StepFailed):
                raise NodeFailure(result.code, result.message)
            output = output_of(self.program, frame, result)
            if for_each := self.program.loop_of(frame.node, frame.item):
                self._start_loop(frame, for_each, output)
            else:
                self.succeed(frame, output)
        except NodeFailure as failure:
            self._retry_or_fail(frame, failure.result)

    def _retry_or_fail(self, frame: Frame, failure: StepFailed) -> None:
        call = self.program.call_of(frame.node, frame.item)
        retry = call.retry if call and call.replay_safe else None
        if retry and failure.code in RETRIED_FAILURES and frame.delays + 1 < retry.max_attempts:
            delay_ms = min(retry.delay_ms << frame.delays, retry.max_delay_ms)
            self.record(FrameDelayed(frame.number, delay_ms, failure.code, Remark(failure.message)))
        else:
            self.fail(frame, failure)

    def handle_loss(self, frame: Frame, *, started: bool) -> None:
        """Retry a lost step. A call that had started follows its `onIndeterminate` policy instead."""
        call = self.program.call_of(frame.node, frame.item)
        if not (started and call):
            policy: str | None = "retry"
        else:
            policy = "halt" if self.run.cancel_requested else call.on_indeterminate
        if policy == "skip":
            self.skip(frame)
        elif policy == "halt":
            self.record(StepLost(frame.number, "indeterminate"))
        else:
            self.record(StepLost(frame.number, "pending"))
            attempts = frame.attempt - frame.delays  # without those that a call's `retry` made
            if attempts % ATTEMPTS_BEFORE_HALT == 0 and not self.run.cause:
                self.record(HaltRequested("process_death"))

    def succeed(self, frame: Frame, output: Output) -> None:
        edges = handles.on_success(self.program.topology.outgoing[frame.node], output.verdict)
        self.record(FrameSucceeded(frame.number, self._take_edges(frame, edges), len(encode(output)), output))

    def fail(self, frame: Frame, failure: StepFailed) -> None:
        edges = handles.on_failure(self.program.topology.outgoing[frame.node])
        taken = self._take_edges(frame, edges)
        ends_loop = bool(edges) and frame.item is not None
        self.record(FrameFailed(frame.number, taken, failure.code, Remark(failure.message), ends_loop))

    def skip(self, frame: Frame) -> None:
        edges = handles.on_success(self.program.topology.outgoing[frame.node], None)
        self.record(FrameSkipped(frame.number, self._take_edges(frame, edges)))

    def _take_edges(self, frame: Frame, edges: Sequence[Edge]) -> tuple[EdgeTaken, ...]:
        """An item takes no edges. Its loop takes them, once every item has ended."""
        if frame.item is not None or not self._may_take(len(edges)):
            return ()
        return tuple(EdgeTaken(edge.id, edge.to, self._barrier(frame, edge.to)) for edge in edges)

    def _barrier(self, frame: Frame, node: str) -> Barrier | None:
        fork = self.program.forks.get(node)
        if fork is None:
            return None
        fork_frame = frame.number if fork == frame.node else frame.visible[fork]
        return Barrier(fork_frame, len(self.program.topology.incoming[node]))
