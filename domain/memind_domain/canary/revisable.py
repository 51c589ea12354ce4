"""A monitor that knows which run each recent sample is, so that a success can later turn into a failure."""

from dataclasses import dataclass, field

from memind_domain.canary import sequential
from memind_domain.canary.baseline import Baseline
from memind_domain.canary.monitor import MIN_RUNS, RECENT_RUNS, Monitor


@dataclass
class RevisableMonitor(Monitor):
    positions: list[int] = field(default_factory=list)
    """For each sample in `recent`, the log position at which its run started."""

    def observe_run(self, position: int, failed: bool, sources: tuple[str, ...], native: Baseline) -> None:
        self.observe(failed, sources, native)
        self.positions = [*self.positions, position][-RECENT_RUNS:]

    def revise_to_failure(self, position: int, sources: tuple[str, ...], native: Baseline) -> None:
        """The sample keeps its place, or validations that arrive together would look like a sudden change."""
        counted = self.outliers.keys().isdisjoint(sources)
        if position in self.positions:
            index = self.positions.index(position)
            self.recent[index] = self.recent[index]._replace(failed=True)
            counted = self.recent[index].counted
            self.cusums = sequential.NO_CHANGE
            for sample in self._counted():
                self.cusums = sequential.advance(self.cusums, sample.failed, native)
        self.failures = min(self.failures + counted, self.runs)
        for outlier in filter(None, map(self.outliers.get, sources)):
            outlier.failures = min(outlier.failures + 1, outlier.runs)
            outlier.successes_in_a_row = 0
        if not self.is_worse and len(self.recent) >= MIN_RUNS:
            self._set_aside_an_outlier(native)
            overall = sequential.worse_score(self.failures, self.runs, native)
            self.is_worse = max(overall, sequential.change_score(self.cusums)) >= 1

    def failed_positions(self, source: str) -> list[int]:
        """The source's recent failed runs, oldest first."""
        samples = zip(self.positions, self.recent, strict=True)
        return [position for position, sample in samples if sample.failed and source in sample.sources]
