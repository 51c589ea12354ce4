"""The verdict on a series of handoffs, in which no one user or workspace outweighs the others.

A source is a user or a workspace. Two rules limit a source's weight, unless all recent runs come from it:

- Its runs are not counted while they are the majority of the recent counted runs.
- If its failures alone make the handoffs look worse, it is reported as an outlier, and its runs are not counted.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from memind_domain.canary import sequential
from memind_domain.canary.baseline import Baseline
from memind_schemas.canary import Verdict

RECENT_RUNS = 200
MIN_RUNS = 5
"""Nothing is judged before this many runs, because the first few may all come from one busy source."""
MAX_OUTLIERS = 2
"""If more sources than this are failing, the further ones count against the agent."""
RECOVERY_RUNS = 20
"""An outlier counts again after this many successes in a row."""

_HEALTHY_SCORE = 0.6
"""A test's score means `worse` at 1. Below this lower score, the runs count as healthy."""


class Sample(NamedTuple):
    failed: bool
    sources: tuple[str, ...]
    """Its user and then its workspace, such as `("user:3f2a", "workspace:site-a")`."""
    position: int
    """The log position at which its run started."""
    counted: bool


@dataclass
class Outlier:
    failures: int
    runs: int
    successes_in_a_row: int = 0


@dataclass
class StepCounts:
    """The counted runs that started after the log position `since`. They judge a rollout's step."""

    since: int = 0
    runs: int = 0
    failures: int = 0


