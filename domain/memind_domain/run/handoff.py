"""What an active run means for Portal: which engine has its task, and the decision that the metrics count."""

import hashlib

from msgspec.structs import replace

from memind_domain import routing
from memind_domain.run.state import OBSERVE_ONLY, Run
from memind_schemas.portal import PlannedExecution
from memind_schemas.routing import Mode
from memind_schemas.runs import Decision, RunSnapshot, Settlement


def as_withdrawn(run: RunSnapshot) -> RunSnapshot:
    """The answer to a withdrawal. An observe-only run's `succeeded` could be taken for work that was done."""
    if run.decision != OBSERVE_ONLY:
        return run
    return replace(run, status="declined", reason=OBSERVE_ONLY.reason, native_may_run=True)


def settlement(state: Run, run: RunSnapshot) -> Settlement:
    pending = Settlement(run, run.position)
    if state.is_open:
        return pending
    if state.decision == OBSERVE_ONLY:
        return replace(pending, run=as_withdrawn(run), decision=OBSERVE_ONLY)
    if state.status == "declined":
        # The declined run has the task's id, so the observe-only run needs another.
        observe_as = f"declined:{hashlib.sha256(run.run_id.encode()).hexdigest()}"
        return replace(pending, decision=_declined(state), cause=state.reason, observe_as=observe_as)
    if state.native_may_run:
        fallback = Decision("native", "orchestrator", False, False, "fallback")
        return replace(pending, decision=fallback, cause=state.reason)
    reason = state.decision.reason if state.decision else state.reason or "unknown"
    return replace(pending, decision=Decision("orchestrator", "orchestrator", False, True, reason))


def counted_decision(ended: Run, current: routing.RoutingConfig) -> PlannedExecution | None:
    """The decision of an ended code run. One that started counts as handed over, even if it then fell back."""
    request, gating, decision = ended.request, ended.gating, ended.decision
    if not (request and gating and decision):
        return None
    mode: Mode = "active" if decision.reason == "active" else "canary"
    if ended.status == "declined":
        if "kill_switch" in decision.closed_gates or not routing.records_decision(
            current, False, request.workflow.name
        ):
            return None
        decision, mode = _declined(ended), current.mode
    return PlannedExecution(
        task_type=request.task_type,
        mode=mode,
        engine=decision.engine,
        candidate_engine=decision.candidate_engine,
        reason=decision.reason,
        dry_run=decision.dry_run,
        handoff_allowed=decision.handoff_allowed,
        config_version=gating.routing_version,
        session_bucket=request.session_bucket if isinstance(request.session_bucket, int) else None,
        synthetic=bool(request.synthetic),
    )


def _declined(state: Run) -> Decision:
    """A run that the gates never saw counts as selected, since Portal was handing it over."""
    gated = state.decision if state.gating else None
    selected = gated is None or gated.candidate_engine == "orchestrator"
    decision = routing.dry_run_decision(routing.Selection(selected, "declined"))
    return replace(decision, closed_gates=gated.closed_gates if gated else ())
