"""Pages of a stream's events. They are read from the log, so erasure has no second copy to remove."""

from typing import Any, Literal

from asyncpg import Record

from memind_domain import job, run
from memind_domain.plan.execution import state as execution
from memind_orchestrator.api.queries.context import QueryContext
from memind_orchestrator.store import reading
from memind_schemas.codec import decoder
from memind_schemas.pages import EventPage, PageQuery, PublicEvent


async def page(context: QueryContext, stream: str, query: PageQuery, run_id: str | None = None) -> EventPage:
    """`run_id` is for a job's events, whose stream does not name the run."""
    async with context.database.connection() as db:
        rows, more = await reading.page(db, stream, query.after or 0, query.limit)
    events = [public_event(row, stream, run_id) for row in rows]
    return EventPage(events, next_cursor=events[-1].sequence if more else None)


def public_event(row: Record, stream: str, run_id: str | None = None) -> PublicEvent:
    kind, _, key = stream.partition("/")
    return PublicEvent(
        version=contract_version(stream),
        event_id=event_id(row["hash"]),
        sequence=row["sequence"],
        position=row["position"],
        stream=stream,
        type=row["type"],
        timestamp=row["time"],
        actor=row["actor"],
        data=decoder(dict[str, Any]).decode(row["body"]),
        run_id=key if kind in (run.KIND.name, execution.KIND.name) else run_id,
        job_id=key if kind == job.KIND.name else None,
    )


def contract_version(stream: str) -> Literal["executor-job-event-v1", "orchestrator-event-v1"]:
    return "executor-job-event-v1" if stream.startswith(job.KIND.prefix) else "orchestrator-event-v1"


def event_id(row_hash: bytes) -> str:
    return row_hash[:16].hex()
