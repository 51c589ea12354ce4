"""Turns the canary's evidence into its verdict, and a `worse` verdict into a finding for the guard."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from itertools import accumulate

from msgspec.structs import asdict, replace

from memind_domain.canary import baseline
from memind_domain.canary.baseline import NativeRate
from memind_domain.canary.state import MARGIN, SUCCESS_FLOOR, Canary, Handoffs
from memind_domain.routing.gates import allows
from memind_schemas.canary import (
    CanaryVerdict,
    Comparison,
    ExecutorVerdict,
    GuardTripped,
    NativeBaseline,
    Outlier,
    TaskTypeVerdict,
    Verdict,
)
from memind_schemas.codec import encode

MAX_BYTES = 256 * 1024
"""Executors are listed until they fill this much, so that the verdict always fits in one message."""

_EXAMPLES = 3
_WORST_FIRST: tuple[Verdict, ...] = ("worse", "inconclusive", "no_worse")


def example_positions(canary: Canary) -> list[int]:
    """The log positions of the runs that the verdict names as examples."""
    monitors = [executor.overall.monitor for executor in canary.executors.values()]
    return [
        position
        for monitor in monitors
        for source in monitor.outliers
        for position in monitor.failed_positions(source)[-_EXAMPLES:]
    ]


def judge(
    canary: Canary, run_ids: Mapping[int, str], position: int, revision: int, only: str | None = None
) -> CanaryVerdict:
    """`run_ids` has the run at each of `example_positions`. `only` names the one executor to judge."""
    executors = sorted(
        (_executor(canary, name, run_ids) for name in canary.executors if only in (None, name)),
        # Open executors sort before closed ones, so that one that the size limit left out is tripped later.
        key=lambda each: (_WORST_FIRST.index(each.verdict), bool(each.guard.tripped_at), each.executor),
    )
    shown = sum(size <= MAX_BYTES for size in accumulate(len(encode(each)) for each in executors))
    return CanaryVerdict(
        *_overall(canary, executors),
        margin=MARGIN,
        success_floor=SUCCESS_FLOOR,
        native=canary.native.counts.figures(),
        executors=tuple(executors[:shown]),
        omitted_executors=len(executors) - shown,
        position=position,
        revision=revision,
    )


def findings(verdict: CanaryVerdict) -> Iterator[GuardTripped]:
    """The event that would close each executor that is `worse` and still open."""
    for each in verdict.executors:
        if each.verdict == "worse" and not each.guard.tripped_at:
            evidence = Comparison(**{name: getattr(each, name) for name in Comparison.__struct_fields__})
            yield GuardTripped(each.executor, each.guard.epoch, evidence, verdict.position)


def should_publish(published: CanaryVerdict, state: CanaryVerdict) -> bool:
    return replace(state, position=published.position, revision=published.revision) != published


def _overall(canary: Canary, executors: Sequence[ExecutorVerdict]) -> tuple[Verdict, str]:
    """The worst executor's verdict. An executor for which `is_judged` is false counts only if it is `worse`."""
    for each in executors:
        if canary.is_judged(each.executor) or each.verdict == "worse":
            return each.verdict, f"{each.executor}: {each.explanation}"
    return "inconclusive", "no handoff to an enabled executor has been counted"


def _executor(canary: Canary, name: str, run_ids: Mapping[int, str]) -> ExecutorVerdict:
    evidence = canary.executors[name]
    overall = _compare(
        evidence.overall, canary.native_rate_for(evidence), canary.native.last_sample_at, run_ids
    )
    task_types = []
    for task_type, handoffs in sorted(evidence.by_task_type.items()):
        native = canary.native_of(task_type)
        comparison = _compare(handoffs, native.rate, native.last_sample_at, {})
        task_types.append(
            TaskTypeVerdict(**asdict(comparison), task_type=task_type, native=native.counts.figures())
        )
    return ExecutorVerdict(
        **asdict(overall),
        executor=name,
        enabled=allows(canary.enabled_executors, name),
        guard=canary.guards.of(name),
        task_types=tuple(task_types),
    )


def _compare(
    handoffs: Handoffs, rate: NativeRate, last_sample_at: datetime | None, run_ids: Mapping[int, str]
) -> Comparison:
    monitor = handoffs.monitor
    verdict = monitor.verdict(baseline.baseline(rate, SUCCESS_FLOOR), MARGIN)
    native = NativeBaseline("floor", SUCCESS_FLOOR, None)
    if rate.success_rate is not None:
        native = NativeBaseline("native", rate.success_rate, last_sample_at)
    outliers = []
    for source, outlier in monitor.outliers.items():
        kind, _, name = source.partition(":")
        positions = monitor.failed_positions(source)[-_EXAMPLES:]
        examples = tuple(run_ids[position] for position in positions if position in run_ids)
        outliers.append(
            Outlier("user" if kind == "user" else "workspace", name, outlier.failures, outlier.runs, examples)
        )
    return Comparison(
        verdict=verdict,
        explanation=_explanation(verdict, monitor.failures, monitor.runs, native),
        counted_runs=monitor.runs,
        counted_failures=monitor.failures,
        handoffs=handoffs.counts.figures(),
        proposals=handoffs.proposals.figures(),
        baseline=native,
        outliers=tuple(outliers),
    )


def _explanation(verdict: Verdict, failures: int, runs: int, native: NativeBaseline) -> str:
    against = "Native's" if native.source == "native" else "the floor of"
    counts = (
        f"{runs - failures} of {runs} counted handoffs succeeded, against {against} {native.success_rate:.1%}"
    )
    if verdict == "worse":
        return f"{counts}; they were found to fail more often, overall or in a stretch of runs"
    if verdict == "no_worse":
        return f"{counts}; they are less than {MARGIN * 100:g} points worse"
    if native.source == "floor":
        return f"{counts}; no_worse needs samples of Native"
    return f"{counts}; more runs are needed"
