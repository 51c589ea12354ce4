"""What a run adds to the tallies.

Reports may disagree on whether a run belongs in a window: on its time, or on whether it is synthetic. Such a
run is in doubt, and counts only against: its failure stands, while its success and its session do not.
"""

from datetime import datetime

from memind_domain.evidence.estimates import latency_bin_of, toggle_unconfirmed
from memind_domain.evidence.rollup import CounterDelta, RollupKey
from memind_domain.evidence.run_evidence import (
    NATIVE_STATUSES,
    OUTCOMES,
    DecisionEvidence,
    NativeEvidence,
    ReportSummary,
    RunEvidence,
    SampleEvidence,
)
from memind_domain.log import chain
from memind_schemas.portal import HandoffConcluded

NEGATIVE_COUNTERS = ("failed", "skipped", "unmeasured", "unjoined")
"""The facts of a sample that can only harm it."""


def for_run(dossier: RunEvidence) -> list[CounterDelta]:
    marks = []
    if dossier.sample and dossier.sample.seen.real:
        marks += _sample(dossier.sample, dossier.native)
    if dossier.decision and dossier.decision.seen.real:
        marks += _decision(dossier.decision, dossier.native)
        if dossier.native:
            marks += _native_run(dossier.decision, dossier.native)
    return marks


def for_handoff(event: HandoffConcluded, time: datetime) -> CounterDelta:
    key = RollupKey("handoff", chain.epoch_ms(time) // 1000, event.task_type, event.routing_version)
    if event.status != "declined":
        return CounterDelta(key, (event.status,), latency_bin_of(event.duration_ms))
    gates = (f"gate:{gate}" for gate in event.closed_gates)
    return CounterDelta(key, ("declined", f"reason:{event.reason or 'unknown'}", *gates))


def _sample(sample: SampleEvidence, native: NativeEvidence | None) -> list[CounterDelta]:
    rank, error_code, task_type = sample.worst
    credit = ["firm"]
    against: list[str] = []
    (against if rank else credit).append(OUTCOMES[rank])
    if error_code:
        against.append(f"error:{error_code}")
    if sample.measured:
        credit.append("measured")
    else:
        against.append("unmeasured")
    _join(native, credit, against)
    key = RollupKey("sample", sample.seen.first // 1000, task_type)
    return _place(key, sample.seen, credit, against, sample.latency_bin, trusted=sample.measured)


def _decision(decision: DecisionEvidence, native: NativeEvidence | None) -> list[CounterDelta]:
    choice = decision.choice
    credit = ["firm", f"reason:{choice.reason}", f"mode:{choice.mode}"]
    against: list[str] = []
    if choice.candidate:
        credit.append("candidate")
    if not choice.handed_off:
        _join(native, credit, against)
    return _place(
        RollupKey("decision", decision.seen.first // 1000, choice.task_type), decision.seen, credit, against
    )


def _native_run(decision: DecisionEvidence, native: NativeEvidence) -> list[CounterDelta]:
    seen = ReportSummary(native.seen.first, native.seen.last, synthetic=decision.seen.synthetic)
    key = RollupKey("native", seen.first // 1000, decision.choice.task_type, decision.choice.routing_version)
    status = [NATIVE_STATUSES[native.worst]]
    credit, against = ([], status) if native.worst else (status, [])
    return _place(key, seen, credit, against, latency_bin_of(max(0, seen.last - decision.seen.first)))


def _join(native: NativeEvidence | None, credit: list[str], against: list[str]) -> None:
    """`excusable` is a credit, so that the grace for a Native outcome runs from the earliest report."""
    if native:
        credit.append(f"native:{NATIVE_STATUSES[native.worst]}")
    else:
        credit.append("excusable")
        against.append("unjoined")


def _place(
    key: RollupKey,
    seen: ReportSummary,
    credit: list[str],
    against: list[str],
    latency: int | None = None,
    trusted: bool = True,
) -> list[CounterDelta]:
    """Every window reaches the present. So one that holds the first report holds all, and sees the run as
    it is; one that holds only the last sees it in doubt."""
    in_doubt = None if latency is None else toggle_unconfirmed(latency)
    firm = CounterDelta(key, (*credit, *against), latency if trusted else in_doubt, seen.session)
    if not seen.synthetic and seen.last // 1000 == key.start:
        return [firm]
    doubt = CounterDelta(key._replace(start=seen.last // 1000), tuple(against), in_doubt)
    return [doubt] if seen.synthetic else [firm, doubt, doubt._replace(key=key, weight=-1)]
