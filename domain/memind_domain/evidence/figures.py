"""Computes the shadow, dry-run and canary metrics from a window's rollups."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from heapq import nlargest
from itertools import islice
from typing import NamedTuple, TypeVar

from msgspec.structs import asdict, replace

from memind_domain.evidence.estimates import percentile, rate, wilson_interval
from memind_domain.evidence.rollup import (
    CONFIRMED,
    MICROS_PER_USD,
    Measure,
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

MAX_LISTED = 200
"""The most error codes, and the most task types, in the shadow metrics. It keeps them within one message."""


class WindowRollups(NamedTuple):
    """The rollups that cover a window."""

    window: Window
    task_type: str | None
    position: int
    rows: Sequence[RollupRow]
    pending: int
    """Runs that have no Native outcome yet, and are still in their grace period."""

    @property
    def header(self) -> metrics.WindowMetrics:
        return metrics.WindowMetrics(
            since=self.window.since,
            window_seconds=self.window.seconds,
            task_type=self.task_type,
            evaluated_at=self.window.now,
            position=self.position,
        )


def shadow(rollups: WindowRollups) -> metrics.ShadowMetrics:
    rows, step = rollups.rows, rollups.window.step
    counters, latencies = sum_counters(rows), sum_latencies(rows)
    overall = outcomes(counters)
    errors = counters_in_family(counters, "error")
    by_task = _outcomes_of_each(_grouped(rows, lambda row: row.key.task_type))
    commonest = sorted(nlargest(MAX_LISTED, by_task, key=lambda task: by_task[task].total))
    by_step = _grouped(rows, lambda row: row.key.start // step * step)
    return metrics.ShadowMetrics(
        **asdict(rollups.header),
        **asdict(overall),
        success_rate_lower_bound=lower_bound(overall.completed, overall.total),
        skip_rate=rate(overall.skipped, overall.total),
        latency_coverage=rate(counters["measured"], counters["measured"] + counters["unmeasured"]),
        latency_p50_ms=percentile(latencies, 50),
        latency_p95_ms=percentile(latencies, 95),
        latency_p99_ms=percentile(latencies, 99),
        sessions=count_sessions(rows),
        native=native_join(counters, rollups.pending),
        error_codes=dict(islice(errors.items(), MAX_LISTED)),
        task_types={task: by_task[task] for task in commonest},
        unlisted_error_codes=max(len(errors) - MAX_LISTED, 0),
        unlisted_task_types=len(by_task) - len(commonest),
        step_seconds=step,
        series=[
            metrics.SeriesPoint(**asdict(each), start=from_epoch_second(start))
            for start, each in _outcomes_of_each(by_step).items()
        ],
        revision=chain.epoch_ms(rollups.window.now),
    )


def dry_run(rollups: WindowRollups) -> metrics.DryRunMetrics:
    rows = rollups.rows
    counters = sum_counters(rows)
    by_task = _grouped(rows, lambda row: row.key.task_type)
    return metrics.DryRunMetrics(
        **asdict(rollups.header),
        total=counters[CONFIRMED],
        candidates=counters["candidate"],
        candidate_rate=rate(counters["candidate"], counters[CONFIRMED]),
        reasons=counters_in_family(counters, "reason"),
        modes=counters_in_family(counters, "mode"),
        task_types={
            task: total for task, group in by_task.items() if (total := sum_counters(group)[CONFIRMED])
        },
        sessions=count_sessions(rows),
        native=native_join(counters, rollups.pending),
    )


def canary(rollups: WindowRollups) -> metrics.CanaryMetrics:
    rows, step = rollups.rows, rollups.window.step
    by_version = _grouped(rows, lambda row: row.key.routing_version)
    by_step = _grouped(rows, lambda row: row.key.start // step * step)
    return metrics.CanaryMetrics(
        **asdict(rollups.header),
        versions=[
            metrics.CanaryVersionStats(**asdict(_canary_stats(group)), routing_version=version)
            for version, group in reversed(by_version.items())
        ],
        overall=_canary_stats(rows),
        step_seconds=step,
        series=[
            metrics.CanaryPoint(from_epoch_second(start), stats.orchestrator, stats.native)
            for start, group in by_step.items()
            if (stats := _canary_stats(group)).orchestrator.total or stats.native.total
        ],
    )


def should_publish(published: metrics.ShadowMetrics, state: metrics.ShadowMetrics) -> bool:
    """Whether any figure has changed, ignoring the time and position of the evaluation."""
    stamps = {name: getattr(published, name) for name in ("since", "evaluated_at", "position", "revision")}
    return replace(state, **stamps) != published


def outcomes(counters: Mapping[str, int]) -> metrics.Outcomes:
    completed, failed, skipped = (counters.get(outcome, 0) for outcome in OUTCOMES)
    total = completed + failed + skipped
    return metrics.Outcomes(total, completed, failed, skipped, rate(completed, total))


def lower_bound(successes: int, total: int) -> float | None:
    return interval[0] if (interval := wilson_interval(successes, total)) else None


def native_join(counters: Mapping[str, int], pending: int) -> metrics.NativeJoin:
    ended = {status: counters.get(f"native:{status}", 0) for status in NATIVE_STATUSES}
    joined, missing = sum(ended.values()), counters.get("unjoined", 0) - pending
    return metrics.NativeJoin(
        **ended, pending=pending, missing=missing, coverage=rate(joined, joined + missing)
    )


def canary_usage(
    metered_runs: int, input_tokens: int, output_tokens: int, unpriced_runs: int, cost_micros: int
) -> metrics.CanaryUsage:
    known_cost = cost_micros / MICROS_PER_USD
    cost = None if unpriced_runs else known_cost
    return metrics.CanaryUsage(metered_runs, input_tokens, output_tokens, cost, unpriced_runs, known_cost)


def _canary_stats(rows: Sequence[RollupRow]) -> metrics.CanaryStats:
    def of(*measures: Measure) -> list[RollupRow]:
        return [row for row in rows if row.key.measure in measures]

    counters = sum_counters(of("handoff", "proposal"))
    fallback_reasons = counters_in_family(counters, "fallback")
    return metrics.CanaryStats(
        orchestrator=_engine_stats(of("handoff")),
        native=_engine_stats(of("native")),
        declined=counters["declined"],
        decline_reasons=counters_in_family(counters, "reason"),
        closed_gates=counters_in_family(counters, "gate"),
        proposals=_engine_stats(of("proposal")),
        fallbacks=sum(fallback_reasons.values()),
        fallback_reasons=fallback_reasons,
        rescues=_engine_stats(of("rescue")),
    )


def _engine_stats(rows: Sequence[RollupRow]) -> metrics.CanaryEngineStats:
    counters, durations = sum_counters(rows), sum_latencies(rows)
    ended = {status: counters[status] for status in NATIVE_STATUSES}
    total = sum(ended.values())
    return metrics.CanaryEngineStats(
        total=total,
        **ended,
        success_rate=rate(counters["succeeded"], total),
        success_rate_interval=wilson_interval(counters["succeeded"], total),
        duration_p50_ms=percentile(durations, 50),
        duration_p95_ms=percentile(durations, 95),
        usage=_usage(counters) if counters["metered"] else None,
    )


def _usage(counters: defaultdict[str, int]) -> metrics.CanaryUsage:
    names = "metered", "input_tokens", "output_tokens", "unpriced", "cost_micros"
    return canary_usage(*(counters[name] for name in names))


def _outcomes_of_each(groups: Mapping[K, Sequence[RollupRow]]) -> dict[K, metrics.Outcomes]:
    return {key: each for key, group in groups.items() if (each := outcomes(sum_counters(group))).total}


def _grouped(rows: Iterable[RollupRow], by: Callable[[RollupRow], K]) -> dict[K, list[RollupRow]]:
    groups = defaultdict(list)
    for row in rows:
        groups[by(row)].append(row)
    return dict(sorted(groups.items()))
