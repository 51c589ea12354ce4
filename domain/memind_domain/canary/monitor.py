"""The verdict on a series of handoffs, in which no one user or workspace outweighs the others.

A source is a user or a workspace. Two rules limit its weight, and neither applies while it is the only one:

- Its runs are not counted while they are the majority of the recent counted runs.
- If the evidence against the handoffs comes from its failures alone, it is named as an outlier and set aside.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from memind_domain.canary import sequential
from memind_domain.canary.baseline import Baseline

Verdict = Literal["worse", "inconclusive", "no_worse"]

RECENT_RUNS = 200
MIN_RUNS = 5
"""Before this many, one busy source could easily seem to be the only one."""
MAX_OUTLIERS = 2
"""If more sources than this are failing, the agent is blamed, and none is set aside as an outlier."""
RECOVERY_RUNS = 20
"""An outlier counts again after this many successes in a row."""

_HEALTHY_SCORE = 0.6


class Sample(NamedTuple):
    failed: bool
    sources: tuple[str, ...]
    """One of each kind, always in the same order, such as `("user:3f2a", "workspace:site-a")`."""
    counted: bool = True


@dataclass
class Outlier:
    failures: int
    runs: int
    successes_in_a_row: int = 0


@dataclass
class Monitor:
    """The state of the tests. `observe` changes it, and it can be stored as JSON."""

    runs: int = 0
    """Those that were counted."""
    failures: int = 0
    cusums: sequential.Cusums = sequential.NO_CHANGE
    recent: list[Sample] = field(default_factory=list)
    outliers: dict[str, Outlier] = field(default_factory=dict)
    is_worse: bool = False
    """Once found, this stays."""

    def __post_init__(self) -> None:
        self._recount()

    def _recount(self) -> None:
        self._recent_runs = Counter(source for sample in self.recent for source in sample.sources)
        self._counted_runs = Counter(source for sample in self._counted() for source in sample.sources)
        self._counted_total = len(self._counted())

    def verdict(self, native: Baseline, margin: float) -> Verdict:
        if self.is_worse:
            return "worse"
        is_steady = sequential.change_score(self.cusums) < _HEALTHY_SCORE
        if is_steady and sequential.no_worse_score(self.failures, self.runs, native, margin) >= 1:
            return "no_worse"
        return "inconclusive"

    def observe(self, failed: bool, sources: tuple[str, ...], native: Baseline) -> None:
        if self.outliers:
            self._update_outliers(failed, sources)
        counted = not any(source in self.outliers or self._has_majority(source) for source in sources)
        self._remember(Sample(failed, sources, counted))
        if counted:
            self.runs += 1
            self.failures += failed
            self.cusums = sequential.advance(self.cusums, failed, native)
        if failed and not self.is_worse and len(self.recent) >= MIN_RUNS:
            self._set_aside_an_outlier(native)
            self.is_worse = _score(self.failures, self.runs, self.cusums, native) >= 1

    def _is_alone(self, source: str) -> bool:
        return self._recent_runs[source] == len(self.recent)

    def _has_majority(self, source: str) -> bool:
        if 2 * self._counted_runs[source] <= self._counted_total or self._is_alone(source):
            return False
        return any(source not in sample.sources and not self._is_set_aside(sample) for sample in self.recent)

    def _counted(self) -> list[Sample]:
        return [sample for sample in self.recent if sample.counted]

    def _remember(self, sample: Sample) -> None:
        self.recent.append(sample)
        self._tally(sample, 1)
        if len(self.recent) > RECENT_RUNS:
            self._tally(self.recent.pop(0), -1)

    def _tally(self, sample: Sample, change: int) -> None:
        self._counted_total += change * sample.counted
        for source in sample.sources:
            self._recent_runs[source] += change
            self._counted_runs[source] += change * sample.counted
            if not self._recent_runs[source]:
                del self._recent_runs[source], self._counted_runs[source]

    def _update_outliers(self, failed: bool, sources: Iterable[str]) -> None:
        for source in sources:
            if outlier := self.outliers.get(source):
                outlier.runs += 1
                outlier.failures += failed
                outlier.successes_in_a_row = 0 if failed else outlier.successes_in_a_row + 1
                if outlier.successes_in_a_row >= RECOVERY_RUNS or self._is_alone(source):
                    del self.outliers[source]
        for source in [source for source in self.outliers if source not in self._recent_runs]:
            del self.outliers[source]

    def _set_aside_an_outlier(self, native: Baseline) -> None:
        if len(self.outliers) >= MAX_OUTLIERS:
            return
        is_alarmed = _score(self.failures, self.runs, self.cusums, native) >= 1
        failures = Counter(
            source
            for sample in self.recent
            if sample.failed and not self._is_set_aside(sample)
            for source in sample.sources
        )
        suspects = [
            source for source, count in failures.most_common() if count > 1 and not self._is_alone(source)
        ]
        for source in suspects[: 2 * len(self.recent[-1].sources)]:
            own = [sample for sample in self.recent if source in sample.sources]
            rest = [sample for sample in self._counted() if source not in sample.sources]
            if not rest or not (is_alarmed or sequential.change_score(_cusums(own, native)) >= 1):
                continue
            runs = self.runs - sum(sample.counted for sample in own)
            failed = self.failures - sum(sample.counted and sample.failed for sample in own)
            cusums = _cusums(rest, native)
            if _score(failed, runs, cusums, native) < _HEALTHY_SCORE:
                self.outliers[source] = Outlier(failures[source], len(own))
                self.runs, self.failures, self.cusums = runs, failed, cusums
                self.recent = [
                    each._replace(counted=False) if source in each.sources else each for each in self.recent
                ]
                self._recount()
                return

    def _is_set_aside(self, sample: Sample) -> bool:
        return not self.outliers.keys().isdisjoint(sample.sources)


def _score(failures: int, runs: int, cusums: sequential.Cusums, native: Baseline) -> float:
    return max(sequential.worse_score(failures, runs, native), sequential.change_score(cusums))


def _cusums(samples: Sequence[Sample], native: Baseline) -> sequential.Cusums:
    cusums = sequential.NO_CHANGE
    for sample in samples:
        cusums = sequential.advance(cusums, sample.failed, native)
    return cusums
