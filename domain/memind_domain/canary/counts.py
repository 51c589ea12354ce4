"""The counts of a group of runs: their outcomes, durations and usage."""

from dataclasses import dataclass, field

from memind_domain.canary.outcomes import Outcome
from memind_domain.evidence.estimates import percentile, rate
from memind_domain.evidence.figures import canary_usage
from memind_domain.evidence.rollup import MICROS_PER_USD
from memind_schemas.canary import RunFigures
from memind_schemas.metrics import CanaryUsage
from memind_schemas.results import Usage

OTHER = "(other)"
"""Groups the reasons or task types beyond a limit. It is not a valid label, so no real name equals it."""

MAX_REASONS = 10


@dataclass
class RunCounts:
    outcomes: dict[str, int] = field(default_factory=dict)
    reasons: dict[str, int] = field(default_factory=dict)
    durations: dict[int, int] = field(default_factory=dict)
    """A histogram, without the excluded runs."""
    metered_runs: int = 0
    unpriced_runs: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost_micros: int = 0

    @property
    def judged(self) -> int:
        return self.outcomes.get("succeeded", 0) + self.outcomes.get("failed", 0)

    def count(self, outcome: Outcome, duration_bin: int, change: int = 1) -> None:
        """Add a run or, with a `change` of -1, remove it."""
        self.outcomes[outcome.kind] = self.outcomes.get(outcome.kind, 0) + change
        if outcome.kind != "excluded":
            self.durations[duration_bin] = self.durations.get(duration_bin, 0) + change
        if reason := outcome.reason:
            reason = reason if reason in self.reasons or len(self.reasons) < MAX_REASONS else OTHER
            self.reasons[reason] = self.reasons.get(reason, 0) + change

    def add_usage(self, usage: Usage) -> None:
        self.metered_runs += 1
        self.unpriced_runs += usage.cost_usd is None
        self.input_tokens += usage.input_tokens
        self.output_tokens += usage.output_tokens
        self.cost_micros += round((usage.cost_usd or 0) * MICROS_PER_USD)

    def figures(self) -> RunFigures:
        succeeded = self.outcomes.get("succeeded", 0)
        reasons = sorted((-count, reason) for reason, count in self.reasons.items() if count)
        return RunFigures(
            succeeded=succeeded,
            failed=self.outcomes.get("failed", 0),
            excluded=self.outcomes.get("excluded", 0),
            success_rate=rate(succeeded, self.judged),
            duration_p50_ms=percentile(self.durations, 50),
            duration_p95_ms=percentile(self.durations, 95),
            usage=self._usage() if self.metered_runs else None,
            failure_reasons={reason: -count for count, reason in reasons},
        )

    def _usage(self) -> CanaryUsage:
        return canary_usage(
            self.metered_runs, self.input_tokens, self.output_tokens, self.unpriced_runs, self.cost_micros
        )
