"""The shadow, dry-run and canary figures, as of now."""

from memind_domain.shadow import figures, window
from memind_domain.shadow.checks import Thresholds
from memind_domain.shadow.window import Window
from memind_orchestrator.process import now
from memind_orchestrator.store import checkpoints
from memind_orchestrator.store.database import Database
from memind_projections.projection import Connection
from memind_projections.shadow import Shadow
from memind_schemas.metrics import CanaryMetrics, DryRunMetrics, ShadowMetrics, Windowed, WindowQuery

_MODEL = Shadow()


async def shadow(query: WindowQuery, database: Database, limits: Thresholds) -> ShadowMetrics:
    span = window.asked_for(query.window_seconds, now())
    async with database.connection() as db, checkpoints.snapshot(db):
        parts = await _MODEL.tallies.parts(db, ["sample"], span, query.task_type)
        grace = span.latest(limits.native_grace_seconds)
        pending = await _MODEL.tallies.pending(db, "sample", grace, query.task_type)
        heading = await _heading(db, query, span)
    return figures.shadow(parts, pending, span, heading)


async def dry_run(query: WindowQuery, database: Database, limits: Thresholds) -> DryRunMetrics:
    span = window.asked_for(query.window_seconds, now())
    async with database.connection() as db, checkpoints.snapshot(db):
        parts = await _MODEL.tallies.parts(db, ["decision"], span, query.task_type)
        grace = span.latest(limits.native_grace_seconds)
        pending = await _MODEL.tallies.pending(db, "decision", grace, query.task_type)
        heading = await _heading(db, query, span)
    return figures.dry_run(parts, pending, heading)


async def canary(query: WindowQuery, database: Database) -> CanaryMetrics:
    span = window.asked_for(query.window_seconds, now())
    async with database.connection() as db, checkpoints.snapshot(db):
        parts = await _MODEL.tallies.parts(db, ["handoff", "native"], span, query.task_type)
        heading = await _heading(db, query, span)
    return figures.canary(parts, heading)


async def _heading(db: Connection, query: WindowQuery, span: Window) -> Windowed:
    return Windowed(
        since=span.since,
        window_seconds=span.seconds,
        task_type=query.task_type,
        evaluated_at=span.now,
        position=(await checkpoints.standing(db, _MODEL)).folded or 0,
    )
