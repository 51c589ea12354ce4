"""Runs: the commands that start and control a run, its snapshot, and its events."""

from datetime import datetime
from typing import Any, Literal, Self

from msgspec import UNSET, UnsetType
from msgspec.structs import replace

from memind_schemas.base import Event, Record, Request
from memind_schemas.execution import Execution, Gate, PlanExecution
from memind_schemas.fields import Count, Id, Label, WaitMs
from memind_schemas.results import AttemptUsage, CheckResult, FileChange, Usage
from memind_schemas.validation import Validation, Verdict

CODE_RUN = "code-run-v1"
PLAN_RUN = "plan-run-v1"
CONTROL_PLANE_ONLY = "[control-plane-only-v1]"
"""The instruction of every observe-only run and plan run: a fixed marker instead of the user's text."""

Engine = Literal["native", "orchestrator"]
RunStatus = Literal["waiting", "halted", "succeeded", "failed", "cancelled", "declined"]
TERMINAL_RUN_STATUSES: frozenset[RunStatus] = frozenset({"succeeded", "failed", "cancelled", "declined"})

DoubtResolution = Literal["succeeded", "failed", "native", "resume"]
"""An operator's decision on a run in doubt. `failed` keeps Native from running it. `native` and `resume` both say
that it had no effect: the first gives it to Native, and the second lets it go on."""


class Workflow(Request):
    name: Label
    version: Literal[1]


class Policy(Request):
    side_effects_allowed: bool


class StartRun(Request):
    """Start a run.

    `runId` is the idempotency key: the same request returns the run again, and a different one conflicts.
    """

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
        """Build the request for an observe-only run, which has no side effects and carries no user content."""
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
        """Build the request for a run that an agent carries out if every gate is open.

        `options` are as for `observing`.
        """
        return replace(
            cls.observing(run_id, task_type, **options),
            instruction=instruction,
            policy=Policy(side_effects_allowed=True),
            execution=execution,
        )

    @classmethod
    def of_plan(cls, run_id: str, plan: PlanExecution, task_type: str = "plan", **options: Any) -> Self:
        """Build the request that runs an approved plan. A plan runs only once. `options` are as for `observing`."""
        observing = cls.observing(run_id, task_type, workflow=PLAN_RUN, **options)
        return replace(observing, policy=Policy(side_effects_allowed=True), plan=plan)


class ResumeRun(Request):
    """Resume a halted run. A run in any other status is returned unchanged."""

    run_id: Id


class CancelRun(Request):
    """Cancel a run. A run that has already ended is returned with the outcome that it had."""

    run_id: Id


class WithdrawRun(Request):
    """Decline a run whose job has not started. This works even before the run's start request arrives.

    A run that was only observed is left as it is, and answered as `declined` with the reason `observe_only`.
    """

    run_id: Id


class SettleRun(Request):
    """Learn which engine has a task that was handed over. Waits until the run has ended, or for at most `waitMs`."""

    run_id: Id
    withdraw: bool = True
    """First decline the run if its job has not started, even if its start request has not arrived. Send false only
    if `run.start` was answered with success."""
    wait_ms: WaitMs = 10_000


class WaitForRun(Request):
    """Wait until the run is no longer `waiting`, or for at most `waitMs`, and return it."""

    run_id: Id
    wait_ms: WaitMs = 10_000


class GetResult(Request):
    """Get what a run's agent did and what it cost. For a run that has not ended, it is what is known so far."""

    run_id: Id


class Decision(Record):
    """Which engine runs the task (`engine`), and which one routing selected (`candidateEngine`)."""

    engine: Engine
    candidate_engine: Engine
    dry_run: bool
    handoff_allowed: bool
    reason: str
    closed_gates: tuple[Gate, ...] = ()
    version: Literal["workflow-execution-decision-v1"] = "workflow-execution-decision-v1"


class Gating(Record):
    """The inputs with which the gates evaluated an active run."""

    routing_version: int
    routing_position: int
    """The log position of the latest change to the routing or the gate settings."""
    executor: str
    tenant_id: str
    workspace: str
    explanations: tuple[str, ...]
    """For each closed gate, why it is closed."""


class PlanTerms(Record):
    """The plan that a plan run executes, and how long its steps may wait for a worker."""

    plan_id: str
    digest: str
    queue_timeout_ms: int


