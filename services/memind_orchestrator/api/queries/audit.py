"""Reads of the log itself."""

import msgspec
from msgspec import UNSET, Raw
from msgspec.structs import astuple, replace

from memind_domain import job
from memind_orchestrator.api.queries.context import QueryContext, QueryHandlers
from memind_orchestrator.api.queries.events import contract_version, event_id
from memind_orchestrator.audit.entries import entry_of
from memind_orchestrator.audit.logs import BATCH_SIZE, DatabaseLogReader
from memind_orchestrator.store import auditing
from memind_schemas.audit import (
    Anchor,
    AuditEvent,
    AuditPage,
    GetHead,
    ListAuditEvents,
    ListAuditRows,
    LogSelection,
    RawRow,
    Replay,
    ReplayRun,
    RowPage,
)
from memind_schemas.codec import decoder, encode
from memind_schemas.jobs import JobSnapshot
from memind_schemas.pages import PAGE_BYTES, first_page

_NULL = Raw(b"null")
_COPIES_OF_BODY = 2  # as `body` and as `data`


async def head(query: GetHead, context: QueryContext) -> Anchor:
    return await DatabaseLogReader(context.database).head(query.time)


async def events(query: ListAuditEvents, context: QueryContext) -> AuditPage:
    through = query.through
    if query.run_id is None:
        async with context.database.connection() as db:
            end = await auditing.page_end(db, query.after, query.limit, PAGE_BYTES)
        if end is not None and (through is None or end < through):
            through = end + 1  # an extra row shows whether there is a next page
    selection = LogSelection(through=through, run_id=query.run_id)
    rows, _ = await DatabaseLogReader(context.database).page(selection, query.after, query.limit + 1)
    shown = first_page(rows[: query.limit], lambda row: _COPIES_OF_BODY * len(row.body or b""))
    return AuditPage(list(map(_event, shown)), next_cursor=shown[-1].position if rows[len(shown) :] else None)


async def rows(query: ListAuditRows, context: QueryContext) -> RowPage:
    async with context.database.connection() as db:
        end = await auditing.page_end(db, query.after, BATCH_SIZE, PAGE_BYTES)
        is_cut = end is not None and (query.through is None or end < query.through)
        found = await auditing.span(db, query.after, end if is_cut else query.through, BATCH_SIZE)
    return RowPage(found, more=is_cut or len(found) == BATCH_SIZE)


async def replay(query: ReplayRun, context: QueryContext) -> Replay:
    """A page of the timeline, with the jobs that begin in it."""
    whole = await DatabaseLogReader(context.database).replay(query.run_id, query.at, query.time)
    jobs: dict[str, JobSnapshot] = {job.stream_of(each.job_id): each for each in whole.jobs}
    entries = [(event, jobs.pop(event.stream, None)) for event in whole.timeline]
    rest = [entry for entry in entries if entry[0].position > (query.after or 0)]
    shown = first_page(rest, lambda entry: len(encode(entry)))
    begun = {snapshot.job_id for _, snapshot in shown if snapshot}
    return replace(
        whole,
        timeline=[event for event, _ in shown],
        jobs=[each for each in whole.jobs if each.job_id in begun],
        next_cursor=shown[-1][0].position if len(shown) < len(rest) else UNSET,
    )


def _event(row: RawRow) -> AuditEvent:
    entry = entry_of(row, follows=False)
    try:
        data = decoder(Raw).decode(entry.body) if entry.body else _NULL
    except msgspec.DecodeError:
        data = _NULL  # a damaged row is still listed, so that an auditor can see it
    return AuditEvent(
        *astuple(entry),
        version=contract_version(row.stream),
        event_id=event_id(row.hash),
        data=data,
    )


QUERY_HANDLERS: QueryHandlers = {
    GetHead: head,
    ListAuditEvents: events,
    ListAuditRows: rows,
    ReplayRun: replay,
}