@dataclass
class Monitor:
    """The state of the tests. `observe` and `revise_to_failure` change it, and it can be stored as JSON."""

    runs: int = 0
    """The number of counted runs."""
    failures: int = 0
    step: StepCounts = field(default_factory=StepCounts)
    cusums: sequential.Cusums = sequential.NO_CHANGE
    recent: list[Sample] = field(default_factory=list)
    outliers: dict[str, Outlier] = field(default_factory=dict)
    partial_failure: float = 0.0
    """The fraction of a failure that `revise_to_failure` has not yet added to `failures`."""
    is_worse: bool = False
    """Once true, it stays true."""

    def __post_init__(self) -> None:
        self._reindex()

    def verdict(self, native: Baseline, margin: float) -> Verdict:
        if self.is_worse:
            return "worse"
        is_steady = sequential.change_score(self.cusums) < _HEALTHY_SCORE
        if is_steady and sequential.no_worse_score(self.failures, self.runs, native, margin) >= 1:
            return "no_worse"
        return "inconclusive"

    def step_verdict(self, native: Baseline, margin: float) -> Verdict:
        """As `verdict`, but `no_worse` only if the step's runs alone show it too."""
        verdict = self.verdict(native, margin)
        step_is_no_worse = sequential.no_worse_score(self.step.failures, self.step.runs, native, margin) >= 1
        return "inconclusive" if verdict == "no_worse" and not step_is_no_worse else verdict

    def observe(self, failed: bool, sources: tuple[str, ...], native: Baseline, position: int = 0) -> None:
        if self.outliers:
            self._update_outliers(failed, sources)
        counted = not (self._is_set_aside(sources) or self._outweighs_others(sources))
        self._remember(Sample(failed, sources, position, counted))
        if counted:
            self._count(position, runs=1, failures=failed)
            self.cusums = sequential.advance(self.cusums, failed, native)
        if failed:
            self._judge(native)

    def revise_to_failure(self, position: int, sources: tuple[str, ...], native: Baseline) -> None:
        """Turn a success into a failure, because the run has failed a validation since.

        The run keeps its place in the series. Otherwise validations that arrive together would look like a sudden
        change. If the run has left `recent`, nothing says whether it was counted. It then adds a fraction of a
        failure: the share of its sources' recent runs that were counted.
        """
        index = next((index for index, each in enumerate(self.recent) if each.position == position), None)
        if index is None:
            whole, self.partial_failure = divmod(self.partial_failure + self._counted_share(sources), 1)
            self._count(position, runs=0, failures=int(whole))
        else:
            self.recent[index] = self.recent[index]._replace(failed=True)
            self._count(position, runs=0, failures=self.recent[index].counted)
            self.cusums = _cusums(self._counted(), native)
        for outlier in filter(None, map(self.outliers.get, sources)):
            outlier.failures = min(outlier.failures + 1, outlier.runs)
            outlier.successes_in_a_row = 0
        self._judge(native)

    def failed_positions(self, source: str) -> list[int]:
        """The source's recent failed runs, oldest first."""
        return [sample.position for sample in self.recent if sample.failed and source in sample.sources]

    def _count(self, position: int, *, runs: int, failures: int) -> None:
        totals: list[Monitor | StepCounts] = [self, self.step] if position > self.step.since else [self]
        for total in totals:
            total.runs += runs
            total.failures = max(0, min(total.failures + failures, total.runs))

    def _judge(self, native: Baseline) -> None:
        if not self.is_worse and len(self.recent) >= MIN_RUNS:
            self._set_aside_an_outlier(native)
            self.is_worse = _score(self.failures, self.runs, self.cusums, native) >= 1

    # The recent runs

    def _counted(self) -> list[Sample]:
        return [sample for sample in self.recent if sample.counted]

    def _remember(self, sample: Sample) -> None:
        self.recent.append(sample)
        self._index(sample, 1)
        if len(self.recent) > RECENT_RUNS:
            self._index(self.recent.pop(0), -1)

    def _reindex(self) -> None:
        self._recent_runs = Counter(source for sample in self.recent for source in sample.sources)
        self._counted_runs = Counter(source for sample in self._counted() for source in sample.sources)
        self._counted_total = len(self._counted())

    def _index(self, sample: Sample, change: int) -> None:
        self._counted_total += change * sample.counted
        for source in sample.sources:
            self._recent_runs[source] += change
            self._counted_runs[source] += change * sample.counted
            if not self._recent_runs[source]:
                del self._recent_runs[source], self._counted_runs[source]

    def _is_only_source(self, source: str) -> bool:
        return self._recent_runs[source] == len(self.recent)

    def _counted_share(self, sources: Iterable[str]) -> float:
        known = [source for source in sources if source in self._recent_runs]
        return min((self._counted_runs[source] / self._recent_runs[source] for source in known), default=1)

    # The majority

    def _outweighs_others(self, sources: tuple[str, ...]) -> bool:
        """Whether a run goes uncounted because one of its sources has the majority of the counted runs.

        That requires a recent run with fewer such sources, so that some runs are always counted.
        """
        own = self._count_majority_sources(sources)
        return own > 0 and any(
            self._count_majority_sources(sample.sources) < own and not self._is_set_aside(sample.sources)
            for sample in reversed(self.recent)
        )

    def _count_majority_sources(self, sources: Iterable[str]) -> int:
        return sum(
            2 * self._counted_runs[source] > self._counted_total and not self._is_only_source(source)
            for source in sources
        )

    # Outliers

    def _is_set_aside(self, sources: Iterable[str]) -> bool:
        return not self.outliers.keys().isdisjoint(sources)

    def _update_outliers(self, failed: bool, sources: Iterable[str]) -> None:
        """An outlier counts again once it has recovered, has no recent run, or only outliers have recent runs."""
        for outlier in filter(None, map(self.outliers.get, sources)):
            outlier.runs += 1
            outlier.failures += failed
            outlier.successes_in_a_row = 0 if failed else outlier.successes_in_a_row + 1
        has_others = any(not self._is_set_aside(sample.sources) for sample in reversed(self.recent))
        self.outliers = {
            source: outlier
            for source, outlier in self.outliers.items()
            if has_others and source in self._recent_runs and outlier.successes_in_a_row < RECOVERY_RUNS
        }

    def _set_aside_an_outlier(self, native: Baseline) -> None:
        """Look among the sources with the most failures for one without which the runs are healthy."""
        if len(self.outliers) >= MAX_OUTLIERS:
            return
        would_be_worse = _score(self.failures, self.runs, self.cusums, native) >= 1
        failures = Counter(
            source
            for sample in self.recent
            if sample.failed and not self._is_set_aside(sample.sources)
            for source in sample.sources
        )
        suspects = [
            source
            for source, count in failures.most_common()
            if count > 1 and not self._is_only_source(source)
        ]
        for source in suspects[: MAX_OUTLIERS * len(self.recent[-1].sources)]:
            own = [sample for sample in self.recent if source in sample.sources]
            if not _is_failing(own, native, would_be_worse):
                continue
            rest = [sample for sample in self._counted() if source not in sample.sources]
            if self._would_be_outnumbered(rest, source):
                continue
            runs = self.runs - sum(sample.counted for sample in own)
            failed = max(0, self.failures - sum(sample.counted and sample.failed for sample in own))
            cusums = _cusums(rest, native)
            # One failure among the first few runs has a high score, but shows nothing.
            if failed <= 1 or _score(failed, runs, cusums, native) < _HEALTHY_SCORE:
                self.outliers[source], self.cusums = Outlier(failures[source], len(own)), cusums
                self._stop_counting(source)
                return

    def _would_be_outnumbered(self, rest: Iterable[Sample], suspect: str) -> bool:
        """Whether fewer sources of the suspect's kind would be left than are set aside."""
        kind = suspect.partition(":")[0] + ":"
        left = {source for sample in rest for source in sample.sources if source.startswith(kind)}
        return len(left) <= sum(source.startswith(kind) for source in self.outliers)

    def _stop_counting(self, source: str) -> None:
        for index, sample in enumerate(self.recent):
            if sample.counted and source in sample.sources:
                self._count(sample.position, runs=-1, failures=-sample.failed)
                self.recent[index] = sample._replace(counted=False)
        self._reindex()


def _score(failures: int, runs: int, cusums: sequential.Cusums, native: Baseline) -> float:
    return max(sequential.worse_score(failures, runs, native), sequential.change_score(cusums))


def _is_failing(own: Sequence[Sample], native: Baseline, would_be_worse: bool) -> bool:
    """Whether a source's own runs show that it fails. Weaker evidence suffices if the verdict would be `worse`.

    Having the most failures is not enough, because even with a poor agent some user has the most.
    """
    score = sequential.change_score(_cusums(own, native))
    if would_be_worse:
        return score >= _HEALTHY_SCORE or all(sample.failed for sample in own[-2:])
    return score >= 1


def _cusums(samples: Sequence[Sample], native: Baseline) -> sequential.Cusums:
    cusums = sequential.NO_CHANGE
    for sample in samples:
        cusums = sequential.advance(cusums, sample.failed, native)
    return cusums