class RunSnapshot(Record):
    """The current state of a run."""

    run_id: str
    status: RunStatus
    reason: str | None
    job_id: str | None
    validation: Validation | None
    decision: Decision | None
    gating: Gating | None
    """Null for an observe-only run."""
    request_id: str | None
    """Null for a run that was withdrawn before it arrived, as are `workflow`, `taskType` and `configVersion`."""
    workflow: Workflow | None
    task_type: str | None
    config_version: int | None
    created_at: datetime
    updated_at: datetime
    revision: int
    position: int
    plan: PlanTerms | UnsetType = UNSET
    """Present only for a plan run. Such a run has no `jobId`, because each of its steps is a job."""
    native_may_run: bool = False
    """The run has ended without any effect, and the user did not cancel it, so Native may run the task."""
    in_doubt: bool | UnsetType = UNSET
    """Present, and true, while the run waits for an operator because it may have run before a restore."""


class StartedRun(RunSnapshot, kw_only=True):
    created: bool


class ValidatedRun(RunSnapshot, kw_only=True):
    verdict: Verdict
    """The verdict of this request's observation. After a repeat, `validation` may show a later one."""


class Settlement(Record):
    """Which engine has a task that was handed over."""

    run: RunSnapshot
    position: int
    decision: Decision | None = None
    """Null until the run has ended: ask again. Native must run the task if `engine` is `native`, and only then."""
    cause: str | None = None
    """Why the task went back to Native, such as `queue_timeout` or `verify_failed`."""
    observe_as: str | None = None
    """Set for a declined run. Observe its task like any other that stays on Native, under this run id."""


class RunResult(Record):
    """What a run's agent did, and what it cost. `summary`, `filesChanged` and `conflicts` are private."""

    run_id: str
    status: RunStatus
    reason: str | None
    native_may_run: bool
    position: int
    attempt: int | None = None
    """The attempt that `summary`, `filesChanged` and `checks` describe. Null if the latest made no report."""
    summary: str | None = None
    """The agent's last message."""
    files_changed: tuple[FileChange, ...] = ()
    """Only the first ones, if there are many. They are in the workspace only if `applied` is true."""
    files_changed_count: int = 0
    checks: tuple[CheckResult, ...] = ()
    usage: Usage | None = None
    """The sum of `attemptUsage`. Null if no attempt has reported any."""
    attempt_usage: tuple[AttemptUsage, ...] = ()
    committed: bool = False
    applied: bool = False
    """Every committed change has been applied to the workspace."""
    conflicts: tuple[str, ...] = ()
    """Paths that were not applied because someone else had changed them. Only the first ones, if there are many."""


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
    proposal: bool | UnsetType = UNSET
    session_bucket: int | UnsetType = UNSET
    synthetic: bool | UnsetType = UNSET


class PlanBuilt(Event):
    """The engine made the run's routing decision and, if it has one, chose its job's id."""

    TYPE = "workflow_plan_built"

    decision: Decision
    job_id: str | None
    node: Literal["build_plan"] = "build_plan"
    gating: Gating | UnsetType = UNSET
    traceparent: str | UnsetType = UNSET
    """The W3C trace context that the run's workers continue."""


class WorkspaceTaken(Event):
    """A plan run's first step was leased. The run keeps the workspace to itself until it ends."""

    TYPE = "workflow_workspace_taken"


class WorkspaceFreed(Event):
    """A plan run that has been halted for too long no longer has its workspace."""

    TYPE = "workflow_workspace_freed"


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
    native_may_run: bool | UnsetType = UNSET
    """Set for a run that started, but had no effect. A declined run does not need it."""
    usage: Usage | UnsetType = UNSET

    @property
    def falls_back(self) -> bool:
        """Whether this ending lets Native run the task."""
        return self.status == "declined" or self.native_may_run is True


class FallbackDeferred(Event):
    """The run would go back to Native, but a committed job is being applied to its workspace.

    It stays `waiting` until that job ends, and then ends with `ending`.
    """

    TYPE = "workflow_fallback_deferred"

    ending: RunFinalized


class RunWithdrawn(Event):
    """A run was withdrawn before it arrived, so that it can never start."""

    TYPE = "workflow_run_withdrawn"


class RunDoubted(Event):
    """The run may have gone on in a part of the log that was lost. A run that the log lacks begins with this."""

    TYPE = "workflow_run_doubted"


class DoubtResolved(Event):
    TYPE = "workflow_doubt_resolved"

    resolution: DoubtResolution
    reason: str


class RunAdmitted(Event):
    """An active run passed the gates. `private` holds its instruction.

    This event has its own stream, so that the engine loads the instruction only when a worker claims the job.
    """

    TYPE = "workflow_run_admitted"

    private: Instruction | UnsetType = UNSET


class ValidationObserved(Event):
    TYPE = "workflow_validation_observed"

    validation: Validation


RunEvent = (
    RunValidated
    | PlanBuilt
    | WorkspaceTaken
    | WorkspaceFreed
    | RunBegan
    | RunHalted
    | RunResumed
    | RunFinalized
    | FallbackDeferred
    | RunWithdrawn
    | RunDoubted
    | DoubtResolved
    | ValidationObserved
)
