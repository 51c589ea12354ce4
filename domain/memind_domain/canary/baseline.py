"""Native's failure rate, which handoffs are compared with."""

from typing import NamedTuple

from memind_domain.evidence.estimates import wilson_interval
from memind_schemas.base import Record

MEMORY_RUNS = 5000
"""The rate reflects about this many of Native's latest runs. It decays with each run, not with time."""

MIN_SAMPLES = 20
"""Fewer of Native's runs say too little about its rate for their failures to excuse an agent's."""

_Z = 1.3
"""Each bound is one-sided, at about 90%. The tests' own thresholds supply the rest of the confidence."""


class NativeRate(Record):
    """Counts of Native's runs, in which older runs weigh less."""

    failures: float = 0
    runs: float = 0


class Baseline(NamedTuple):
    """Bounds on Native's failure rate."""

    low: float | None
    """None when Native has no samples. Nothing can then be shown to be no worse than Native."""
    high: float


def observe(rate: NativeRate, *, failed: bool) -> NativeRate:
    keep = 1 if rate.runs < MEMORY_RUNS else 1 - 1 / MEMORY_RUNS
    return NativeRate(rate.failures * keep + failed, rate.runs * keep + 1)


def baseline(rate: NativeRate, success_floor: float) -> Baseline:
    """`success_floor` stands in for Native's success rate until Native has a sample."""
    if not (interval := wilson_interval(rate.failures, rate.runs, _Z)):
        return Baseline(None, 1 - success_floor)
    low, high = interval
    return Baseline(low if rate.runs >= MIN_SAMPLES else 0, high)
