"""Pages of a stream's events. They are read from the log, so erasure has no second copy to remove."""

from typing import Any

from memind_orchestrator.api.queries.context import QueryContext
from memind_orchestrator.store import reading
from memind_schemas.codec import decoder
from memind_schemas.pages import EventPage, PageQuery, PublicEvent


async def page(
    context: QueryContext, stream: str, query: PageQuery, run_id: str | None = None, job_id: str | None = None
) -> EventPage:
    async with context.database.connection() as db:
        rows, more = await reading.page(db, stream, query.after or 0, query.limit)
    events = [
        PublicEvent(
            version="executor-job-event-v1" if job_id else "orchestrator-event-v1",
            event_id=row["hash"][:16].hex(),
            sequence=row["sequence"],
            position=row["position"],
            type=row["type"],
            timestamp=row["time"],
            actor=row["actor"],
            data=decoder(dict[str, Any]).decode(row["body"]),
            run_id=run_id,
            job_id=job_id,
        )
        for row in rows
    ]
    return EventPage(events, next_cursor=events[-1].sequence if more else None)
