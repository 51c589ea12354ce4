"""Native's failure rate, which handoffs are compared with."""

from typing import NamedTuple

from memind_domain.evidence.estimates import wilson_interval
from memind_schemas.base import Record

MEMORY_RUNS = 5000
"""The rate reflects about this many of Native's latest runs. It decays with each run, not with time."""

MIN_SAMPLES = 20
"""With fewer of Native's runs than this, the lower bound on its failure rate is taken to be 0."""

_Z = 1.3
"""Each bound is one-sided, at about 90%. The tests' own thresholds supply the rest of the confidence."""


class NativeRate(Record):
    """Counts of Native's runs, in which older runs weigh less."""

    failures: float = 0
    runs: float = 0

    @property
    def success_rate(self) -> float | None:
        return 1 - self.failures / self.runs if self.runs else None


class Baseline(NamedTuple):
    """Bounds on Native's failure rate."""

    low: float | None
    """None when Native has no samples. The verdict `no_worse` is then impossible."""
    high: float


def observe(rate: NativeRate, *, failed: bool) -> NativeRate:
    decay = 1 if rate.runs < MEMORY_RUNS else 1 - 1 / MEMORY_RUNS
    return NativeRate(rate.failures * decay + failed, rate.runs * decay + 1)


def baseline(rate: NativeRate, success_floor: float) -> Baseline:
    """`success_floor` stands in for Native's success rate until Native has a sample."""
    if not (interval := wilson_interval(rate.failures, rate.runs, _Z)):
        return Baseline(None, 1 - success_floor)
    low, high = interval
    return Baseline(low if rate.runs >= MIN_SAMPLES else 0, high)
