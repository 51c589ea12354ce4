"""The reply to `run.steps`: a plan's run as a person needs to see it."""

from datetime import datetime

from memind_schemas.base import Record
from memind_schemas.execution import ArtifactRef
from memind_schemas.plan.execution import FrameStatus, HaltCause, WorkspaceHolder
from memind_schemas.plan.requests import Resolution
from memind_schemas.plan.steps import FailureCode
from memind_schemas.runs import RunStatus


class StepReport(Record):
    """One run of a node, or one item of its loop."""

    frame: int
    attempt: int
    node: str
    item: int | None
    name: str
    """The node, with its item if it has one, such as `edit, item 3`."""
    status: FrameStatus
    summary: str
    """Its state in one sentence. It never quotes a result or an error."""
    failure: FailureCode | None
    error: str | None
    result: str | None
    """The beginning of its result, as text."""
    truncated: bool
    """Whether `result` is only a part. `plan.results`, or else `artifact`, has the whole."""
    artifact: ArtifactRef | None
    """The stored output, if it was too large for the log."""
    job_id: str | None
    """The job of its latest attempt."""
    delayed_until: datetime | None
    resolutions: tuple[Resolution, ...]
    """What `run.resolve` accepts for it now."""
    executor: str | None = None
    """Set for an agent node, whose job has live output, checks and a diff."""


class RunSteps(Record):
    run_id: str
    plan_id: str
    status: RunStatus
    cause: HaltCause | None
    summary: str
    """What the run is doing or waits for, and what an operator can do about it."""
    resumable: bool
    """Whether `run.resume` would get any further, provided that the gates are open."""
    workspace_held_by: WorkspaceHolder | None
    frees_workspace_at: datetime | None
    blocked: tuple[StepReport, ...]
    """The first 20 steps that block the run. Every page has them."""
    steps: tuple[StepReport, ...]
    """In the order in which they were opened."""
    step_count: int
    next_cursor: int | None
    position: int
