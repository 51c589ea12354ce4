"""Describes a run's progress for people: what it waits for, and the state of each step."""

from collections.abc import Collection

from memind_domain import job
from memind_domain.plan.execution.decide import is_resumable, resolutions_of
from memind_domain.plan.execution.frames import Frame
from memind_domain.plan.execution.state import Execution, blocked_frames, halt_expiry, status_of
from memind_domain.plan.quoting import quote_name
from memind_domain.plan.references import as_text
from memind_domain.wording import first_few
from memind_schemas.codec import encode
from memind_schemas.plan.execution import HaltCause, WorkspaceHolder
from memind_schemas.plan.outputs import Output
from memind_schemas.plan.progress import RunSteps, StepReport
from memind_schemas.plan.steps import FailureCode

_PREVIEW_CHARACTERS = 1000
_MAX_BLOCKED = 20
_MAX_NAMED = 3
_PAGE_STEPS = 100
_PAGE_BYTES = 256 * 1024

HALTS: dict[HaltCause, str] = {
    "node_failed": "A step failed.",
    "process_death": "A worker was lost during a step.",
    "budget_exhausted": "It has reached its bounds.",
    "join_unsatisfiable": "A join waits for an edge that can no longer fire.",
    "gate_closed": "A gate closed, and must be opened.",
    "operator_stop": "There was an emergency stop, which must be lifted.",
    "authority_revoked": "One of its tools changed in the catalogue, and must be restored.",
    "queue_timeout": "A step waited too long for a worker, or for the workspace.",
}
_FAILURES: dict[FailureCode, str] = {
    "missing_value": "a value that it reads is missing",
    "several_items": "a reference without `select` met several items",
    "invalid_value": "a value did not meet its constraint",
    "outside_authority": "its arguments are outside the approved authority",
    "invalid_arguments": "its arguments are not valid",
    "unavailable": "something that it needs was unavailable",
    "tool_error": "the tool reported an error",
    "model_error": "the model gave no usable answer",
    "transform_error": "the text could not be transformed",
    "predicate_unevaluatable": "its predicate could not be evaluated",
    "output_schema_violation": "its result is not as declared",
    "timeout": "it took too long",
    "too_large": "its input or result is too large",
    "failed_by_operator": "an operator chose to fail it",
    "verify_failed": "the agent's changes did not pass a check",
    "no_changes": "the agent changed nothing",
    "apply_incomplete": "some of the agent's changes were not applied",
    "agent_error": "the agent's job did not succeed",
}
_STATES = {
    "pending": "Has not started.",
    "queued": "Waits for a worker, or for the workspace.",
    "running": "Running.",
    "indeterminate": "Its worker was lost during the call, so nobody knows whether it took effect.",
    "skipped": "Skipped. It has no result.",
    "waiting": "Waits for its other edges.",
    "delayed": "Waits for its time to pass.",
    "done": "Done.",
}


def progress(
    run: Execution, unstarted: Collection[int], holder: WorkspaceHolder | None, after: int, position: int
) -> RunSteps:
    """A page of a run's steps. `unstarted` are the running frames whose jobs no worker has started yet."""
    page: list[StepReport] = []
    size, count = 0, len(run.frames)
    while after + len(page) < count and len(page) < _PAGE_STEPS and size < _PAGE_BYTES:
        page.append(_report(run, run.frames[after + len(page)], unstarted))
        size += len(encode(page[-1]))
    return RunSteps(
        run_id=run.run_id,
        plan_id=run.plan_id,
        status=run.status,
        cause=run.cause,
        summary=_summary(run, unstarted, holder),
        resumable=is_resumable(run),
        workspace_held_by=holder,
        frees_workspace_at=halt_expiry(run),
        blocked=tuple(_report(run, frame, ()) for frame in blocked_frames(run)[:_MAX_BLOCKED]),
        steps=tuple(page),
        step_count=count,
        next_cursor=after + len(page) if after + len(page) < count else None,
        position=position,
    )


