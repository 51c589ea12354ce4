"""All that Portal has said of one run. Every merge is a least or a greatest, so order never matters."""

from msgspec.structs import replace

from memind_domain.evidence.estimates import latency_bin_of
from memind_domain.log import chain
from memind_schemas.base import Record
from memind_schemas.portal import (
    ExecutionPlanned,
    NativeRunFinished,
    PlannedExecution,
    PortalEventRecorded,
    ShadowCompleted,
    ShadowFailed,
    ShadowOutcome,
    ShadowSkipped,
)

# From best to worst. A skip is worse than a failure, since one is enough to block readiness.
OUTCOMES = ("completed", "failed", "skipped")
NATIVE_STATUSES = ("succeeded", "cancelled", "failed")

_RANKS = {ShadowCompleted: 0, ShadowFailed: 1, ShadowSkipped: 2}

_NOT_OBSERVED = ("workflow_not_allowlisted", "kill_switch")
"""The reasons for which routing tells Portal not to shadow a run, so that no outcome will come."""


class _Packed(Record, array_like=True):
    """There is a dossier for every run, so it is stored without the names of its fields."""


class ReportSummary(_Packed):
    """When the reports of one thing say that it happened, in epoch milliseconds, and what they agree on."""

    first: int
    last: int
    real: bool = True
    synthetic: bool = False
    session: int | None = None

    def merged(self, other: "ReportSummary") -> "ReportSummary":
        return ReportSummary(
            min(self.first, other.first),
            max(self.last, other.last),
            self.real or other.real,
            self.synthetic or other.synthetic,
            self.session if self.session == other.session else None,
        )


class SampleEvidence(_Packed):
    seen: ReportSummary
    worst: tuple[int, str, str]
    """The outcome's index in `OUTCOMES`, its error code and its task type."""
    latency_bin: int | None
    measured: bool
    """Every report has a latency."""

    def merged(self, other: "SampleEvidence") -> "SampleEvidence":
        bins = [each for each in (self.latency_bin, other.latency_bin) if each is not None]
        return SampleEvidence(
            self.seen.merged(other.seen),
            max(self.worst, other.worst),
            max(bins, default=None),
            self.measured and other.measured,
        )


class RoutingChoice(_Packed, order=True):
    """Of two, the lesser stands: the one that hands less over."""

    handed_off: bool
    candidate: bool
    routing_version: int
    mode: str
    reason: str
    task_type: str


class DecisionEvidence(_Packed):
    seen: ReportSummary
    choice: RoutingChoice
    observed_from: int | None
    """The log position of the first real decision in shadow mode, from which an outcome is owed."""

    def merged(self, other: "DecisionEvidence") -> "DecisionEvidence":
        return DecisionEvidence(
            self.seen.merged(other.seen),
            min(self.choice, other.choice),
            self.observed_from or other.observed_from,
        )


class NativeEvidence(_Packed):
    seen: ReportSummary
    worst: int
    """An index in `NATIVE_STATUSES`."""

    def merged(self, other: "NativeEvidence") -> "NativeEvidence":
        return NativeEvidence(self.seen.merged(other.seen), max(self.worst, other.worst))


class RunEvidence(_Packed):
    sample: SampleEvidence | None = None
    decision: DecisionEvidence | None = None
    native: NativeEvidence | None = None

    @property
    def unanswered(self) -> DecisionEvidence | None:
        """The shadow decision, for as long as no real outcome has followed it."""
        answered = self.sample and self.sample.seen.real
        return self.decision if self.decision and self.decision.observed_from and not answered else None


def evolve(dossier: RunEvidence, recorded: PortalEventRecorded, position: int) -> RunEvidence:
    time = chain.epoch_ms(recorded.occurred_at)
    match event := recorded.event:
        case ShadowCompleted() | ShadowFailed() | ShadowSkipped():
            sample = _sample(event.data, _RANKS[type(event)], time)
            return replace(dossier, sample=dossier.sample.merged(sample) if dossier.sample else sample)
        case ExecutionPlanned():
            decision = _decision(event.data, time, position)
            return replace(
                dossier, decision=dossier.decision.merged(decision) if dossier.decision else decision
            )
        case NativeRunFinished():
            native = NativeEvidence(ReportSummary(time, time), NATIVE_STATUSES.index(event.data.status))
            return replace(dossier, native=dossier.native.merged(native) if dossier.native else native)
    return dossier


def _sample(data: ShadowOutcome, rank: int, time: int) -> SampleEvidence:
    latency = None if data.latency_ms is None else latency_bin_of(data.latency_ms)
    return SampleEvidence(
        _seen(data, time), (rank, data.error_code or "", data.task_type), latency, latency is not None
    )


def _decision(data: PlannedExecution, time: int, position: int) -> DecisionEvidence:
    choice = RoutingChoice(
        handed_off=data.engine != "native",
        candidate=data.candidate_engine != "native",
        routing_version=data.config_version,
        mode=data.mode,
        reason=data.reason,
        task_type=data.task_type,
    )
    owed = data.mode == "shadow" and not data.synthetic and data.reason not in _NOT_OBSERVED
    return DecisionEvidence(_seen(data, time), choice, position if owed else None)


def _seen(data: ShadowOutcome | PlannedExecution, time: int) -> ReportSummary:
    return ReportSummary(time, time, not data.synthetic, data.synthetic, data.session_bucket)
