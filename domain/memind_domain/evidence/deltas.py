"""What a run adds to the rollups.

A run's reports may disagree on whether it belongs in a window: on its time, or on whether it is synthetic.
Such a run is unconfirmed, and can only count against readiness. Its negative counters (such as a failure)
are added, but its positive counters (such as a success) and its session are not.
"""

from datetime import datetime

from memind_domain.evidence.estimates import latency_bin_of, toggle_unconfirmed
from memind_domain.evidence.rollup import (
    CONFIRMED,
    IN_GRACE,
    MICROS_PER_USD,
    CounterDelta,
    Measure,
    RollupKey,
)
from memind_domain.evidence.run_evidence import (
    NATIVE_STATUSES,
    OUTCOMES,
    DecisionEvidence,
    FallbackEvidence,
    NativeEvidence,
    ReportSummary,
    RunEvidence,
    SampleEvidence,
)
from memind_domain.log import chain
from memind_schemas.portal import HandoffConcluded
from memind_schemas.results import Usage

NEGATIVE_COUNTERS = ("failed", "skipped", "unmeasured", "unjoined")
"""The sample counters that can only make readiness worse."""

_MAX_AMOUNT = 2**40
"""The most that one run adds to a usage counter, so that absurd reports cannot overflow a stored 64-bit sum."""


def for_run(run: RunEvidence) -> list[CounterDelta]:
    deltas = []
    if run.sample and run.sample.reports.real:
        deltas += _sample(run.sample, run.native)
    if run.decision and run.decision.reports.real:
        deltas += _decision(run.decision, run.native)
        if run.native and not run.fallback:
            deltas += _native_run(run.decision, run.native)
    if run.fallback and run.native:
        deltas.append(_rescue(run.fallback, run.native))
    return deltas


def for_handoff(event: HandoffConcluded, time: datetime) -> list[CounterDelta]:
    measure: Measure = "proposal" if event.proposal else "handoff"
    key = RollupKey(measure, chain.epoch_ms(time) // 1000, event.task_type, event.routing_version)
    reason = event.reason or "unknown"
    if event.status == "declined":
        gates = (f"gate:{gate}" for gate in event.closed_gates)
        return [CounterDelta(key, ("declined", f"reason:{reason}", *gates))]
    deltas = [CounterDelta(key, (event.status,), latency_bin_of(event.duration_ms))]
    if event.is_fallback:
        deltas.append(CounterDelta(key, (f"fallback:{reason}",)))
    return deltas + _usage(key, event.usage) if event.usage else deltas


def _usage(key: RollupKey, usage: Usage) -> list[CounterDelta]:
    amounts = {"metered": 1, "input_tokens": usage.input_tokens, "output_tokens": usage.output_tokens}
    if usage.cost_usd is None:
        amounts["unpriced"] = 1
    else:
        amounts["cost_micros"] = round(usage.cost_usd * MICROS_PER_USD)
    return [CounterDelta(key, (name,), weight=min(amount, _MAX_AMOUNT)) for name, amount in amounts.items()]


def _rescue(fallback: FallbackEvidence, native: NativeEvidence) -> CounterDelta:
    ended = max(native.reports.last, fallback.time)  # Portal's clock may be behind
    key = RollupKey("rescue", ended // 1000, fallback.task_type, fallback.routing_version)
    return CounterDelta(key, (NATIVE_STATUSES[native.worst],), latency_bin_of(ended - fallback.time))


def _sample(sample: SampleEvidence, native: NativeEvidence | None) -> list[CounterDelta]:
    rank, error_code, task_type = sample.worst
    positive = [CONFIRMED]
    negative: list[str] = []
    (negative if rank else positive).append(OUTCOMES[rank])
    if error_code:
        negative.append(f"error:{error_code}")
    if sample.measured:
        positive.append("measured")
    else:
        negative.append("unmeasured")
    _count_native(native, positive, negative)
    key = RollupKey("sample", sample.reports.first // 1000, task_type)
    return _spread(
        key, sample.reports, positive, negative, sample.latency_bin, latency_confirmed=sample.measured
    )


def _decision(decision: DecisionEvidence, native: NativeEvidence | None) -> list[CounterDelta]:
    choice = decision.choice
    positive = [CONFIRMED, f"reason:{choice.reason}", f"mode:{choice.mode}"]
    negative: list[str] = []
    if choice.candidate:
        positive.append("candidate")
    if not choice.handed_off:
        _count_native(native, positive, negative)
    return _spread(
        RollupKey("decision", decision.reports.first // 1000, choice.task_type),
        decision.reports,
        positive,
        negative,
    )


def _native_run(decision: DecisionEvidence, native: NativeEvidence) -> list[CounterDelta]:
    reports = ReportSummary(native.reports.first, native.reports.last, synthetic=decision.reports.synthetic)
    key = RollupKey(
        "native", reports.first // 1000, decision.choice.task_type, decision.choice.routing_version
    )
    status = [NATIVE_STATUSES[native.worst]]
    positive, negative = ([], status) if native.worst else (status, [])
    return _spread(
        key, reports, positive, negative, latency_bin_of(max(0, reports.last - decision.reports.first))
    )


def _count_native(native: NativeEvidence | None, positive: list[str], negative: list[str]) -> None:
    """Count the Native outcome. `IN_GRACE` is positive, so the grace period starts at the first report."""
    if native:
        positive.append(f"native:{NATIVE_STATUSES[native.worst]}")
    else:
        positive.append(IN_GRACE)
        negative.append("unjoined")


def _spread(
    key: RollupKey,
    reports: ReportSummary,
    positive: list[str],
    negative: list[str],
    latency: int | None = None,
    latency_confirmed: bool = True,
) -> list[CounterDelta]:
    """Spread a run's counters over the buckets of its first and last reports.

    Every window ends at the present, so one that includes the first report includes them all, and must
    count the run as confirmed. One that includes only the last report must count it as unconfirmed. So
    the unconfirmed delta is added at the last report, and subtracted again at the first.
    """
    unconfirmed_bin = None if latency is None else toggle_unconfirmed(latency)
    confirmed = CounterDelta(
        key, (*positive, *negative), latency if latency_confirmed else unconfirmed_bin, reports.session
    )
    if not reports.synthetic and reports.last // 1000 == key.start:
        return [confirmed]
    unconfirmed = CounterDelta(key._replace(start=reports.last // 1000), tuple(negative), unconfirmed_bin)
    if reports.synthetic:
        return [unconfirmed]
    return [confirmed, unconfirmed, unconfirmed._replace(key=key, weight=-1)]
