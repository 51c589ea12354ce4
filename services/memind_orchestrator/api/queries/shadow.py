"""Reads of what is concluded from Portal's events."""

from memind_domain.shadow.window import LONGEST_WINDOW
from memind_orchestrator.api.queries.source import Answers, Source
from memind_orchestrator.process import now
from memind_orchestrator.reports import metrics, verdict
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


async def shadow_metrics(query: GetShadowMetrics, source: Source) -> ShadowMetrics:
    return await metrics.shadow(query, source.database, source.settings.thresholds())


async def dry_run_metrics(query: GetDryRunMetrics, source: Source) -> DryRunMetrics:
    return await metrics.dry_run(query, source.database, source.settings.thresholds())


async def canary_metrics(query: GetCanaryMetrics, source: Source) -> CanaryMetrics:
    return await metrics.canary(query, source.database, source.settings.thresholds())


async def canary_readiness(query: GetReadiness, source: Source) -> Readiness:
    return await verdict.judge(source.database, source.link, source.settings.thresholds(), query.consistency)


async def refused_events(query: ListRefusedEvents, source: Source) -> RefusedPage:
    async with source.database.connection() as db:
        return await readiness.Readiness().refusals(db, query, now() - LONGEST_WINDOW, source.position)


ANSWERS: Answers = {
    GetShadowMetrics: shadow_metrics,
    GetDryRunMetrics: dry_run_metrics,
    GetCanaryMetrics: canary_metrics,
    GetReadiness: canary_readiness,
    ListRefusedEvents: refused_events,
}
