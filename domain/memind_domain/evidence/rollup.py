"""Rollups: counters for each time bucket, so that a metric over a million runs sums a few dozen rows."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple, TypeVar

K = TypeVar("K")

Measure = Literal["sample", "decision", "native", "handoff", "proposal", "rescue"]

# Counter names are stored in the `shadow` read model, so these values must not change.
CONFIRMED = "firm"
"""Counts the runs whose reports all agree that they are real and in the window."""
IN_GRACE = "excusable"
"""Counts confirmed runs with no Native outcome. Summed over the grace period, it gives those still in it."""

MICROS_PER_USD = 1_000_000
"""Cost is counted in whole millionths of a dollar, so that a sum does not depend on the order of its terms."""


class RollupKey(NamedTuple):
    measure: Measure
    start: int
    """The start of the time bucket, in epoch seconds."""
    task_type: str
    routing_version: int = 0
    """Not kept for samples and decisions."""


class CounterDelta(NamedTuple):
    """What one run adds to one rollup. `weight` is the amount: with -1, it is subtracted."""

    key: RollupKey
    counters: tuple[str, ...]
    latency_bin: int | None = None
    session: int | None = None
    weight: int = 1


class Rollup:
    """The named counters, latency histogram and session counts of one `RollupKey`."""

    __slots__ = ("counters", "latencies", "sessions")

    def __init__(self) -> None:
        self.counters: defaultdict[str, int] = defaultdict(int)
        self.latencies: defaultdict[int, int] = defaultdict(int)
        self.sessions: defaultdict[int, int] = defaultdict(int)

    def apply(self, delta: CounterDelta, sign: int) -> None:
        weight = delta.weight * sign
        for counter in delta.counters:
            self.counters[counter] += weight
        if delta.latency_bin is not None:
            self.latencies[delta.latency_bin] += weight
        if delta.session is not None:
            self.sessions[delta.session] += weight

    def add(
        self, counters: Mapping[str, int], latencies: Mapping[int, int], sessions: Mapping[int, int]
    ) -> None:
        _add(self.counters, counters)
        _add(self.latencies, latencies)
        _add(self.sessions, sessions)


class RollupRow(NamedTuple):
    """A rollup as queries read it. `sessions` is a bit set, because queries need only the union."""

    key: RollupKey
    counters: Mapping[str, int]
    latencies: Mapping[int, int]
    sessions: int


def sum_counters(rows: Iterable[RollupRow]) -> defaultdict[str, int]:
    counters: defaultdict[str, int] = defaultdict(int)
    for row in rows:
        _add(counters, row.counters)
    return counters


def sum_latencies(rows: Iterable[RollupRow]) -> defaultdict[int, int]:
    latencies: defaultdict[int, int] = defaultdict(int)
    for row in rows:
        _add(latencies, row.latencies)
    return latencies


def count_sessions(rows: Iterable[RollupRow]) -> int:
    union = 0
    for row in rows:
        union |= row.sessions
    return union.bit_count()


def counters_in_family(counters: Mapping[str, int], family: str) -> dict[str, int]:
    """The counters named `family:name`, keyed by `name`, with the largest first."""
    prefix = f"{family}:"
    found = ((-count, counter) for counter, count in counters.items() if count and counter.startswith(prefix))
    return {counter.removeprefix(prefix): -count for count, counter in sorted(found)}


def _add(counts: defaultdict[K, int], more: Mapping[K, int]) -> None:
    for key, count in more.items():
        counts[key] += count