def _summary(run: Execution, unstarted: Collection[int], holder: WorkspaceHolder | None) -> str:
    if not run.is_open:
        return "The run was cancelled." if run.status == "cancelled" else f"The run {run.status}."
    if run.cause and run.status == "halted":
        return _halt_summary(run, run.cause)
    if holder:
        return f"Queued: {_describe_holder(holder)}."
    if run.cancel_requested or run.cause or run.blocked:
        outcome = "ends" if run.cancel_requested else "halts"
        return f"Waits for {_names(run, run.running)} to end, and then {outcome}."
    if started := [number for number in run.running if number not in unstarted]:
        return f"Running {_names(run, started)}."
    if unstarted:
        return f"Waits for a worker to start {_names(run, unstarted)}."
    return f"Waits for the delay of {_names(run, list(run.delayed))} to pass."


def _describe_holder(holder: WorkspaceHolder) -> str:
    match holder.kind:
        case "hold":
            return f"the workspace is held, because job {quote_name(holder.job_id or '')} may still be at work there"
        case "halted_run":
            return f"run {quote_name(holder.run_id or '')} is halted, and still has the workspace"
        case "run":
            return f"run {quote_name(holder.run_id or '')} has the workspace"


def _halt_summary(run: Execution, cause: HaltCause) -> str:
    undecided = [frame.number for frame in blocked_frames(run) if resolutions_of(run, frame)]
    if is_resumable(run):
        remedy = f"A resume tries {_names(run, run.blocked)} again." if run.blocked else "It can be resumed."
    elif undecided and cause != "budget_exhausted":
        remedy = f"An operator must retry, skip or fail {_names(run, undecided)}, and then resume the run."
    else:
        remedy = "It cannot go on, so cancel it."
    return f"Halted. {HALTS[cause]} {remedy}"


def _names(run: Execution, numbers: Collection[int]) -> str:
    return first_few(sorted(numbers), _MAX_NAMED, lambda number: run.frames[number].name, "; ")


def _report(run: Execution, frame: Frame, unstarted: Collection[int]) -> StepReport:
    status = "queued" if frame.number in unstarted else status_of(run, frame)
    output = None if frame.loop else frame.output  # a loop's items have their own reports
    stored = output.stored if output else None
    result = _as_text(output) if output else None
    agent = run.program.agents.get(frame.node) if run.program else None
    return StepReport(
        frame=frame.number,
        attempt=frame.attempt,
        node=frame.node,
        item=frame.item,
        name=frame.name,
        status=status,
        summary=_step_summary(frame, is_agent=agent is not None) or _STATES[status],
        failure=frame.failure,
        error=frame.error,
        result=result and result[:_PREVIEW_CHARACTERS],
        truncated=bool(stored) or len(result or "") > _PREVIEW_CHARACTERS,
        artifact=stored.artifact if stored else None,
        job_id=job.step_id(run.run_id, frame.number, frame.attempt) if frame.attempt else None,
        delayed_until=run.delayed.get(frame.number) if run.is_open else None,
        resolutions=resolutions_of(run, frame),
        executor=agent.executor if agent else None,
    )


def _step_summary(frame: Frame, *, is_agent: bool) -> str | None:
    """None if there is nothing to add to the frame's status."""
    if frame.status == "skipped":
        return None
    if frame.failure:
        failed = f"Failed: {_FAILURES[frame.failure]}."
        if frame.status == "delayed":
            return f"{failed} It will be tried again."
        return f"{failed} The run took its error edge." if frame.edges else failed
    if frame.loop:
        return f"{frame.loop.ended} of {frame.loop.count} items have ended."
    if frame.output and is_agent:
        count = frame.output.items[0]["filesChangedCount"]
        return f"Done. It changed {count} file{'' if count == 1 else 's'}."
    if frame.output and frame.output.verdict:
        return f"Done. The verdict was {frame.output.verdict}."
    return None


def _as_text(output: Output) -> str | None:
    if output.stored:
        return output.stored.preview
    match output.items:
        case ():
            return output.artifact
        case [{"value": value} as item] if len(item) == 1:
            return as_text(value)
        case [item]:
            return encode(item).decode()
    return encode(output.items).decode()
