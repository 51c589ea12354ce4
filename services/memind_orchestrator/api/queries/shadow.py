"""Reads of what is concluded from Portal's events."""

from memind_domain.evidence.window import LONGEST_WINDOW
from memind_orchestrator.api.queries.context import QueryContext, QueryHandlers
from memind_orchestrator.reports import metrics
from memind_orchestrator.reports import readiness as readiness_report
from memind_orchestrator.runtime.process import now
from memind_projections import readiness
from memind_schemas.metrics import (
    CanaryMetrics,
    DryRunMetrics,
    GetCanaryMetrics,
    GetDryRunMetrics,
    GetShadowMetrics,
    ListRefusedEvents,
    RefusedPage,
    ShadowMetrics,
)
from memind_schemas.readiness import GetReadiness, Readiness


async def shadow_metrics(query: GetShadowMetrics, source: QueryContext) -> ShadowMetrics:
    return await metrics.shadow(query, source.database, source.settings.thresholds())


async def dry_run_metrics(query: GetDryRunMetrics, source: QueryContext) -> DryRunMetrics:
    return await metrics.dry_run(query, source.database, source.settings.thresholds())


async def canary_metrics(query: GetCanaryMetrics, source: QueryContext) -> CanaryMetrics:
    return await metrics.canary(query, source.database, source.settings.thresholds())


async def canary_readiness(query: GetReadiness, source: QueryContext) -> Readiness:
    return await readiness_report.evaluate(
        source.database, source.link, source.settings.thresholds(), query.consistency
    )


async def refused_events(query: ListRefusedEvents, source: QueryContext) -> RefusedPage:
    async with source.database.connection() as db:
        return await readiness.ReadinessProjection().refusals(
            db, query, now() - LONGEST_WINDOW, source.position
        )


QUERY_HANDLERS: QueryHandlers = {
    GetShadowMetrics: shadow_metrics,
    GetDryRunMetrics: dry_run_metrics,
    GetCanaryMetrics: canary_metrics,
    GetReadiness: canary_readiness,
    ListRefusedEvents: refused_events,
}
