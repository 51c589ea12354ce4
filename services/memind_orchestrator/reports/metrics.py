"""Computes the shadow, dry-run and canary metrics for a window that ends now."""

from memind_domain.evidence import figures, window
from memind_domain.evidence.checks import Thresholds
from memind_domain.evidence.figures import WindowRollups
from memind_domain.evidence.rollup import Measure
from memind_orchestrator.runtime.process import now
from memind_orchestrator.store import checkpoints
from memind_orchestrator.store.database import Database
from memind_projections.shadow import ShadowProjection
from memind_schemas.metrics import CanaryMetrics, DryRunMetrics, ShadowMetrics, WindowQuery

_MODEL = ShadowProjection()


async def shadow(query: WindowQuery, database: Database, limits: Thresholds) -> ShadowMetrics:
    return figures.shadow(await _read(query, database, limits, "sample"))


async def dry_run(query: WindowQuery, database: Database, limits: Thresholds) -> DryRunMetrics:
    return figures.dry_run(await _read(query, database, limits, "decision"))


async def canary(query: WindowQuery, database: Database, limits: Thresholds) -> CanaryMetrics:
    return figures.canary(await _read(query, database, limits, "handoff", "proposal", "native", "rescue"))


async def _read(
    query: WindowQuery, database: Database, limits: Thresholds, *measures: Measure
) -> WindowRollups:
    span = window.from_request(query.window_seconds, now())
    grace = span.latest(limits.native_grace_seconds)
    async with database.transaction(repeatable_read=True) as db:
        return WindowRollups(
            window=span,
            task_type=query.task_type,
            position=(await checkpoints.read(db, _MODEL)).folded or 0,
            rows=await _MODEL.rollups.rows(db, measures, span, query.task_type),
            pending=await _MODEL.rollups.pending(db, measures, grace, query.task_type),
        )
