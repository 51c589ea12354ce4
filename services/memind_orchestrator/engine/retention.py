"""Erases old runs and evidence, on request (a purge) and periodically (the retention sweep)."""

import asyncio
from datetime import timedelta

from memind_domain.evidence.window import MIN_EVIDENCE_RETENTION
from memind_domain.handlers.erasure import EraseEvidence, EraseRuns
from memind_orchestrator.engine.backlog import Backlog
from memind_orchestrator.runtime import process
from memind_orchestrator.store import retention
from memind_orchestrator.store.database import Database
from memind_schemas.erasure import PurgeRuns


async def purge(database: Database, backlog: Backlog, request: PurgeRuns, actor: str) -> bytes:
    cutoff = process.now() - timedelta(days=request.older_than_days)
    async with database.connection() as db:
        matched = await retention.count_runs(db, cutoff)
    async with database.connection() as db:
        run_ids = await retention.oldest_runs(db, cutoff)
    return await backlog.submit(EraseRuns(run_ids, matched, request.apply, "purged"), actor)


async def sweep_forever(database: Database, backlog: Backlog, days: float) -> None:
    """Erase what is older than `days`, in small sweeps so that other commands run in between. 0 turns it off."""
    if not days:
        return
    kept = timedelta(days=days)
    evidence_kept = max(kept, MIN_EVIDENCE_RETENTION)
    while True:
        async with database.connection() as db:
            run_ids = await retention.oldest_runs(db, process.now() - kept)
        if run_ids:
            await backlog.submit(EraseRuns(run_ids, len(run_ids), True, "retention"), "engine")
        async with database.connection() as db:
            streams = await retention.old_evidence(db, process.now() - evidence_kept)
        if streams:
            await backlog.submit(EraseEvidence(streams), "engine")
        more_to_do = retention.MAX_RESULTS in (len(run_ids), len(streams))
        await asyncio.sleep(0.1 if more_to_do else min(60, max(1, kept.total_seconds())))
