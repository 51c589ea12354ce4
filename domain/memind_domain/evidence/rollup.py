"""Counts that add up, so that a figure over a million runs is the sum of a few dozen tallies."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple, TypeVar

K = TypeVar("K")

Measure = Literal["sample", "decision", "native", "handoff"]


class RollupKey(NamedTuple):
    measure: Measure
    start: int
    """The epoch second that the tally's span begins at."""
    task_type: str
    routing_version: int = 0
    """Kept for Native runs and handoffs only."""


class CounterDelta(NamedTuple):
    """What one run adds to one tally or, with a weight of -1, takes from it."""

    key: RollupKey
    facts: tuple[str, ...]
    latency_bin: int | None = None
    session: int | None = None
    weight: int = 1


class Rollup:
    __slots__ = ("facts", "latencies", "sessions")

    def __init__(self) -> None:
        self.facts: defaultdict[str, int] = defaultdict(int)
        self.latencies: defaultdict[int, int] = defaultdict(int)
        self.sessions: defaultdict[int, int] = defaultdict(int)

    def note(self, mark: CounterDelta, sign: int) -> None:
        weight = mark.weight * sign
        for fact in mark.facts:
            self.facts[fact] += weight
        if mark.latency_bin is not None:
            self.latencies[mark.latency_bin] += weight
        if mark.session is not None:
            self.sessions[mark.session] += weight

    def add(
        self, facts: Mapping[str, int], latencies: Mapping[int, int], sessions: Mapping[int, int]
    ) -> None:
        _add(self.facts, facts)
        _add(self.latencies, latencies)
        _add(self.sessions, sessions)


class RollupRow(NamedTuple):
    """A tally as it is read. Its sessions are a bit each, since only their union is wanted."""

    key: RollupKey
    facts: Mapping[str, int]
    latencies: Mapping[int, int]
    sessions: int


def sum_counters(rows: Iterable[RollupRow]) -> defaultdict[str, int]:
    facts: defaultdict[str, int] = defaultdict(int)
    for row in rows:
        _add(facts, row.facts)
    return facts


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


def counters_in_family(facts: Mapping[str, int], family: str) -> dict[str, int]:
    """The facts written `family:name`, by name, the commonest first."""
    prefix = f"{family}:"
    found = ((-count, fact) for fact, count in facts.items() if count and fact.startswith(prefix))
    return {fact.removeprefix(prefix): -count for count, fact in sorted(found)}


def _add(counts: defaultdict[K, int], more: Mapping[K, int]) -> None:
    for key, count in more.items():
        counts[key] += count
