"""What a run counts as in the verdict: a success, a failure, or neither."""

import hmac
from datetime import timedelta
from typing import Literal, NamedTuple

from memind_domain.evidence.estimates import latency_bin_of
from memind_domain.evidence.run_evidence import NATIVE_STATUSES, RunEvidence
from memind_schemas.codec import encode
from memind_schemas.portal import HandoffConcluded

VALIDATION_DEADLINE = timedelta(days=7)
"""A failed validation counts against a handoff for this long after it ended."""

_NOT_THE_AGENTS_FAULT = (
    "cancel_requested",
    "emergency_stop",
    "gate_closed",
    "worker_stopped",
    "workspace_conflict",
)


class Outcome(NamedTuple):
    kind: Literal["succeeded", "failed", "excluded"]
    reason: str | None = None
    """Why it failed."""


SUCCEEDED = Outcome("succeeded")
EXCLUDED = Outcome("excluded")
FAILED_VALIDATION = Outcome("failed", "validation_failed")


class NativeSample(NamedTuple):
    task_type: str
    outcome: Outcome
    duration_bin: int


def of_handoff(event: HandoffConcluded) -> Outcome | None:
    """None for a run that never started, or that an earlier release recorded."""
    if event.origin is None or event.status == "declined":
        return None
    if event.status == "succeeded":
        return FAILED_VALIDATION if event.validation_failed else SUCCEEDED
    if event.reason in _NOT_THE_AGENTS_FAULT or event.met_conflict:
        return EXCLUDED
    if event.status == "cancelled" and not event.is_fallback:
        return EXCLUDED
    return Outcome("failed", event.reason or "unknown")


def native_sample(run: RunEvidence) -> NativeSample | None:
    """None unless Native ran a real task. Rescues are left out: tasks that an agent failed would bias the rate."""
    decision, native = run.decision, run.native
    if not (decision and native and run.for_verdict) or decision.reports.synthetic or run.fallback:
        return None
    match NATIVE_STATUSES[native.worst]:
        case "succeeded":
            outcome = FAILED_VALIDATION if run.validation_failed else SUCCEEDED
        case "failed":
            outcome = Outcome("failed", "failed")
        case _:
            outcome = EXCLUDED
    duration = max(0, native.reports.last - decision.reports.first)
    return NativeSample(decision.choice.task_type, outcome, latency_bin_of(duration))


def user_tag(key: bytes, tenant_id: str, user_id: str) -> str:
    """A keyed hash that tells users apart. Without the key, nobody can test which user it stands for."""
    return hmac.digest(key, encode(("user tag", tenant_id, user_id)), "sha256")[:8].hex()
