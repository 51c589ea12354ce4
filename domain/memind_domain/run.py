"""A run: its state, and the rules of its three nodes."""

from datetime import datetime

from msgspec.structs import replace

from memind_domain.stream import Stream
from memind_schemas.base import Record
from memind_schemas.errors import Refusal
from memind_schemas.runs import (
    CONTROL_PLANE_ONLY,
    Decision,
    PlanBuilt,
    RunEvent,
    RunFinalized,
    RunSnapshot,
    RunStatus,
    RunValidated,
    StartRun,
    ValidationObserved,
)
from memind_schemas.validation import Validation

MAX_OBSERVATIONS = 100

OBSERVE_ONLY = Decision(
    engine="native", candidate_engine="native", dry_run=True, handoff_allowed=False, reason="observe_only"
)


class Run(Record):
    request: RunValidated
    status: RunStatus = "waiting"
    reason: str | None = None
    decision: Decision | None = None
    job_id: str | None = None
    validations: tuple[Validation, ...] = ()


def stream_of(run_id: str) -> str:
    return f"run/{run_id}"


def validate(request: StartRun) -> RunValidated:
    if request.policy.side_effects_allowed:
        raise Refusal("invalid_request", "policy.sideEffectsAllowed: only observe-only runs are accepted")
    if request.instruction != CONTROL_PLANE_ONLY:
        raise Refusal(
            "invalid_request",
            f'instruction: an observe-only run carries no user content; send "{CONTROL_PLANE_ONLY}"',
        )
    return RunValidated(request.request_id, request.workflow, request.task_type, request.config_version)


def check_repeat(run: Run, request: RunValidated) -> None:
    if request != run.request:
        raise Refusal(
            "idempotency_conflict", "runId: this id was started with a different request; use a new one"
        )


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
    assert run is not None
    match event:
        case PlanBuilt():
            return replace(run, decision=event.decision, job_id=event.job_id)
        case RunFinalized():
            return replace(run, status=event.status, reason=event.reason)
        case ValidationObserved():
            return replace(run, validations=(*run.validations, event.validation))


def snapshot(stream: Stream[Run]) -> RunSnapshot:
    run = stream.state
    return RunSnapshot(
        run_id=stream.key,
        status=run.status,
        reason=run.reason,
        job_id=run.job_id,
        validation=run.validations[-1] if run.validations else None,
        decision=run.decision,
        request_id=run.request.request_id,
        workflow=run.request.workflow,
        task_type=run.request.task_type,
        config_version=run.request.config_version,
        created_at=stream.created_at,
        updated_at=stream.updated_at,
        revision=stream.sequence,
        position=stream.position,
    )
