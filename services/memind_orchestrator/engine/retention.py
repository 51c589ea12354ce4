"""Finds what is old enough to erase, for a purge and for the periodic sweep."""

import asyncio
from datetime import datetime, timedelta

from memind_domain.evidence.window import MIN_EVIDENCE_RETENTION
from memind_domain.handlers.erasure import EraseEvidence, EraseRuns
from memind_orchestrator.engine.backlog import Backlog
from memind_orchestrator.runtime import process
from memind_orchestrator.store.database import Database
from memind_schemas.erasure import PurgeRuns

SWEEP_SIZE = 500

_OLD_RUNS = """
from memind_orchestrator.events where type = 'workflow_run_finalized' and erased_by is null and time <= $1
"""
_OLDEST_RUNS = f"select substr(stream, length('run/') + 1) {_OLD_RUNS} order by time limit {SWEEP_SIZE}"
_COUNT_RUNS = f"select count(*) {_OLD_RUNS}"
_OLD_EVIDENCE = f"""
select stream from memind_orchestrator.events
where type in ('portal_event_recorded', 'portal_event_refused', 'handoff_concluded')
  and erased_by is null and time <= $1
limit {SWEEP_SIZE}
"""


async def purge(database: Database, backlog: Backlog, request: PurgeRuns, actor: str) -> bytes:
    cutoff = process.now() - timedelta(days=request.older_than_days)
    async with database.connection() as db:
        matched = await db.fetchval(_COUNT_RUNS, cutoff)
    run_ids = await _find(database, _OLDEST_RUNS, cutoff)
    return await backlog.submit(EraseRuns(run_ids, matched, request.apply, "purged"), actor)


async def sweep_forever(database: Database, backlog: Backlog, days: float) -> None:
    """A sweep is bounded, and waits for its commit, so commands go on between two of them."""
    if not days:
        return
    kept = timedelta(days=days)
    evidence_kept = max(kept, MIN_EVIDENCE_RETENTION)
    while True:
        if run_ids := await _find(database, _OLDEST_RUNS, process.now() - kept):
            await backlog.submit(EraseRuns(run_ids, len(run_ids), True, "retention"), "engine")
        if streams := await _find(database, _OLD_EVIDENCE, process.now() - evidence_kept):
            await backlog.submit(EraseEvidence(streams), "engine")
        more_to_do = SWEEP_SIZE in (len(run_ids), len(streams))
        await asyncio.sleep(0.1 if more_to_do else min(60, max(1, kept.total_seconds())))


async def _find(database: Database, query: str, cutoff: datetime) -> list[str]:
    async with database.connection() as db:
        return [row[0] for row in await db.fetch(query, cutoff)]
