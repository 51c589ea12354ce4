"""From a window's tallies to the figures that the reads answer with."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from msgspec.structs import asdict, replace

from memind_domain.evidence.estimates import percentile, rate, wilson_interval
from memind_domain.evidence.rollup import (
    RollupRow,
    count_sessions,
    counters_in_family,
    sum_counters,
    sum_latencies,
)
from memind_domain.evidence.run_evidence import NATIVE_STATUSES, OUTCOMES
from memind_domain.evidence.window import Window, from_epoch_second
from memind_domain.log import chain
from memind_schemas import metrics

K = TypeVar("K", str, int)


class WindowRollups(NamedTuple):
    """The tallies that cover a window."""

    window: Window
    task_type: str | None
    position: int
    rows: Sequence[RollupRow]
    pending: int
    """How many of the runs without a Native outcome are too young to be blamed for it."""

    @property
    def heading(self) -> metrics.WindowMetrics:
        return metrics.WindowMetrics(
            since=self.window.since,
            window_seconds=self.window.seconds,
            task_type=self.task_type,
            evaluated_at=self.window.now,
            position=self.position,
        )


def shadow(reading: WindowRollups) -> metrics.ShadowMetrics:
    rows, step = reading.rows, reading.window.step
    facts, latencies = sum_counters(rows), sum_latencies(rows)
    whole = outcomes(facts)
    by_task = _grouped(rows, lambda row: row.key.task_type)
    by_step = _grouped(rows, lambda row: row.key.start // step * step)
    return metrics.ShadowMetrics(
        **asdict(reading.heading),
        **asdict(whole),
        success_rate_lower_bound=lower_bound(whole.completed, whole.total),
        skip_rate=rate(whole.skipped, whole.total),
        latency_coverage=rate(facts["measured"], facts["measured"] + facts["unmeasured"]),
        latency_p50_ms=percentile(latencies, 50),
        latency_p95_ms=percentile(latencies, 95),
        latency_p99_ms=percentile(latencies, 99),
        sessions=count_sessions(rows),
        native=native_join(facts, reading.pending),
        error_codes=counters_in_family(facts, "error"),
        task_types=_outcomes_of_each(by_task),
        step_seconds=step,
        series=[
            metrics.SeriesPoint(**asdict(each), start=from_epoch_second(start))
            for start, each in _outcomes_of_each(by_step).items()
        ],
        revision=chain.epoch_ms(reading.window.now),
    )


def dry_run(reading: WindowRollups) -> metrics.DryRunMetrics:
    rows = reading.rows
    facts = sum_counters(rows)
    by_task = _grouped(rows, lambda row: row.key.task_type)
    return metrics.DryRunMetrics(
        **asdict(reading.heading),
        total=facts["firm"],
        candidates=facts["candidate"],
        candidate_rate=rate(facts["candidate"], facts["firm"]),
        reasons=counters_in_family(facts, "reason"),
        modes=counters_in_family(facts, "mode"),
        task_types={task: total for task, group in by_task.items() if (total := sum_counters(group)["firm"])},
        sessions=count_sessions(rows),
        native=native_join(facts, reading.pending),
    )


def canary(reading: WindowRollups) -> metrics.CanaryMetrics:
    by_version = _grouped(reading.rows, lambda row: row.key.routing_version)
    versions = [_version(*each) for each in reversed(by_version.items())]
    return metrics.CanaryMetrics(**asdict(reading.heading), versions=versions)


def should_publish(told: metrics.ShadowMetrics, state: metrics.ShadowMetrics) -> bool:
    """Whether any figure differs, and not only when it was worked out."""
    stamps = {name: getattr(told, name) for name in ("since", "evaluated_at", "position", "revision")}
    return replace(state, **stamps) != told


def outcomes(facts: Mapping[str, int]) -> metrics.Outcomes:
    completed, failed, skipped = (facts.get(outcome, 0) for outcome in OUTCOMES)
    total = completed + failed + skipped
    return metrics.Outcomes(total, completed, failed, skipped, rate(completed, total))


def lower_bound(successes: int, total: int) -> float | None:
    return interval[0] if (interval := wilson_interval(successes, total)) else None


def native_join(facts: Mapping[str, int], pending: int) -> metrics.NativeJoin:
    ended = {status: facts.get(f"native:{status}", 0) for status in NATIVE_STATUSES}
    joined, missing = sum(ended.values()), facts.get("unjoined", 0) - pending
    return metrics.NativeJoin(
        **ended, pending=pending, missing=missing, coverage=rate(joined, joined + missing)
    )


def _version(version: int, rows: Sequence[RollupRow]) -> metrics.CanaryVersionStats:
    handoffs = [row for row in rows if row.key.measure == "handoff"]
    facts = sum_counters(handoffs)
    return metrics.CanaryVersionStats(
        routing_version=version,
        orchestrator=_engine(handoffs),
        native=_engine([row for row in rows if row.key.measure == "native"]),
        declined=facts["declined"],
        decline_reasons=counters_in_family(facts, "reason"),
        closed_gates=counters_in_family(facts, "gate"),
    )


def _engine(rows: Sequence[RollupRow]) -> metrics.CanaryEngineStats:
    facts, durations = sum_counters(rows), sum_latencies(rows)
    ended = {status: facts[status] for status in NATIVE_STATUSES}
    total = sum(ended.values())
    return metrics.CanaryEngineStats(
        total=total,
        **ended,
        success_rate=rate(facts["succeeded"], total),
        success_rate_interval=wilson_interval(facts["succeeded"], total),
        duration_p50_ms=percentile(durations, 50),
        duration_p95_ms=percentile(durations, 95),
    )


def _outcomes_of_each(groups: Mapping[K, Sequence[RollupRow]]) -> dict[K, metrics.Outcomes]:
    return {key: each for key, group in groups.items() if (each := outcomes(sum_counters(group))).total}


def _grouped(rows: Iterable[RollupRow], by: Callable[[RollupRow], K]) -> dict[K, list[RollupRow]]:
    groups = defaultdict(list)
    for row in rows:
        groups[by(row)].append(row)
    return dict(sorted(groups.items()))
