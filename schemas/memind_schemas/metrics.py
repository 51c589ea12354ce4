"""Metrics computed from Portal's events and from handoffs. A rate is null when its denominator is zero."""

from datetime import datetime
from typing import Annotated

from msgspec import Meta, field

from memind_schemas.base import Record
from memind_schemas.fields import Label
from memind_schemas.pages import Page, PageQuery, Query

DEFAULT_WINDOW_SECONDS = 86_400


class WindowQuery(Query, kw_only=True):
    window_seconds: Annotated[int, Meta(ge=1)] = DEFAULT_WINDOW_SECONDS
    task_type: Label | None = None


class GetShadowMetrics(WindowQuery):
    """Get the outcomes and latencies of shadow observations. Synthetic runs are left out."""


class GetDryRunMetrics(WindowQuery):
    """Get Portal's routing decisions, including the runs that it would have handed off."""


class GetCanaryMetrics(WindowQuery):
    """Compare handed-off runs with Native runs, for each routing version."""


class ListRefusedEvents(PageQuery):
    """List the Portal events that were refused, newest first. The cursor is a log position."""


class WindowMetrics(Record, kw_only=True):
    since: datetime
    """The start of the window, on a whole second. Counts are exact from this time on."""
    window_seconds: int
    task_type: str | None
    evaluated_at: datetime
    position: int


class Outcomes(Record):
    total: int
    completed: int
    failed: int
    skipped: int
    success_rate: float | None


class SeriesPoint(Outcomes):
    """The outcomes in one interval of a time series."""

    start: datetime


class NativeJoin(Record):
    """The Native outcomes that Portal reported for the same runs."""

    succeeded: int
    failed: int
    cancelled: int
    pending: int
    """Runs that are too recent to expect an outcome. They are left out of `coverage`."""
    missing: int
    coverage: float | None


class ShadowMetrics(WindowMetrics):
    """The outcomes and latencies of shadow observations.

    A percentile is never below the true value, and at most 2.5% or 1 ms above it.
    """

    total: int
    completed: int
    failed: int
    skipped: int
    success_rate: float | None
    success_rate_lower_bound: float | None
    skip_rate: float | None
    latency_coverage: float | None
    latency_p50_ms: int | None
    latency_p95_ms: int | None
    latency_p99_ms: int | None
    sessions: int
    native: NativeJoin
    error_codes: dict[str, int]
    task_types: dict[str, Outcomes]
    step_seconds: int
    series: list[SeriesPoint]
    """One point for every `stepSeconds`, oldest first. Empty intervals are left out."""
    revision: int
    unlisted_error_codes: int = 0
    """How many error codes are left out of `errorCodes`, which has the 200 commonest."""
    unlisted_task_types: int = 0
    """The same for `taskTypes`. The totals include them."""


class DryRunMetrics(WindowMetrics):
    total: int
    candidates: int
    candidate_rate: float | None
    reasons: dict[str, int]
    modes: dict[str, int]
    task_types: dict[str, int]
    sessions: int
    native: NativeJoin
    """Covers only the decisions that left the run with Native."""


class CanaryUsage(Record):
    """What the runs' model calls used."""

    metered_runs: int
    """The runs whose worker reported usage. The other figures cover only these."""
    input_tokens: int
    output_tokens: int
    cost_usd: float | None
    """Null when the cost of any of them is unknown."""
    unpriced_runs: int
    """The runs whose cost is unknown."""
    known_cost_usd: float
    """The cost of the other runs."""


class CanaryEngineStats(Record):
    total: int
    """The runs that ended on this engine, not counting declined ones."""
    succeeded: int
    failed: int
    cancelled: int
    success_rate: float | None
    success_rate_interval: tuple[float, float] | None
    """The 95% Wilson score interval of the success rate."""
    duration_p50_ms: int | None
    duration_p95_ms: int | None
    usage: CanaryUsage | None = None
    """Null if no run reported any, and so always for Native."""


_NO_RUNS = CanaryEngineStats(0, 0, 0, 0, None, None, None, None)


class CanaryStats(Record):
    orchestrator: CanaryEngineStats
    """Without proposals. A run that went back to Native still counts here, as failed or cancelled."""
    native: CanaryEngineStats
    """Without rescues."""
    declined: int
    decline_reasons: dict[str, int]
    closed_gates: dict[str, int]
    proposals: CanaryEngineStats = field(default_factory=lambda: _NO_RUNS)
    """The orchestrator's runs with `execution.apply` false."""
    fallbacks: int = 0
    """The runs and proposals that started, and then went back to Native."""
    fallback_reasons: dict[str, int] = field(default_factory=dict)
    rescues: CanaryEngineStats = field(default_factory=lambda: _NO_RUNS)
    """Native's runs after a fallback, as Portal reported them. Their duration starts at the fallback."""


class CanaryVersionStats(CanaryStats, kw_only=True):
    routing_version: int


class CanaryPoint(Record):
    """The runs that ended on each engine in one interval of a time series."""

    start: datetime
    orchestrator: CanaryEngineStats
    native: CanaryEngineStats


class CanaryMetrics(WindowMetrics):
    versions: list[CanaryVersionStats]
    """Newest first."""
    overall: CanaryStats
    """All versions together."""
    step_seconds: int
    series: list[CanaryPoint]
    """One point for every `stepSeconds`, oldest first. Empty intervals are left out."""


class RefusedEvent(Record):
    """A Portal event that was refused. It is `mended` once a valid event with the same id is recorded."""

    position: int
    refused_at: datetime
    event_id: str | None
    cause: str
    conflict: bool
    mended: bool
    acknowledged: bool


class RefusedPage(Page):
    events: list[RefusedEvent]
    position: int
