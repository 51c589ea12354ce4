"""The figures drawn from Portal's events and from handoffs. A rate over nothing is null."""

from datetime import datetime
from typing import Annotated

from msgspec import Meta

from memind_schemas.base import Record
from memind_schemas.fields import Label
from memind_schemas.pages import Page, PageQuery, Query

DEFAULT_WINDOW_SECONDS = 86_400


class WindowQuery(Query, kw_only=True):
    window_seconds: Annotated[int, Meta(ge=1)] = DEFAULT_WINDOW_SECONDS
    task_type: Label | None = None


class GetShadowMetrics(WindowQuery):
    """How the shadow observations went. Synthetic runs are left out."""


class GetDryRunMetrics(WindowQuery):
    """What routing decided, and would have handed over."""


class GetCanaryMetrics(WindowQuery):
    """Handed-off runs beside Native ones, by routing version."""


class ListRefusedEvents(PageQuery):
    """The events of Portal's that were refused, newest first. The cursor is a log position."""


class WindowMetrics(Record, kw_only=True):
    since: datetime
    """The window's start, a whole second. Counts are exact from it on."""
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
    start: datetime


class NativeJoin(Record):
    succeeded: int
    failed: int
    cancelled: int
    pending: int
    """Too young to expect an outcome of, and left out of `coverage`."""
    missing: int
    coverage: float | None


class ShadowMetrics(WindowMetrics):
    """A percentile is never below the true one, and at most 2.5% or 1 ms above it."""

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
    """Oldest first, without the steps that are empty."""
    revision: int


class DryRunMetrics(WindowMetrics):
    total: int
    candidates: int
    candidate_rate: float | None
    reasons: dict[str, int]
    modes: dict[str, int]
    task_types: dict[str, int]
    sessions: int
    native: NativeJoin
    """Of the decisions that left the run with Native."""


class CanaryEngineStats(Record):
    total: int
    """The runs that ended on this engine. Declined ones are not among them."""
    succeeded: int
    failed: int
    cancelled: int
    success_rate: float | None
    success_rate_interval: tuple[float, float] | None
    """Wilson's, at 95%."""
    duration_p50_ms: int | None
    duration_p95_ms: int | None


class CanaryVersionStats(Record):
    routing_version: int
    orchestrator: CanaryEngineStats
    native: CanaryEngineStats
    declined: int
    decline_reasons: dict[str, int]
    closed_gates: dict[str, int]


class CanaryMetrics(WindowMetrics):
    versions: list[CanaryVersionStats]
    """Newest first."""


class RefusedEvent(Record):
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
