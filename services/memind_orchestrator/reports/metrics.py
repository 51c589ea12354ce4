"""The shadow, dry-run and canary figures, as of now."""

from memind_domain.shadow import figures, window
from memind_domain.shadow.checks import Thresholds
from memind_domain.shadow.figures import Reading
from memind_domain.shadow.tally import Measure
from memind_orchestrator.process import now
from memind_orchestrator.store import checkpoints
from memind_orchestrator.store.database import Database
from memind_projections.shadow import Shadow
from memind_schemas.metrics import CanaryMetrics, DryRunMetrics, ShadowMetrics, WindowQuery

_MODEL = Shadow()


async def shadow(query: WindowQuery, database: Database, limits: Thresholds) -> ShadowMetrics:
    return figures.shadow(await _read(query, database, limits, "sample"))


async def dry_run(query: WindowQuery, database: Database, limits: Thresholds) -> DryRunMetrics:
    return figures.dry_run(await _read(query, database, limits, "decision"))


async def canary(query: WindowQuery, database: Database, limits: Thresholds) -> CanaryMetrics:
    return figures.canary(await _read(query, database, limits, "handoff", "native"))


async def _read(query: WindowQuery, database: Database, limits: Thresholds, *measures: Measure) -> Reading:
    span = window.asked_for(query.window_seconds, now())
    grace = span.latest(limits.native_grace_seconds)
    async with database.transaction(one_snapshot=True) as db:
        return Reading(
            window=span,
            task_type=query.task_type,
            position=(await checkpoints.standing(db, _MODEL)).folded or 0,
            parts=await _MODEL.tallies.parts(db, measures, span, query.task_type),
            pending=await _MODEL.tallies.pending(db, measures, grace, query.task_type),
        )
