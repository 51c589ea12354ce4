"""Runs: the requests that start and steer one, its snapshot, and its events."""

from datetime import datetime
from typing import Any, Literal, Self

from msgspec import UNSET, UnsetType
from msgspec.structs import replace

from memind_schemas.base import Event, Record, Request
from memind_schemas.execution import Execution, Gate, PlanExecution
from memind_schemas.fields import Count, Id, Label, WaitMs
from memind_schemas.validation import Validation

CODE_RUN = "code-run-v1"
PLAN_RUN = "plan-run-v1"
CONTROL_PLANE_ONLY = "[control-plane-only-v1]"
"""The instruction of every observe-only run and plan run: a fixed marker in place of the user's words."""

Engine = Literal["native", "orchestrator"]
RunStatus = Literal["waiting", "halted", "succeeded", "failed", "cancelled", "declined"]
TERMINAL_RUN_STATUSES: frozenset[RunStatus] = frozenset({"succeeded", "failed", "cancelled", "declined"})


class Workflow(Request):
    name: Label
    version: Literal[1]


class Policy(Request):
    side_effects_allowed: bool


class StartRun(Request):
    """Start a run. `runId` is the idempotency key: a repeat returns the run, anything else conflicts."""

    version: Literal["orchestrator-run-v1"]
    run_id: Id
    request_id: Id
    workflow: Workflow
    task_type: Label
    config_version: Count
    instruction: str
    policy: Policy
    execution: Execution | None = None
    plan: PlanExecution | UnsetType = UNSET

    @classmethod
    def observing(
        cls,
        run_id: str,
        task_type: str,
        *,
        request_id: str | None = None,
        workflow: str = CODE_RUN,
        config_version: int = 0,
    ) -> Self:
        """An observe-only run, which touches nothing and carries no user content."""
        return cls(
            version="orchestrator-run-v1",
            run_id=run_id,
            request_id=request_id or run_id,
            workflow=Workflow(workflow, 1),
            task_type=task_type,
            config_version=config_version,
            instruction=CONTROL_PLANE_ONLY,
            policy=Policy(side_effects_allowed=False),
        )

    @classmethod
    def active(
        cls, run_id: str, task_type: str, instruction: str, execution: Execution, **options: Any
    ) -> Self:
        """A run that an agent carries out, if every gate is open. `options` are those of `observing`."""
        return replace(
            cls.observing(run_id, task_type, **options),
            instruction=instruction,
            policy=Policy(side_effects_allowed=True),
            execution=execution,
        )

    @classmethod
    def of_plan(cls, run_id: str, plan: PlanExecution, task_type: str = "plan", **options: Any) -> Self:
        """An approved plan's one run. `options` are those of `observing`."""
        observing = cls.observing(run_id, task_type, workflow=PLAN_RUN, **options)
        return replace(observing, policy=Policy(side_effects_allowed=True), plan=plan)


class ResumeRun(Request):
    """Continue a halted run. Any other run is returned as it is."""

    run_id: Id


class CancelRun(Request):
    """Stop a run. One that has already ended is returned with its real outcome."""

    run_id: Id


class WithdrawRun(Request):
    """Decline a run whose job never started, even one that has not arrived yet."""

    run_id: Id


class WaitForRun(Request):
    """The run, as soon as it is no longer `waiting`, or as it is after `waitMs`."""

    run_id: Id
    wait_ms: WaitMs = 10_000


class Decision(Record):
    """Which engine runs the task, and which would have."""

    engine: Engine
    candidate_engine: Engine
    dry_run: bool
    handoff_allowed: bool
    reason: str
    closed_gates: tuple[Gate, ...] = ()
    version: Literal["workflow-execution-decision-v1"] = "workflow-execution-decision-v1"


class Gating(Record):
    """What an active run was judged by."""

    routing_version: int
    routing_position: int
    """Where in the log the routing and the gates' settings last changed."""
    executor: str
    tenant_id: str
    workspace: str
    explanations: tuple[str, ...]
    """For each closed gate, why it is closed."""


class PlanTerms(Record):
    plan_id: str
    digest: str
    queue_timeout_ms: int


class RunSnapshot(Record):
    run_id: str
    status: RunStatus
    reason: str | None
    job_id: str | None
    validation: Validation | None
    decision: Decision | None
    gating: Gating | None
    """Null for an observe-only run."""
    request_id: str | None
    """Like the next three, null for a run that was withdrawn before it arrived."""
    workflow: Workflow | None
    task_type: str | None
    config_version: int | None
    created_at: datetime
    updated_at: datetime
    revision: int
    position: int
    plan: PlanTerms | UnsetType = UNSET
    """Only a plan run has it. Its `jobId` is null, since each step is a job."""


class StartedRun(RunSnapshot, kw_only=True):
    created: bool


class Requester(Record):
    user_id: str
    fingerprint: str
    """The SHA-256 of the whole request, to tell a repeat from a conflict."""


class Instruction(Record):
    text: str


class RunValidated(Event):
    """The request is well formed and within its data policy."""

    TYPE = "workflow_run_validated"

    request_id: str
    workflow: Workflow
    task_type: str
    config_version: int
    node: Literal["validate_run"] = "validate_run"
    plan: PlanTerms | UnsetType = UNSET
    private: Requester | UnsetType = UNSET


class PlanBuilt(Event):
    """The run has its decision and its job."""

    TYPE = "workflow_plan_built"

    decision: Decision
    job_id: str | None
    node: Literal["build_plan"] = "build_plan"
    gating: Gating | UnsetType = UNSET
    traceparent: str | UnsetType = UNSET
    """The trace that the run's workers continue."""


class WorkspaceTaken(Event):
    """A plan run's first step was leased. The workspace is the run's until it ends."""

    TYPE = "workflow_workspace_taken"


class RunBegan(Event):
    """A plan run's first step started, so it can no longer be withdrawn."""

    TYPE = "workflow_run_began"


class RunHalted(Event):
    TYPE = "workflow_run_halted"

    cause: str


class RunResumed(Event):
    TYPE = "workflow_run_resumed"


class RunFinalized(Event):
    TYPE = "workflow_run_finalized"

    status: RunStatus
    reason: str | None = None
    node: Literal["finalize_run"] = "finalize_run"
    closed_gates: tuple[Gate, ...] | UnsetType = UNSET
    """The gates that closed while the run waited."""


class RunWithdrawn(Event):
    """A run was withdrawn before it arrived, so that it can never start."""

    TYPE = "workflow_run_withdrawn"


class RunAdmitted(Event):
    """It has a stream to itself, so that the engine reads an instruction only when a worker claims it."""

    TYPE = "workflow_run_admitted"

    private: Instruction | UnsetType = UNSET


class ValidationObserved(Event):
    TYPE = "workflow_validation_observed"

    validation: Validation


RunEvent = (
    RunValidated
    | PlanBuilt
    | WorkspaceTaken
    | RunBegan
    | RunHalted
    | RunResumed
    | RunFinalized
    | RunWithdrawn
    | ValidationObserved
)
