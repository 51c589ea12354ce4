"""Sequential tests of a failure rate, which stay valid when they are evaluated after every run.

Each is a likelihood ratio: of the outcomes if handoffs fail at some alternative rates, against the outcomes if they
fail at a boundary rate. A score is the ratio's logarithm divided by its threshold, so 1 or more is significant.
"""

from collections.abc import Iterable
from math import exp, log

from memind_domain.canary.baseline import Baseline

Cusums = tuple[float, ...]

# The alternatives: each is the share of Native's successes that handoffs turn into failures.
_WORSE_BY = (0.1, 0.25, 0.5, 0.95)
_SUDDENLY_WORSE_BY = (0.25, 0.9)
# For the opposite test: handoffs fail at this share of the boundary rate.
_BETTER_BY = (0.1, 0.4, 0.7, 0.85)

# By Ville's inequality, a likelihood ratio ever reaches x with a chance of at most 1/x.
_WORSE_THRESHOLD = log(25)
_NO_WORSE_THRESHOLD = log(20)
# A CUSUM starts a new test at every run, so it needs far more evidence.
_CUSUM_THRESHOLD = 13.0

_MIN_RATE = 1e-4  # keeps the logarithms finite
NO_CHANGE: Cusums = (0.0,) * len(_SUDDENLY_WORSE_BY)


def worse_score(failures: int, runs: int, native: Baseline) -> float:
    """The evidence that handoffs have failed more often than Native, over all of their runs."""
    rate = _clamp(native.high)
    return _mixture(failures, runs, rate, (_raised(rate, by) for by in _WORSE_BY)) / _WORSE_THRESHOLD


def no_worse_score(failures: int, runs: int, native: Baseline, margin: float) -> float:
    """The evidence that handoffs fail less often than Native does plus `margin`."""
    if native.low is None:
        return 0
    rate = _clamp(native.low + margin)
    return _mixture(failures, runs, rate, (rate * by for by in _BETTER_BY)) / _NO_WORSE_THRESHOLD


def advance(cusums: Cusums, failed: bool, native: Baseline) -> Cusums:
    """Page's CUSUM, which forgets good runs, so that a long good record cannot hide an agent that has just broken."""
    rate = _clamp(native.high)
    return tuple(
        max(0.0, total + _log_ratio(failed, 1, rate, _raised(rate, by)))
        for total, by in zip(cusums, _SUDDENLY_WORSE_BY, strict=True)
    )


def change_score(cusums: Cusums) -> float:
    """The evidence that handoffs have lately begun to fail more often than Native."""
    return max(cusums) / _CUSUM_THRESHOLD


def _mixture(failures: int, runs: int, boundary: float, alternatives: Iterable[float]) -> float:
    """The logarithm of the mean likelihood ratio."""
    logs = [_log_ratio(failures, runs, boundary, alternative) for alternative in alternatives]
    largest = max(logs)
    return largest + log(sum(exp(each - largest) for each in logs) / len(logs))


def _log_ratio(failures: int, runs: int, boundary: float, alternative: float) -> float:
    return failures * log(alternative / boundary) + (runs - failures) * log(
        (1 - alternative) / (1 - boundary)
    )


def _raised(rate: float, by: float) -> float:
    return rate + (1 - rate) * by


def _clamp(rate: float) -> float:
    return min(max(rate, _MIN_RATE), 1 - _MIN_RATE)
