"""Judges a rollout's step, from the canary's evidence."""

from memind_domain.canary import baseline
from memind_domain.canary.state import MARGIN, SUCCESS_FLOOR, Canary
from memind_domain.canary.verdict import WORST_FIRST
from memind_domain.routing.gates import allows
from memind_schemas.rollout import ExecutorStep, StepEvidence


def step_evidence(canary: Canary, position: int) -> StepEvidence:
    """Judge each enabled executor by the worse of its whole record and its handoffs under the latest routing.

    One that has had no handoff under it is left out, if its record is `no_worse`.
    """
    executors = []
    for name, evidence in sorted(canary.executors.items()):
        native = baseline.baseline(canary.native_rate_for(evidence), SUCCESS_FLOOR)
        step, record = evidence.latest_routing, evidence.overall.monitor.verdict(native, MARGIN)
        if allows(canary.enabled_executors, name) and (step.runs or record != "no_worse"):
            verdict = min(record, step.verdict(native, MARGIN), key=WORST_FIRST.index)
            executors.append(ExecutorStep(name, step.runs, step.failures, verdict))
    rate = canary.native.rate
    success_rate = 1 - rate.failures / rate.runs if rate.runs else None
    return StepEvidence(canary.routing_version, position, tuple(executors), success_rate, MARGIN)
