"""Decides the events of a plan's execution.

Each public function handles one occurrence, such as a step's result or a cancel, and then starts every frame
that is ready.
"""

from datetime import datetime
from typing import Literal, get_args

from memind_domain.plan.execution.effects import Effects, EffectsBuilder, is_over_bounds, step_of
from memind_domain.plan.execution.frames import Frame
from memind_domain.plan.execution.reader import FrameReader
from memind_domain.plan.execution.state import Execution, blocked_frames, evolve, halt_expiry
from memind_schemas.execution import PlanInvocation
from memind_schemas.plan.content import Content
from memind_schemas.plan.definitions import Agent, Call
from memind_schemas.plan.events import Remark
from memind_schemas.plan.execution import (
    CallResolved,
    CancelRequested,
    DelayEnded,
    ExecutionDequeued,
    ExecutionEnded,
    ExecutionResumed,
    ExecutionStarted,
    HaltCause,
    HaltExpired,
    HaltRequested,
)
from memind_schemas.plan.issues import PlanRefusal
from memind_schemas.plan.outputs import Output
from memind_schemas.plan.requests import Resolution, ResolveCall
from memind_schemas.plan.steps import (
    TRANSFORM_EXECUTOR,
    Step,
    StepFailed,
    StepResult,
)
from memind_schemas.plan.values import check_json

StepLoss = Literal["lost_before_start", "lost_after_start"]


def start(run_id: str, invocation: PlanInvocation, content: Content) -> Effects:
    entry = content.graph.entry.id
    started = ExecutionStarted(run_id, invocation.plan_id, invocation.digest, entry, content, queued=True)
    builder = EffectsBuilder(evolve(None, started), started)
    builder.succeed(builder.run.frames[0], Output((invocation.input,)))
    return builder.advance()


def report(run: Execution, frame_number: int, attempt: int, outcome: StepResult | StepLoss) -> Effects:
    """Handle the end of a step. A repeated report, or one for an earlier attempt, changes nothing."""
    if frame_number not in run.running or run.frames[frame_number].attempt != attempt:
        return Effects()
    builder, frame = EffectsBuilder(run), run.frames[frame_number]
    if isinstance(outcome, str):
        builder.handle_loss(frame, started=outcome == "lost_after_start")
    else:
        builder.accept_result(frame, outcome)
    return builder.advance()


def pass_time(run: Execution, now: datetime) -> Effects:
    """Free the workspace of a run that has been halted too long, and end the delays that are due."""
    builder = EffectsBuilder(run)
    if (expiry := halt_expiry(run)) and expiry <= now:
        builder.record(HaltExpired())
    for number, ends_at in sorted(run.delayed.items()):
        if ends_at and ends_at <= now:
            builder.record(DelayEnded(number))
    return builder.advance() if builder.events else Effects()


def dequeue(run: Execution) -> Effects:
    return Effects((ExecutionDequeued(),) if run.is_queued else ())


def halt(run: Execution, cause: HaltCause) -> Effects:
    """Stop dispatching steps. The run halts once its running steps have been reported."""
    if run.status != "waiting" or run.cause or run.cancel_requested:
        return Effects()
    return EffectsBuilder(run).record(HaltRequested(cause)).advance()


def cancel(run: Execution) -> Effects:
    """Stop dispatching steps. The run ends once its running steps have been reported."""
    if not run.is_open or run.cancel_requested:
        return Effects()
    return EffectsBuilder(run).record(CancelRequested()).advance()


def resume(run: Execution) -> Effects:
    """Retry the failed frames that are safe to repeat. If any other frame is blocked, the run halts again."""
    if run.status != "halted":
        return Effects()
    retried = tuple(frame.number for frame in blocked_frames(run) if _may_repeat(run, frame))
    return EffectsBuilder(run).record(ExecutionResumed(retried)).advance()


def _may_repeat(run: Execution, frame: Frame) -> bool:
    """Whether a resume may retry this frame. A failed call may have had side effects before it failed."""
    assert run.program is not None
    if frame.status != "failed" or frame.failure == "apply_incomplete":
        return False
    call, was_dispatched = run.program.call_of(frame.node, frame.item), frame.attempt > 0
    return call is None or bool(call.replay_safe) or not was_dispatched


def resolve(run: Execution, request: ResolveCall, operator: str) -> Effects:
    """Apply an operator's decision to retry, skip or fail a call or an agent that blocks a halted run.

    The run stays halted until it is resumed, except that failing a call with no error edge ends the run.
    """
    check_json(request.reason, "reason")
    builder, frame = EffectsBuilder(run), run.frames.get(request.frame)
    if frame and frame.resolved == (request.attempt, request.resolution):
        return Effects()
    if not (frame and frame.attempt == request.attempt and resolutions_of(run, frame)):
        raise PlanRefusal(
            "nothing_to_resolve", "name the frame and attempt of a call or an agent that blocks a halted run"
        )
    builder.record(CallResolved(frame.number, request.resolution, operator, Remark(request.reason)))
    if request.resolution == "skip":
        builder.skip(frame)
    elif request.resolution == "fail":
        builder.fail(frame, StepFailed("failed_by_operator", request.reason))
        if frame.number in builder.run.blocked:
            builder.record(ExecutionEnded("failed"))
    return builder.advance()


def resolutions_of(run: Execution, frame: Frame) -> tuple[Resolution, ...]:
    """What an operator may decide about a frame: nothing, unless it is a call or an agent that blocks a halted run."""
    has_side_effects = run.program and isinstance(run.program.definitions[frame.node], Call | Agent)
    blocks_run = run.status == "halted" and frame.number in run.blocked
    return get_args(Resolution) if has_side_effects and blocks_run else ()


def is_resumable(run: Execution) -> bool:
    """Whether a resume would get any further, provided that the gates are open."""
    if run.status != "halted" or run.cause == "join_unsatisfiable":
        return False
    return not is_over_bounds(run) and all(_may_repeat(run, frame) for frame in blocked_frames(run))


def running_step(run: Execution, frame_number: int) -> Step:
    """Rebuild the step that was dispatched for a running frame, for a worker that claims it after a restart."""
    assert run.program is not None
    frame = run.frames[frame_number]
    return step_of(run, run.program, frame, frame.attempt, FrameReader(run, frame))


def executor_of(run: Execution, step: Step) -> str:
    """The executor that a worker must offer to be sent this step.

    The engine itself reads a loop's list and evaluates a structured predicate, unless they need a stored output.
    Any worker that does transforms can then do it.
    """
    assert run.program is not None
    if run.program.loop_of(step.node, run.frames[step.frame].item):
        return TRANSFORM_EXECUTOR
    return run.program.executors.get(step.node, TRANSFORM_EXECUTOR)
