"""The events and snapshot of a plan's execution. Events name frames by number, because routes can be long."""

from typing import Literal

from msgspec import UNSET, UnsetType

from memind_schemas.base import Event, Record
from memind_schemas.plan.content import Content
from memind_schemas.plan.events import Remark
from memind_schemas.plan.outputs import Output
from memind_schemas.plan.requests import Resolution
from memind_schemas.plan.steps import FailureCode
from memind_schemas.runs import RunStatus

FrameStatus = Literal[
    "waiting", "pending", "queued", "delayed", "running", "indeterminate", "done", "failed", "skipped"
]
HaltCause = Literal[
    "node_failed",
    "process_death",
    "budget_exhausted",
    "join_unsatisfiable",
    "gate_closed",
    "authority_revoked",
    "operator_stop",
    "queue_timeout",
]


class FrameSnapshot(Record):
    frame: int
    node: str
    status: FrameStatus
    attempt: int
    failure: FailureCode | None
    item: int | None = None
    """For one call of a `forEach`, its index in the list."""


class WorkspaceHolder(Record):
    """What keeps a run out of its workspace: another run, or a hold that a job left."""

    kind: Literal["run", "halted_run", "hold"]
    run_id: str | None = None
    job_id: str | None = None


class ExecutionSnapshot(Record):
    run_id: str
    plan_id: str
    digest: str
    status: RunStatus
    cause: HaltCause | None
    steps: int
    nodes: dict[str, FrameStatus]
    blocked: tuple[FrameSnapshot, ...]
    """The failed or indeterminate frames that block the run."""
    position: int = 0
    workspace_held_by: WorkspaceHolder | None = None
    """Set while its nodes are `queued` behind something, and only by `GET /v1/runs/{runId}/execution`."""


class Barrier(Record):
    fork: int
    """The number of the fork's frame. Each run of a fork has its own barrier."""
    awaits: int


class EdgeTaken(Record, omit_defaults=True):
    edge: str
    to: str
    barrier: Barrier | None = None


class ExecutionStarted(Event):
    """It includes the plan's content, so that the execution can be replayed from its own stream alone."""

    TYPE = "plan_execution_started"

    run_id: str
    plan_id: str
    digest: str
    entry: str
    private: Content | UnsetType = UNSET
    queued: bool = False
    """Its steps are queued until `ExecutionDequeued`. False in older logs, which lack that event."""


class ExecutionDequeued(Event):
    """A step was leased, so the run has its workspace."""

    TYPE = "plan_execution_dequeued"


class HaltExpired(Event):
    """The run has been halted for `maxHaltMs`, and gives up its workspace. A resume queues for it again."""

    TYPE = "plan_halt_expired"


class StepDispatched(Event):
    TYPE = "plan_step_dispatched"

    frame: int
    job_id: str


class StepLost(Event):
    TYPE = "plan_step_lost"

    frame: int
    status: Literal["pending", "indeterminate"]


class FrameSucceeded(Event):
    TYPE = "plan_frame_succeeded"

    frame: int
    edges: tuple[EdgeTaken, ...]
    size: int
    private: Output | UnsetType = UNSET


class FrameFailed(Event):
    """If `edges` is empty, the failure blocks the run, unless it `ends_loop`."""

    TYPE = "plan_frame_failed"

    frame: int
    edges: tuple[EdgeTaken, ...]
    code: FailureCode
    private: Remark | UnsetType = UNSET
    ends_loop: bool = False
    """The frame is an item of a `forEach` that has an error edge. No further item starts."""


class LoopStarted(Event):
    """A `forEach` has its list, as items `{value}`. Each element gets a frame, `maxConcurrent` at a time."""

    TYPE = "plan_loop_started"

    frame: int
    count: int
    max_concurrent: int
    size: int
    private: Output | UnsetType = UNSET


class FrameDelayed(Event):
    """A wait began or, with a `code`, a failed call will be retried. The delay counts from the event's time."""

    TYPE = "plan_frame_delayed"

    frame: int
    delay_ms: int
    code: FailureCode | None = None
    private: Remark | UnsetType = UNSET


class DelayEnded(Event):
    TYPE = "plan_delay_ended"

    frame: int


class StepsExhausted(Event):
    """Going on would pass `maxSteps`, so the run starts nothing more."""

    TYPE = "plan_steps_exhausted"


class FrameSkipped(Event):
    TYPE = "plan_frame_skipped"

    frame: int
    edges: tuple[EdgeTaken, ...]


class CallResolved(Event):
    TYPE = "plan_call_resolved"

    frame: int
    resolution: Resolution
    decided_by: str
    private: Remark | UnsetType = UNSET


class HaltRequested(Event):
    """Nothing more is dispatched. The run halts once its running steps have ended."""

    TYPE = "plan_halt_requested"

    cause: HaltCause


class CancelRequested(Event):
    TYPE = "plan_cancel_requested"


class ExecutionHalted(Event):
    TYPE = "plan_execution_halted"

    cause: HaltCause


class ExecutionResumed(Event):
    TYPE = "plan_execution_resumed"

    retried: tuple[int, ...]


class ExecutionEnded(Event):
    TYPE = "plan_execution_ended"

    status: Literal["succeeded", "failed", "cancelled"]


ExecutionEvent = (
    ExecutionStarted
    | StepDispatched
    | StepLost
    | FrameSucceeded
    | FrameFailed
    | FrameSkipped
    | ExecutionDequeued
    | HaltExpired
    | LoopStarted
    | FrameDelayed
    | DelayEnded
    | StepsExhausted
    | CallResolved
    | HaltRequested
    | CancelRequested
    | ExecutionHalted
    | ExecutionResumed
    | ExecutionEnded
)
