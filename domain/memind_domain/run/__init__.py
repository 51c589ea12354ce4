"""A run: one task that Portal submitted. `state` folds its events; `decide` has its rules."""

from memind_domain.run.decide import (
    cancel_deferred,
    check_repeat,
    conclude_handoff,
    end_with_job,
    erase,
    follow_execution,
    observe_validation,
    record_gating,
    validate,
    verdict,
    withdraw_plan_run,
)
from memind_domain.run.state import (
    ADMISSION_KIND,
    KIND,
    OBSERVE_ONLY,
    Run,
    admission_stream,
    evolve,
    snapshot,
    stream_of,
)

__all__ = [
    "ADMISSION_KIND",
    "KIND",
    "OBSERVE_ONLY",
    "Run",
    "admission_stream",
    "cancel_deferred",
    "check_repeat",
    "conclude_handoff",
    "end_with_job",
    "erase",
    "evolve",
    "follow_execution",
    "observe_validation",
    "record_gating",
    "snapshot",
    "stream_of",
    "validate",
    "verdict",
    "withdraw_plan_run",
]
