"""A run's state, and the fold of its events."""

from datetime import datetime

from msgspec import UNSET
from msgspec.structs import replace

from memind_domain.log.stream import Stream, StreamKind, keep_latest
from memind_domain.routing.gates import GateInput
from memind_schemas.base import Record
from memind_schemas.runs import (
    TERMINAL_RUN_STATUSES,
    Decision,
    DoubtResolution,
    DoubtResolved,
    FallbackDeferred,
    Gating,
    PlanBuilt,
    PlanTerms,
    RunAdmitted,
    RunBegan,
    RunDoubted,
    RunEvent,
    RunFinalized,
    RunHalted,
    RunResumed,
    RunSnapshot,
    RunStatus,
    RunValidated,
    RunWithdrawn,
    ValidationObserved,
    WorkspaceFreed,
    WorkspaceTaken,
)
from memind_schemas.validation import Validation

OBSERVE_ONLY = Decision(
    engine="native", candidate_engine="native", dry_run=True, handoff_allowed=False, reason="observe_only"
)


class Run(Record):
    """The state of a run: observe-only, a code run (one job), or a plan run (a job for each step)."""

    request: RunValidated | None
    """None for a run that was withdrawn before it arrived, or that a restored log lacks."""
    status: RunStatus = "waiting"
    reason: str | None = None
    decision: Decision | None = None
    gating: Gating | None = None
    job_id: str | None = None
    traceparent: str | None = None
    validations: tuple[Validation, ...] = ()
    has_workspace: bool = False
    """Plan runs only: whether a step has been leased, which locks the workspace until the run ends or frees it."""
    began: bool = False
    """Plan runs only: whether a step has started. For a code run, see `Job.ever_started`."""
    deferred_ending: RunFinalized | None = None
    """The run's ending, held back while it is in doubt or a committed job is applied to its workspace."""
    native_may_run: bool = False
    in_doubt: bool = False
    resolution: DoubtResolution | None = None
    """The operator's latest decision about it."""

    @property
    def plan(self) -> PlanTerms | None:
        return (self.request.plan or None) if self.request else None

    @property
    def has_steps(self) -> bool:
        """Whether it is a plan run that passed the gates."""
        return self.plan is not None and self.gating is not None and not self.gating.explanations

    @property
    def has_failed_validation(self) -> bool:
        return any(validation.verdict == "failed" for validation in self.validations)

    @property
    def is_open(self) -> bool:
        return self.status not in TERMINAL_RUN_STATUSES

    @property
    def is_active(self) -> bool:
        """Whether it may still run something, and so counts against the admission limits."""
        return self.is_open and self.deferred_ending is None and self.request is not None

    @property
    def gate_input(self) -> GateInput:
        """What the gates check for this active run. It needs the private user id, which only the engine reads."""
        request, gating = self.request, self.gating
        assert request and request.private and gating
        return GateInput(
            request.workflow.name,
            gating.executor,
            gating.tenant_id,
            request.private.user_id,
            gating.workspace,
        )


def evolve(run: Run | None, event: RunEvent, time: datetime) -> Run:
    if isinstance(event, RunValidated):
        return Run(event)
    if isinstance(event, RunWithdrawn):
        return Run(None, decision=replace(OBSERVE_ONLY, dry_run=False))
    if isinstance(event, RunDoubted):
        return replace(run or Run(None), in_doubt=True)
    assert run is not None
    match event:
        case PlanBuilt():
            return replace(
                run,
                decision=event.decision,
                job_id=event.job_id,
                gating=event.gating or None,
                traceparent=event.traceparent or None,
            )
        case RunFinalized(status="declined") if run.decision:
            closed = event.closed_gates or run.decision.closed_gates
            back_to_native = replace(
                run.decision,
                engine="native",
                handoff_allowed=False,
                reason=event.reason or "declined",
                closed_gates=closed,
            )
            return _ended(replace(run, decision=back_to_native), event)
        case RunFinalized():
            return _ended(run, event)
        case FallbackDeferred():
            return replace(run, status="waiting", reason=None, deferred_ending=event.ending)
        case ValidationObserved():
            return replace(run, validations=(*run.validations, event.validation))
        case DoubtResolved():
            return replace(run, in_doubt=False, resolution=event.resolution)
        case WorkspaceTaken():
            return replace(run, has_workspace=True)
        case WorkspaceFreed():
            return replace(run, has_workspace=False)
        case RunBegan():
            return replace(run, began=True)
        case RunHalted():
            return replace(run, status="halted", reason=event.cause)
        case RunResumed():
            return replace(run, status="waiting", reason=None)


def _ended(run: Run, event: RunFinalized) -> Run:
    return replace(
        run,
        status=event.status,
        reason=event.reason,
        native_may_run=event.falls_back,
        deferred_ending=None,
        in_doubt=False,
    )


KIND = StreamKind[Run, RunEvent]("run", evolve)
stream_of = KIND.stream_of

ADMISSION_KIND = StreamKind[RunAdmitted, RunAdmitted]("admission", keep_latest)
"""An admitted run's instruction has its own stream, so the engine loads it only when a worker claims the job."""
admission_stream = ADMISSION_KIND.stream_of


def snapshot(stream: Stream[Run]) -> RunSnapshot:
    run, request = stream.state, stream.state.request
    return RunSnapshot(
        run_id=stream.key,
        status=run.status,
        reason=run.reason,
        job_id=run.job_id,
        validation=run.validations[-1] if run.validations else None,
        decision=run.decision,
        gating=run.gating,
        request_id=request.request_id if request else None,
        workflow=request.workflow if request else None,
        task_type=request.task_type if request else None,
        config_version=request.config_version if request else None,
        created_at=stream.created_at,
        updated_at=stream.updated_at,
        revision=stream.sequence,
        position=stream.position,
        plan=request.plan if request else UNSET,
        native_may_run=run.native_may_run,
        in_doubt=run.in_doubt or UNSET,
    )
