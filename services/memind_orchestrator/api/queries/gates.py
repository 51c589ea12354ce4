"""Reads of the gate settings and of the runs in doubt. Both come from the log, so no projector delays them."""

from memind_domain import routing, run
from memind_domain.log.fold import fold_all
from memind_domain.routing import gate_settings
from memind_orchestrator.api.queries.context import QueryContext, QueryHandlers
from memind_orchestrator.store import lineage, reading, status
from memind_schemas.gates import GatesSnapshot, GetGates
from memind_schemas.restore import DoubtPage, ListRunsInDoubt, OpenRestore
from memind_schemas.routing import GatesConfigured, RestoreDetected, RestoreFinished

_MAX_RUNS = 100
"""A page holds no more, whatever its `limit`, because each run is folded from its events."""


async def get_gates(query: GetGates, context: QueryContext) -> GatesSnapshot:
    async with context.database.connection() as db:
        latest = await status.latest_of_each_type(db, routing.STREAM)
    found = (each.event for each in latest if isinstance(each.event, GatesConfigured))
    return gate_settings.snapshot(next(found, GatesConfigured()))


async def list_runs_in_doubt(query: ListRunsInDoubt, context: QueryContext) -> DoubtPage:
    limit = min(query.limit, _MAX_RUNS)
    async with context.database.transaction(repeatable_read=True) as db:
        position = await reading.head_position(db)
        latest = await status.latest_of_each_type(db, routing.STREAM)
        found = await lineage.runs_in_doubt(db, query.after or 0, limit + 1)
        names = [name for name, _ in found[:limit]]
        streams = fold_all(await reading.histories(db, names, position))
    restore = None
    for recorded in latest:
        if isinstance(event := recorded.event, RestoreDetected):
            restore = OpenRestore(event.cause, recorded.time, event.last_event_at)
        elif isinstance(event, RestoreFinished):
            restore = None
    runs = [run.snapshot(streams[name]) for name in names]
    return DoubtPage(restore, runs, position, next_cursor=found[limit - 1][1] if found[limit:] else None)


QUERY_HANDLERS: QueryHandlers = {GetGates: get_gates, ListRunsInDoubt: list_runs_in_doubt}
