"""A run: its state, and the rules of its three nodes."""

import hashlib
from datetime import datetime

from msgspec import UNSET
from msgspec.structs import replace

from memind_domain.job import Job
from memind_domain.log.stream import Stream
from memind_domain.plan.digest import digest_of
from memind_domain.routing.gates import GateInput
from memind_schemas.base import Record
from memind_schemas.codec import encode
from memind_schemas.errors import Refusal
from memind_schemas.fields import MAX_INSTRUCTION_BYTES
from memind_schemas.jobs import AttemptEnded
from memind_schemas.plan.values import check_json
from memind_schemas.runs import (
    CONTROL_PLANE_ONLY,
    PLAN_RUN,
    TERMINAL_RUN_STATUSES,
    Decision,
    Gating,
    PlanBuilt,
    PlanTerms,
    Requester,
    RunBegan,
    RunEvent,
    RunFinalized,
    RunHalted,
    RunResumed,
    RunSnapshot,
    RunStatus,
    RunValidated,
    RunWithdrawn,
    StartRun,
    ValidationObserved,
    WorkspaceTaken,
)
from memind_schemas.validation import Validation

MAX_OBSERVATIONS = 100

OBSERVE_ONLY = Decision(
    engine="native", candidate_engine="native", dry_run=True, handoff_allowed=False, reason="observe_only"
)


class Run(Record):
    request: RunValidated | None
    """None for a run that was withdrawn before it arrived."""
    status: RunStatus = "waiting"
    reason: str | None = None
    decision: Decision | None = None
    gating: Gating | None = None
    job_id: str | None = None
    traceparent: str | None = None
    validations: tuple[Validation, ...] = ()
    has_workspace: bool = False
    began: bool = False
    """Like `has_workspace`, of a plan run. For a code run, its job says."""

    @property
    def plan(self) -> PlanTerms | None:
        return (self.request.plan or None) if self.request else None

    @property
    def has_steps(self) -> bool:
        """Whether it is a plan run that got through the gates."""
        return self.plan is not None and self.gating is not None and not self.gating.explanations

    @property
    def is_open(self) -> bool:
        return self.status not in TERMINAL_RUN_STATUSES

    @property
    def gate_input(self) -> GateInput:
        """Of an active run, in the engine: nothing else reads the user id."""
        request, gating = self.request, self.gating
        assert request and request.private and gating
        return GateInput(
            request.workflow.name,
            gating.executor,
            gating.tenant_id,
            request.private.user_id,
            gating.workspace,
        )


def stream_of(run_id: str) -> str:
    return f"run/{run_id}"


def admission_stream(run_id: str) -> str:
    return f"admission/{run_id}"


def validate(request: StartRun) -> RunValidated:
    validated = RunValidated(request.request_id, request.workflow, request.task_type, request.config_version)
    if request.plan or request.workflow.name == PLAN_RUN:
        return _validate_plan_run(request, validated)
    if request.policy.side_effects_allowed != (request.execution is not None):
        raise Refusal(
            "invalid_request", "execution: send it if, and only if, policy.sideEffectsAllowed is true"
        )
    if request.execution is None:
        if request.instruction != CONTROL_PLANE_ONLY:
            raise Refusal(
                "invalid_request",
                f'instruction: an observe-only run carries no user content; send "{CONTROL_PLANE_ONLY}"',
            )
        return validated
    if len(request.instruction.encode()) > MAX_INSTRUCTION_BYTES:
        raise Refusal("too_large", f"instruction: it is over the limit of {MAX_INSTRUCTION_BYTES} bytes")
    if request.instruction.strip() in ("", CONTROL_PLANE_ONLY) or "\0" in request.instruction:
        raise Refusal("invalid_request", "instruction: an active run needs its real instruction, without NUL")
    fingerprint = hashlib.sha256(encode(request)).hexdigest()
    return replace(validated, private=Requester(request.execution.subject.user_id, fingerprint))


def _validate_plan_run(request: StartRun, validated: RunValidated) -> RunValidated:
    plan = request.plan
    if not plan or request.workflow.name != PLAN_RUN or request.execution:
        raise Refusal("invalid_request", f"plan: send it, and no execution, if the workflow is {PLAN_RUN}")
    if not request.policy.side_effects_allowed:
        raise Refusal("invalid_request", "policy.sideEffectsAllowed: a plan has no dry run; send true")
    if request.instruction != CONTROL_PLANE_ONLY:
        raise Refusal(
            "invalid_request",
            f'instruction: a plan run does only what was approved; send "{CONTROL_PLANE_ONLY}"',
        )
    check_json(plan.input, "plan.input")
    terms = PlanTerms(plan.plan_id, plan.digest, plan.queue_timeout_ms)
    return replace(validated, plan=terms, private=Requester(plan.user_id, digest_of(request)))


def check_repeat(run: Run, request: RunValidated) -> None:
    if run.request not in (None, request):
        raise Refusal(
            "idempotency_conflict", "runId: this id was started with a different request; use a new one"
        )


def conclusion(job: Job, ending: AttemptEnded) -> RunFinalized:
    """How a run ends when its job does. Only `declined` lets Native take over, so it means that nothing ran."""
    if job.status == "succeeded":
        return RunFinalized("succeeded")
    if job.status == "cancelled" and (job.ever_started or job.reason == "cancel_requested"):
        return RunFinalized("cancelled", job.reason)
    if job.ever_started:
        return RunFinalized("failed", job.reason)
    return RunFinalized("declined", job.reason, closed_gates=ending.closed_gates or UNSET)


def observe(run: Run, validation: Validation) -> list[RunEvent]:
    if validation in run.validations:
        return []
    if any(earlier.observation_id == validation.observation_id for earlier in run.validations):
        raise Refusal(
            "idempotency_conflict", "observationId: this id was recorded with other content; use a new one"
        )
    if len(run.validations) >= MAX_OBSERVATIONS:
        raise Refusal("too_large", f"runId: a run holds at most {MAX_OBSERVATIONS} validation observations")
    return [ValidationObserved(validation)]


def evolve(run: Run | None, event: RunEvent, time: datetime) -> Run:
    if isinstance(event, RunValidated):
        return Run(event)
    if isinstance(event, RunWithdrawn):
        return Run(None, decision=replace(OBSERVE_ONLY, dry_run=False))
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
            return replace(run, status=event.status, reason=event.reason, decision=back_to_native)
        case RunFinalized():
            return replace(run, status=event.status, reason=event.reason)
        case ValidationObserved():
            return replace(run, validations=(*run.validations, event.validation))
        case WorkspaceTaken():
            return replace(run, has_workspace=True)
        case RunBegan():
            return replace(run, began=True)
        case RunHalted():
            return replace(run, status="halted", reason=event.cause)
        case RunResumed():
            return replace(run, status="waiting", reason=None)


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
    )
