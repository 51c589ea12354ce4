"""The evidence behind the verdict, and how each event changes it. The result depends only on the events' order.

A checkpoint in the log holds these classes as JSON, so their fields keep their meaning, and new ones need defaults.
"""

from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime

from memind_domain.canary import baseline, guard, outcomes
from memind_domain.canary.baseline import Baseline, NativeRate
from memind_domain.canary.counts import OTHER, RunCounts
from memind_domain.canary.guard import Guards
from memind_domain.canary.monitor import Monitor, StepCounts
from memind_domain.canary.outcomes import NativeSample
from memind_domain.evidence.estimates import latency_bin_of
from memind_domain.routing.gates import allows
from memind_schemas.canary import GuardEvent, GuardReopened
from memind_schemas.portal import HandoffConcluded, HandoffOrigin
from memind_schemas.routing import GatesConfigured, RoutingSet
from memind_schemas.runs import CODE_RUN

MARGIN = 0.05
SUCCESS_FLOOR = 0.8

MAX_TASK_TYPES = 10
"""For each executor. The handoffs of any further types are judged together, as `OTHER`."""
MAX_NATIVE_TASK_TYPES = 50


@dataclass
class NativeRuns:
    """Native's runs, of one task type or of all."""

    counts: RunCounts = field(default_factory=RunCounts)
    rate: NativeRate = field(default_factory=lambda: NativeRate(0.0, 0.0))
    last_sample_at: datetime | None = None

    def add(self, sample: NativeSample, time: datetime) -> None:
        self.counts.count(sample.outcome, sample.duration_bin)
        if sample.outcome.kind != "excluded":
            self.rate = baseline.observe(self.rate, failed=sample.outcome.kind == "failed")
            self.last_sample_at = time

    def remove(self, sample: NativeSample) -> None:
        self.counts.count(sample.outcome, sample.duration_bin, -1)
        if sample.outcome.kind != "excluded":
            runs, failures = self.rate.runs - 1, self.rate.failures - (sample.outcome.kind == "failed")
            self.rate = NativeRate(max(0.0, min(failures, runs)), max(0.0, runs))


@dataclass
class Handoffs:
    """An executor's handoffs, of one task type or of all."""

    counts: RunCounts = field(default_factory=RunCounts)
    proposals: RunCounts = field(default_factory=RunCounts)
    monitor: Monitor = field(default_factory=Monitor)


@dataclass
class ExecutorEvidence:
    since: int
    """Only runs that started after this log position count."""
    overall: Handoffs = field(default_factory=Handoffs)
    by_task_type: dict[str, Handoffs] = field(default_factory=dict)

    def of_task_type(self, name: str) -> Handoffs:
        if name not in self.by_task_type and len(self.by_task_type) >= MAX_TASK_TYPES:
            name = OTHER
        if name not in self.by_task_type:
            self.by_task_type[name] = Handoffs()
        return self.by_task_type[name]


