"""A run's rules: which requests are valid, what the gates' result records, and how a run ends."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from datetime import timedelta

from msgspec import UNSET, to_builtins
from msgspec.structs import replace

from memind_domain import routing
from memind_domain.job import Job
from memind_domain.log.stream import Stream
from memind_domain.plan.digest import digest_of
from memind_domain.routing import Routing, Selection, gates
from memind_domain.run.state import Run
from memind_schemas.codec import encode
from memind_schemas.erasure import Erased
from memind_schemas.errors import Refusal
from memind_schemas.fields import MAX_INSTRUCTION_BYTES
from memind_schemas.jobs import AttemptEnded
from memind_schemas.plan.execution import HaltCause
from memind_schemas.plan.values import check_json
from memind_schemas.portal import HandoffConcluded
from memind_schemas.runs import (
    CONTROL_PLANE_ONLY,
    PLAN_RUN,
    Decision,
    Gating,
    PlanBuilt,
    PlanTerms,
    Requester,
    RunEvent,
    RunFinalized,
    RunHalted,
    RunResumed,
    RunStatus,
    RunValidated,
    StartRun,
    ValidationObserved,
)
from memind_schemas.validation import Check, ObserveValidation, Validation, Verdict

MAX_OBSERVATIONS = 100

_HASHED_ONLY_IF_SET = {
    "apply": True,
    "allowNoChanges": False,
    "allowTestChanges": False,
    "maxTokens": None,
    "maxCostUsd": None,
}
"""Fields of `execution`, with their defaults, that the oldest stored fingerprints do not cover. Add new ones."""

_REASON_BY_EXECUTION_STATUS = {"failed": "failed_by_operator", "cancelled": "cancel_requested"}


def validate(request: StartRun) -> RunValidated:
    """Check a start request, and return the run's first event."""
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
    requester = Requester(request.execution.subject.user_id, _fingerprint(request))
    bucket = request.execution.session_bucket
    return replace(
        validated,
        private=requester,
        proposal=UNSET if request.execution.apply else True,
        session_bucket=UNSET if bucket is None else bucket,
        synthetic=request.execution.synthetic or UNSET,
    )


def _fingerprint(request: StartRun) -> str:
    """Hash a code run's request, without what does not change its meaning."""
    fields = to_builtins(request)
    execution = fields["execution"]
    for name, default in _HASHED_ONLY_IF_SET.items():
        if execution[name] == default:
            del execution[name]
    for artifact in execution["inputArtifacts"]:
        artifact.pop("attempt", None)
    return hashlib.sha256(encode(fields)).hexdigest()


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
    """A run id may be started again only with the same request."""
    if run.request not in (None, request):
        raise Refusal(
            "idempotency_conflict", "runId: this id was started with a different request; use a new one"
        )


def record_gating(
    gate_input: gates.GateInput,
    closed: Sequence[gates.ClosedGate],
    selection: Selection,
    routing_stream: Stream[Routing] | None,
    job_id: str | None,
    traceparent: str | None,
) -> PlanBuilt:
    """Return the event that says which engine takes an active run, and under which routing version."""
    decision = Decision(
        engine="native" if closed else "orchestrator",
        candidate_engine="orchestrator" if selection.selected else "native",
        dry_run=False,
        handoff_allowed=not closed,
        reason="gate_closed" if closed else selection.reason,
        closed_gates=gates.gate_names(closed),
    )
    gating = Gating(
        routing_version=routing.state_of(routing_stream).version,
        routing_position=routing_stream.position if routing_stream else 0,
        executor=gate_input.executor,
        tenant_id=gate_input.tenant_id,
        workspace=gate_input.workspace,
        explanations=tuple(f"{each.gate}: {each.explanation}" for each in closed),
    )
    return PlanBuilt(decision, job_id, gating=gating, traceparent=traceparent or UNSET)


