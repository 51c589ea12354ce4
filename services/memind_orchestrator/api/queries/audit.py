"""Reads of the log itself."""

import msgspec
from msgspec import Raw
from msgspec.structs import astuple

from memind_domain.replay import Row
from memind_orchestrator.api.queries.source import Answers, Source
from memind_orchestrator.audit.entries import entry_of
from memind_orchestrator.audit.logs import DirectLog
from memind_schemas.audit import (
    Anchor,
    AuditEvent,
    AuditPage,
    GetHead,
    ListAuditEvents,
    Replay,
    ReplayRun,
    Selection,
)
from memind_schemas.codec import decoder

_NULL = Raw(b"null")


async def head(query: GetHead, source: Source) -> Anchor:
    return await DirectLog(source.database).head(query.time)


async def events(query: ListAuditEvents, source: Source) -> AuditPage:
    selection = Selection(through=query.through, run_id=query.run_id)
    rows, _ = await DirectLog(source.database).page(selection, query.after, query.limit + 1)
    shown = rows[: query.limit]
    return AuditPage(
        list(map(_event, shown)), next_cursor=shown[-1].position if rows[query.limit :] else None
    )


async def replay(query: ReplayRun, source: Source) -> Replay:
    return await DirectLog(source.database).replay(query.run_id, query.at, query.time)


def _event(row: Row) -> AuditEvent:
    entry = entry_of(row, follows=False)
    try:
        data = decoder(Raw).decode(entry.body) if entry.body else _NULL
    except msgspec.DecodeError:
        data = _NULL  # a damaged row must not spoil the page that exposes it
    return AuditEvent(
        *astuple(entry),
        version="executor-job-event-v1" if row.stream.startswith("job/") else "orchestrator-event-v1",
        event_id=row.hash[:16].hex(),
        data=data,
    )


ANSWERS: Answers = {GetHead: head, ListAuditEvents: events, ReplayRun: replay}
