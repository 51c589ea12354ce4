"""Rates, confidence intervals, and latency percentiles. Percentiles are rounded up, never down."""

from bisect import bisect_left
from collections.abc import Callable, Mapping
from math import sqrt

Z = 1.96

# Each bin is at most 2.5% or 1 ms above the previous one. Round values such as 2,000 ms have a bin.
_MANTISSAS = (*range(100, 200, 2), *range(200, 500, 5), *range(500, 1000, 10))
_BINS: tuple[int, ...] = (
    *range(100),
    *(mantissa * 10**power for power in range(11) for mantissa in _MANTISSAS),
)


def rate(part: int, whole: int) -> float | None:
    return part / whole if whole else None


def wilson_interval(successes: float, total: float, z: float = Z) -> tuple[float, float] | None:
    if not total:
        return None
    centre = successes + z**2 / 2
    margin = z * sqrt(max(0, successes * (total - successes)) / total + z**2 / 4)
    return max(0.0, (centre - margin) / (total + z**2)), min(1.0, (centre + margin) / (total + z**2))


def smallest_sufficient(suffices: Callable[[int], bool]) -> int:
    """The least number for which `suffices` holds, given that it then holds for every greater one."""
    return bisect_left(range(2**50), True, key=suffices)


def latency_bin_of(milliseconds: float) -> int:
    return _BINS[bisect_left(_BINS, milliseconds)]


def toggle_unconfirmed(latency_bin: int) -> int:
    """Convert a bin to its histogram key as an unconfirmed latency (a negative number), or back."""
    return ~latency_bin


def percentile(histogram: Mapping[int, int], percent: int) -> int | None:
    """The nearest-rank percentile. An unconfirmed latency counts only where it raises the result."""
    counted, within = sum(histogram.values()), 0
    for latency in sorted({max(key, toggle_unconfirmed(key)) for key in histogram}):
        counted -= histogram.get(toggle_unconfirmed(latency), 0)
        within += histogram.get(latency, 0)
        if within and 100 * within >= percent * counted:
            return latency
    return None
