"""From a window's tallies to the figures that the reads answer with."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from msgspec.structs import asdict, replace

from memind_domain import chain
from memind_domain.shadow.dossier import NATIVE_STATUSES, OUTCOMES
from memind_domain.shadow.estimates import percentile, rate, wilson
from memind_domain.shadow.tally import Part, facts_of, latencies_of, named, sessions_of
from memind_domain.shadow.window import Window, at
from memind_schemas import metrics

K = TypeVar("K", str, int)


class Reading(NamedTuple):
    """The tallies that cover a window."""

    window: Window
    task_type: str | None
    position: int
    parts: Sequence[Part]
    pending: int
    """How many of the runs without a Native outcome are too young to be blamed for it."""

    @property
    def heading(self) -> metrics.Windowed:
        return metrics.Windowed(
            since=self.window.since,
            window_seconds=self.window.seconds,
            task_type=self.task_type,
            evaluated_at=self.window.now,
            position=self.position,
        )


def shadow(reading: Reading) -> metrics.ShadowMetrics:
    parts, step = reading.parts, reading.window.step
    facts, latencies = facts_of(parts), latencies_of(parts)
    whole = outcomes(facts)
    by_task = _grouped(parts, lambda part: part.key.task_type)
    by_step = _grouped(parts, lambda part: part.key.start // step * step)
    return metrics.ShadowMetrics(
        **asdict(reading.heading),
        **asdict(whole),
        success_rate_lower_bound=lower_bound(whole.completed, whole.total),
        skip_rate=rate(whole.skipped, whole.total),
        latency_coverage=rate(facts["measured"], facts["measured"] + facts["unmeasured"]),
        latency_p50_ms=percentile(latencies, 50),
        latency_p95_ms=percentile(latencies, 95),
        latency_p99_ms=percentile(latencies, 99),
        sessions=sessions_of(parts),
        native=native_join(facts, reading.pending),
        error_codes=named(facts, "error"),
        task_types=_outcomes_of_each(by_task),
        step_seconds=step,
        series=[
            metrics.Point(**asdict(each), start=at(start))
            for start, each in _outcomes_of_each(by_step).items()
        ],
        revision=chain.epoch_ms(reading.window.now),
    )


def dry_run(reading: Reading) -> metrics.DryRunMetrics:
    parts = reading.parts
    facts = facts_of(parts)
    by_task = _grouped(parts, lambda part: part.key.task_type)
    return metrics.DryRunMetrics(
        **asdict(reading.heading),
        total=facts["firm"],
        candidates=facts["candidate"],
        candidate_rate=rate(facts["candidate"], facts["firm"]),
        reasons=named(facts, "reason"),
        modes=named(facts, "mode"),
        task_types={task: total for task, group in by_task.items() if (total := facts_of(group)["firm"])},
        sessions=sessions_of(parts),
        native=native_join(facts, reading.pending),
    )


def canary(reading: Reading) -> metrics.CanaryMetrics:
    by_version = _grouped(reading.parts, lambda part: part.key.routing_version)
    versions = [_version(*each) for each in reversed(by_version.items())]
    return metrics.CanaryMetrics(**asdict(reading.heading), versions=versions)


def is_news(told: metrics.ShadowMetrics, state: metrics.ShadowMetrics) -> bool:
    """Whether any figure differs, and not only when it was worked out."""
    stamps = {name: getattr(told, name) for name in ("since", "evaluated_at", "position", "revision")}
    return replace(state, **stamps) != told


def outcomes(facts: Mapping[str, int]) -> metrics.Outcomes:
    completed, failed, skipped = (facts.get(outcome, 0) for outcome in OUTCOMES)
    total = completed + failed + skipped
    return metrics.Outcomes(total, completed, failed, skipped, rate(completed, total))


def lower_bound(successes: int, total: int) -> float | None:
    return interval[0] if (interval := wilson(successes, total)) else None


def native_join(facts: Mapping[str, int], pending: int) -> metrics.NativeJoin:
    ended = {status: facts.get(f"native:{status}", 0) for status in NATIVE_STATUSES}
    joined, missing = sum(ended.values()), facts.get("unjoined", 0) - pending
    return metrics.NativeJoin(
        **ended, pending=pending, missing=missing, coverage=rate(joined, joined + missing)
    )


def _version(version: int, parts: Sequence[Part]) -> metrics.VersionFigures:
    handoffs = [part for part in parts if part.key.measure == "handoff"]
    facts = facts_of(handoffs)
    return metrics.VersionFigures(
        routing_version=version,
        orchestrator=_engine(handoffs),
        native=_engine([part for part in parts if part.key.measure == "native"]),
        declined=facts["declined"],
        decline_reasons=named(facts, "reason"),
        closed_gates=named(facts, "gate"),
    )


def _engine(parts: Sequence[Part]) -> metrics.EngineFigures:
    facts, durations = facts_of(parts), latencies_of(parts)
    ended = {status: facts[status] for status in NATIVE_STATUSES}
    total = sum(ended.values())
    return metrics.EngineFigures(
        total=total,
        **ended,
        success_rate=rate(facts["succeeded"], total),
        success_rate_interval=wilson(facts["succeeded"], total),
        duration_p50_ms=percentile(durations, 50),
        duration_p95_ms=percentile(durations, 95),
    )


def _outcomes_of_each(groups: Mapping[K, Sequence[Part]]) -> dict[K, metrics.Outcomes]:
    return {key: each for key, group in groups.items() if (each := outcomes(facts_of(group))).total}


def _grouped(parts: Iterable[Part], by: Callable[[Part], K]) -> dict[K, list[Part]]:
    groups = defaultdict(list)
    for part in parts:
        groups[by(part)].append(part)
    return dict(sorted(groups.items()))
