"""Reads of the log itself."""

import msgspec
from msgspec import Raw
from msgspec.structs import astuple

from memind_domain.log.replay import RawRow
from memind_orchestrator.api.queries.context import QueryContext, QueryHandlers
from memind_orchestrator.audit.entries import entry_of
from memind_orchestrator.audit.logs import DatabaseLogReader
from memind_schemas.audit import (
    Anchor,
    AuditEvent,
    AuditPage,
    GetHead,
    ListAuditEvents,
    LogSelection,
    Replay,
    ReplayRun,
)
from memind_schemas.codec import decoder

_NULL = Raw(b"null")


async def head(query: GetHead, context: QueryContext) -> Anchor:
    return await DatabaseLogReader(context.database).head(query.time)


async def events(query: ListAuditEvents, context: QueryContext) -> AuditPage:
    selection = LogSelection(through=query.through, run_id=query.run_id)
    rows, _ = await DatabaseLogReader(context.database).page(selection, query.after, query.limit + 1)
    shown = rows[: query.limit]
    return AuditPage(
        list(map(_event, shown)), next_cursor=shown[-1].position if rows[query.limit :] else None
    )


async def replay(query: ReplayRun, context: QueryContext) -> Replay:
    return await DatabaseLogReader(context.database).replay(query.run_id, query.at, query.time)


def _event(row: RawRow) -> AuditEvent:
    entry = entry_of(row, follows=False)
    try:
        data = decoder(Raw).decode(entry.body) if entry.body else _NULL
    except msgspec.DecodeError:
        data = _NULL  # a damaged row is still listed, so that an auditor can see it
    return AuditEvent(
        *astuple(entry),
        version="executor-job-event-v1" if row.stream.startswith("job/") else "orchestrator-event-v1",
        event_id=row.hash[:16].hex(),
        data=data,
    )


QUERY_HANDLERS: QueryHandlers = {GetHead: head, ListAuditEvents: events, ReplayRun: replay}