@dataclass
class Canary:
    """Native's runs, the guards, what routing allows, and each executor's handoffs."""

    native: NativeRuns = field(default_factory=NativeRuns)
    native_by_task_type: dict[str, NativeRuns] = field(default_factory=dict)
    guards: Guards = field(default_factory=Guards)
    enabled_executors: tuple[str, ...] = ()
    workflows: tuple[str, ...] = (CODE_RUN,)
    workflows_since: int = 0
    routing_version: int = 0
    routing_since: int = 0
    executors: dict[str, ExecutorEvidence] = field(default_factory=dict)

    def native_of(self, task_type: str) -> NativeRuns:
        return self.native_by_task_type.get(task_type) or NativeRuns()

    def native_rate_for(self, executor: ExecutorEvidence) -> NativeRate:
        """Native's rate on the executor's mix of task types, so that easy or hard tasks do not decide the verdict.

        Native's rate over all types stands in for that of a type with too few samples.
        """
        weights: Counter[str | None] = Counter()
        for name, handoffs in executor.by_task_type.items():
            has_own_rate = self.native_of(name).rate.runs >= baseline.MIN_SAMPLES
            weights[name if has_own_rate else None] += handoffs.counts.judged
        total = weights.total()
        if not (total and self.native.rate.runs):
            return self.native.rate
        parts = [
            (weight / total, (self.native_of(name) if name else self.native).rate)
            for name, weight in weights.items()
        ]
        # The size of a single sample that would be as precise as this weighted mean.
        runs = 1 / sum(share**2 / rate.runs for share, rate in parts)
        return NativeRate(runs * sum(share * rate.failures / rate.runs for share, rate in parts), runs)

    def is_judged(self, name: str) -> bool:
        """Whether the overall verdict `no_worse` requires that this executor is `no_worse`.

        It must if the gates allow it, and it has been reopened or has a handoff that succeeded or failed.
        """
        has_record = self.executors[name].overall.counts.judged or self.guards.of(name).epoch
        return bool(has_record) and allows(self.enabled_executors, name)

    def revise_native(self, before: NativeSample | None, after: NativeSample | None, time: datetime) -> None:
        """Replace what one of Native's runs counted as, after another report about it."""
        if before:
            for runs in self._native_groups(before.task_type):
                runs.remove(before)
        if after:
            for runs in self._native_groups(after.task_type):
                runs.add(after, time)

    def add_handoff(self, event: HandoffConcluded) -> None:
        if not ((outcome := outcomes.of_handoff(event)) and (executor := self._executor_of(event))):
            return
        assert event.origin
        by_type = executor.of_task_type(event.task_type)
        for handoffs in executor.overall, by_type:
            counts = handoffs.proposals if event.proposal else handoffs.counts
            counts.count(outcome, latency_bin_of(event.duration_ms))
            if event.usage:
                counts.add_usage(event.usage)
        if outcome.kind != "excluded" and not event.proposal:
            for monitor, native in self._monitors(executor, event.task_type):
                monitor.observe(
                    outcome.kind == "failed", _sources(event.origin), native, event.origin.position
                )

    def fail_validation(self, event: HandoffConcluded) -> None:
        """Count a handoff as failed instead of succeeded, because it has since failed its validation."""
        if outcomes.of_handoff(event) != outcomes.SUCCEEDED or not (executor := self._executor_of(event)):
            return
        assert event.origin
        for handoffs in executor.overall, executor.of_task_type(event.task_type):
            counts = handoffs.proposals if event.proposal else handoffs.counts
            counts.count(outcomes.SUCCEEDED, latency_bin_of(event.duration_ms), -1)
            counts.count(outcomes.FAILED_VALIDATION, latency_bin_of(event.duration_ms))
        if not event.proposal:
            for monitor, native in self._monitors(executor, event.task_type):
                monitor.revise_to_failure(event.origin.position, _sources(event.origin), native)

    def apply_guard_event(self, event: GuardEvent, position: int, time: datetime) -> None:
        self.guards = guard.evolve(self.guards, event, time)
        if isinstance(event, GuardReopened):
            self.executors[event.executor] = ExecutorEvidence(position)

    def apply_routing_event(self, event: RoutingSet | GatesConfigured, position: int) -> None:
        """A new version begins a new step. A change of workflows also resets the evidence, unless that is `worse`."""
        if isinstance(event, GatesConfigured):
            self.enabled_executors = event.executors
            return
        self.routing_version, self.routing_since = event.version, position
        for executor in self.executors.values():
            executor.overall.monitor.step = StepCounts(position)
        if event.workflow_allowlist != self.workflows:
            self.workflows, self.workflows_since = event.workflow_allowlist, position
            for name, executor in self.executors.items():
                if not executor.overall.monitor.is_worse:
                    self.executors[name] = ExecutorEvidence(position)

    def _native_groups(self, task_type: str) -> list[NativeRuns]:
        by_type = self.native_by_task_type
        if task_type not in by_type and len(by_type) < MAX_NATIVE_TASK_TYPES:
            by_type[task_type] = NativeRuns()
        return [self.native, by_type[task_type]] if task_type in by_type else [self.native]

    def _executor_of(self, event: HandoffConcluded) -> ExecutorEvidence | None:
        """None if the run started before its executor's evidence did."""
        assert event.executor and event.origin
        if event.executor not in self.executors:
            self.executors[event.executor] = ExecutorEvidence(self.workflows_since)
            self.executors[event.executor].overall.monitor.step = StepCounts(self.routing_since)
        executor = self.executors[event.executor]
        return executor if event.origin.position > executor.since else None

    def _monitors(self, executor: ExecutorEvidence, task_type: str) -> list[tuple[Monitor, Baseline]]:
        by_type = executor.of_task_type(task_type)
        type_rate = self.native_of(task_type if task_type in executor.by_task_type else OTHER).rate
        native = baseline.baseline(self.native_rate_for(executor), SUCCESS_FLOOR)
        return [
            (executor.overall.monitor, native),
            (by_type.monitor, baseline.baseline(type_rate, SUCCESS_FLOOR)),
        ]


def _sources(origin: HandoffOrigin) -> tuple[str, ...]:
    return f"user:{origin.user_tag}", f"workspace:{origin.workspace}"
