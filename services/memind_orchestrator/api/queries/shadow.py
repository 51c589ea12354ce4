"""Reads of the metrics and the readiness that are computed from Portal's events."""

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


async def shadow_metrics(query: GetShadowMetrics, context: QueryContext) -> ShadowMetrics:
    return await metrics.shadow(query, context.database, context.settings.thresholds())


async def dry_run_metrics(query: GetDryRunMetrics, context: QueryContext) -> DryRunMetrics:
    return await metrics.dry_run(query, context.database, context.settings.thresholds())


async def canary_metrics(query: GetCanaryMetrics, context: QueryContext) -> CanaryMetrics:
    return await metrics.canary(query, context.database, context.settings.thresholds())


async def canary_readiness(query: GetReadiness, context: QueryContext) -> Readiness:
    return await readiness_report.evaluate(
        context.database, context.broker, context.settings.thresholds(), query.consistency
    )


async def refused_events(query: ListRefusedEvents, context: QueryContext) -> RefusedPage:
    async with context.database.connection() as db:
        return await readiness.ReadinessProjection().refusals(
            db, query, now() - LONGEST_WINDOW, context.position
        )


QUERY_HANDLERS: QueryHandlers = {
    GetShadowMetrics: shadow_metrics,
    GetDryRunMetrics: dry_run_metrics,
    GetCanaryMetrics: canary_metrics,
    GetReadiness: canary_readiness,
    ListRefusedEvents: refused_events,
}
