"""Judges a rollout's step, from the canary's evidence."""

from memind_domain.canary import baseline
from memind_domain.canary.state import MARGIN, SUCCESS_FLOOR, Canary
from memind_schemas.rollout import ExecutorStep, StepEvidence


def step_evidence(canary: Canary, position: int) -> StepEvidence:
    """Judge each executor by both its whole record and its handoffs under the latest version of routing.

    An executor with no handoff under that version is left out, as long as its whole record is `no_worse`.
    """
    executors = []
    for name, evidence in sorted(canary.executors.items()):
        native = baseline.baseline(canary.native_rate_for(evidence), SUCCESS_FLOOR)
        monitor = evidence.overall.monitor
        step = monitor.step
        if canary.is_judged(name) and (step.runs or monitor.verdict(native, MARGIN) != "no_worse"):
            executors.append(
                ExecutorStep(name, step.runs, step.failures, monitor.step_verdict(native, MARGIN))
            )
    success_rate = canary.native.rate.success_rate
    return StepEvidence(canary.routing_version, position, tuple(executors), success_rate, MARGIN)