def end_with_job(job: Job, ending: AttemptEnded) -> RunFinalized:
    """End a code run whose job has ended. `declined` means that nothing started."""
    usage = job.usage or UNSET
    if job.status == "succeeded":
        return RunFinalized("succeeded", usage=usage)
    cancelled_by_user = job.cancelled_by_user or (job.status, job.reason) == ("cancelled", "cancel_requested")
    if not (job.ever_started or cancelled_by_user):
        return RunFinalized("declined", job.reason, closed_gates=ending.closed_gates or UNSET, usage=usage)
    return RunFinalized(
        "cancelled" if job.status == "cancelled" else "failed",
        job.reason,
        native_may_run=not (job.may_have_effects or cancelled_by_user),
        usage=usage,
    )


def cancel_deferred(deferred: RunFinalized) -> RunFinalized:
    """A cancelled run does not go back to Native, so it need not wait for its workspace any longer."""
    return RunFinalized("cancelled", "cancel_requested", usage=deferred.usage)


def conclude_handoff(
    ended: Run, ending: RunFinalized, duration: timedelta, current_routing_version: int
) -> HandoffConcluded:
    """Summarize an ended code run for the canary metrics. The summary is kept when the run is deleted."""
    assert ended.status != "waiting" and ended.status != "halted"
    return HandoffConcluded(
        routing_version=ended.gating.routing_version if ended.gating else current_routing_version,
        task_type=ended.request.task_type if ended.request else "unknown",
        status=ended.status,
        reason=ended.reason,
        closed_gates=ended.decision.closed_gates if ended.decision else (),
        duration_ms=max(0, duration // timedelta(milliseconds=1)),
        executor=ended.gating.executor if ended.gating else None,
        proposal=bool(ended.request and ended.request.proposal),
        native_may_run=ended.native_may_run,
        usage=ending.usage or None,
        validation_failed=ended.has_failed_validation,
    )


def follow_execution(run: Run, status: RunStatus, cause: HaltCause | None) -> list[RunEvent]:
    """Give a plan run the status and halt cause of its execution."""
    if not run.is_active:
        return []
    match status:
        case "waiting":
            return [RunResumed()] if run.status == "halted" else []
        case "halted":
            assert cause
            return [] if run.reason == cause else [RunHalted(cause)]
        case _:
            return [RunFinalized(status, _REASON_BY_EXECUTION_STATUS.get(status))]


def withdraw_plan_run(run: Run) -> RunFinalized | None:
    if run.began:
        raise Refusal("already_started", "runId: a step of the plan has started; cancel the run instead")
    return RunFinalized("declined", "withdrawn") if run.is_active else None


def erase(run: Run, cause: str) -> Erased:
    """Return an ended run's tombstone. It keeps the outcome, and the plan that ran."""
    plan = {"planId": run.plan.plan_id, "digest": run.plan.digest} if run.plan else {}
    return Erased(cause, {"outcome": run.status, **plan})


def observe_validation(run: Run, request: ObserveValidation) -> list[RunEvent]:
    """Record the result of a Page Data validation on the run."""
    for check_id, times in Counter(check.id for check in request.checks).items():
        if times > 1:
            raise Refusal("invalid_request", f'checks: "{check_id}" is listed {times} times; list it once')
    validation = Validation(
        observation_id=request.observation_id,
        verdict=verdict(request.checks),
        checks=request.checks,
        page_count=request.page_count,
        publication_count=request.publication_count,
    )
    if validation in run.validations:
        return []
    if any(earlier.observation_id == validation.observation_id for earlier in run.validations):
        raise Refusal(
            "idempotency_conflict", "observationId: this id was recorded with other content; use a new one"
        )
    if len(run.validations) >= MAX_OBSERVATIONS:
        raise Refusal("too_large", f"runId: a run holds at most {MAX_OBSERVATIONS} validation observations")
    return [ValidationObserved(validation)]


def verdict(checks: Sequence[Check]) -> Verdict:
    if any(check.status == "failed" for check in checks):
        return "failed"
    if any(check.status == "skipped" and check.required for check in checks):
        return "inconclusive"
    return "passed" if any(check.status == "passed" for check in checks) else "inconclusive"
