"""Everything that Portal has reported about one run, and what the engine knows of its handoff.

Reports are merged by taking minimums and maximums, so their order and any repeats make no difference.
"""

from datetime import datetime

from msgspec.structs import replace

from memind_domain.evidence.estimates import latency_bin_of
from memind_domain.log import chain
from memind_schemas.base import Record
from memind_schemas.portal import (
    ExecutionPlanned,
    HandoffConcluded,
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
    """Stored as an array, to save space in a table with a row for every run. Do not reorder the fields."""


class ReportSummary(_Packed):
    """The times and flags of all reports of one sample, decision or Native outcome. Times are epoch ms."""

    first: int
    last: int
    real: bool = True
    """At least one report is not synthetic."""
    synthetic: bool = False
    """At least one report is synthetic."""
    session: int | None = None
    """The session bucket, if all reports agree on it."""

    def merged(self, other: "ReportSummary") -> "ReportSummary":
        return ReportSummary(
            min(self.first, other.first),
            max(self.last, other.last),
            self.real or other.real,
            self.synthetic or other.synthetic,
            self.session if self.session == other.session else None,
        )


class SampleEvidence(_Packed):
    """The outcome of a run's shadow observation."""

    reports: ReportSummary
    worst: tuple[int, str, str]
    """The outcome's index in `OUTCOMES`, its error code and its task type."""
    latency_bin: int | None
    measured: bool
    """Every report has a latency."""

    def merged(self, other: "SampleEvidence") -> "SampleEvidence":
        bins = [each for each in (self.latency_bin, other.latency_bin) if each is not None]
        return SampleEvidence(
            self.reports.merged(other.reports),
            max(self.worst, other.worst),
            max(bins, default=None),
            self.measured and other.measured,
        )


class RoutingChoice(_Packed, order=True):
    """What routing chose. Of two conflicting reports the smaller is kept, which prefers Native."""

    handed_off: bool
    candidate: bool
    routing_version: int
    mode: str
    reason: str
    task_type: str


class DecisionEvidence(_Packed):
    """The routing decision for a run."""

    reports: ReportSummary
    choice: RoutingChoice
    outcome_expected_from: int | None
    """The log position of the first decision that calls for a shadow outcome, if there is one."""

    def merged(self, other: "DecisionEvidence") -> "DecisionEvidence":
        return DecisionEvidence(
            self.reports.merged(other.reports),
            min(self.choice, other.choice),
            self.outcome_expected_from or other.outcome_expected_from,
        )


class NativeEvidence(_Packed):
    """How the run ended on Native."""

    reports: ReportSummary
    worst: int
    """An index in `NATIVE_STATUSES`."""

    def merged(self, other: "NativeEvidence") -> "NativeEvidence":
        return NativeEvidence(self.reports.merged(other.reports), max(self.worst, other.worst))


class FallbackEvidence(_Packed):
    """The orchestrator started the run and gave it back, so its Native outcome is that of a rescue."""

    time: int
    routing_version: int
    task_type: str


class RunEvidence(_Packed):
    """Portal's merged reports of one run. A part is None until it is first reported."""

    sample: SampleEvidence | None = None
    reported_decision: DecisionEvidence | None = None
    native: NativeEvidence | None = None
    fallback: FallbackEvidence | None = None
    for_verdict: bool = False
    """Its first Native outcome was recorded by a release that has the canary's verdict."""
    validation_failed: bool = False
    own_decision: DecisionEvidence | None = None
    """The engine's decision on a run that Portal offered to it."""

    @property
    def decision(self) -> DecisionEvidence | None:
        """The engine knows what it chose. Portal, if it reports too, knows the session and what it will observe."""
        reported, own = self.reported_decision, self.own_decision
        return replace(reported, choice=own.choice) if reported and own else reported or own

    @property
    def unanswered(self) -> DecisionEvidence | None:
        """The decision, if it calls for a shadow outcome and no real one has been reported. A rescue needs none."""
        answered = self.fallback or (self.sample and self.sample.reports.real)
        return (
            self.decision if self.decision and self.decision.outcome_expected_from and not answered else None
        )


def evolve(run: RunEvidence, recorded: PortalEventRecorded, position: int) -> RunEvidence:
    time = chain.epoch_ms(recorded.occurred_at)
    match event := recorded.event:
        case ShadowCompleted() | ShadowFailed() | ShadowSkipped():
            sample = _sample(event.data, _RANKS[type(event)], time)
            return replace(run, sample=run.sample.merged(sample) if run.sample else sample)
        case ExecutionPlanned():
            decision = _decision(event.data, time, position)
            earlier = run.reported_decision
            return replace(run, reported_decision=earlier.merged(decision) if earlier else decision)
        case NativeRunFinished():
            native = NativeEvidence(ReportSummary(time, time), NATIVE_STATUSES.index(event.data.status))
            if run.native:
                return replace(run, native=run.native.merged(native))
            return replace(run, native=native, for_verdict=recorded.for_verdict is True)
    return run


def with_handoff(run: RunEvidence, event: HandoffConcluded, time: datetime) -> RunEvidence:
    ms = chain.epoch_ms(time)
    return replace(
        run,
        own_decision=event.decision and _decision(event.decision, ms, None),
        fallback=FallbackEvidence(ms, event.routing_version, event.task_type) if event.is_fallback else None,
    )


def with_failed_validation(run: RunEvidence) -> RunEvidence:
    return replace(run, validation_failed=True)


def _sample(data: ShadowOutcome, rank: int, time: int) -> SampleEvidence:
    latency = None if data.latency_ms is None else latency_bin_of(data.latency_ms)
    return SampleEvidence(
        _summary(data, time), (rank, data.error_code or "", data.task_type), latency, latency is not None
    )


def _decision(data: PlannedExecution, time: int, position: int | None) -> DecisionEvidence:
    """`position` is that of Portal's report. The engine's own decision has none, and calls for no shadow outcome."""
    choice = RoutingChoice(
        handed_off=data.engine != "native",
        candidate=data.candidate_engine != "native",
        routing_version=data.config_version,
        mode=data.mode,
        reason=data.reason,
        task_type=data.task_type,
    )
    expects_outcome = data.mode == "shadow" and not data.synthetic and data.reason not in _NOT_OBSERVED
    return DecisionEvidence(_summary(data, time), choice, position if expects_outcome else None)


def _summary(data: ShadowOutcome | PlannedExecution, time: int) -> ReportSummary:
    return ReportSummary(time, time, not data.synthetic, data.synthetic, data.session_bucket)
