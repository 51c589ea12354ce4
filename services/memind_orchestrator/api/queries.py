"""The answer to each read, as JSON."""

from typing import Any

from memind_domain import job, run
from memind_orchestrator.store import reading
from memind_projections.jobs import Jobs
from memind_projections.projection import Connection
from memind_projections.runs import Runs
from memind_projections.snapshots import Snapshots
from memind_schemas import pages
from memind_schemas.codec import decode_reply, encode
from memind_schemas.errors import Refusal
from memind_schemas.jobs import JobSnapshot

_RUNS, _JOBS = Runs(), Jobs()


async def answer(db: Connection, query: pages.Query, position: int) -> bytes:
    """`position` is one that the query's read model has reached."""
    match query:
        case pages.GetRun():
            return await _run(db, query.run_id)
        case pages.GetJob():
            return await _job(db, query.job_id)
        case pages.ListRuns():
            return await _list(db, _RUNS, query, position)
        case pages.ListJobs():
            return await _list(db, _JOBS, query, position)
        case pages.ListRunEvents():
            await _run(db, query.run_id)
            names = {"version": "orchestrator-event-v1", "run_id": query.run_id}
            return await _events(db, run.stream_of(query.run_id), query, names)
        case pages.ListJobEvents():
            run_id = decode_reply(await _job(db, query.job_id), JobSnapshot).run_id
            names = {"version": "executor-job-event-v1", "run_id": run_id, "job_id": query.job_id}
            return await _events(db, job.stream_of(query.job_id), query, names)
    raise TypeError(f"nothing answers {type(query).__name__}")


async def _run(db: Connection, run_id: str) -> bytes:
    if state := await _RUNS.get(db, run_id):
        return state
    raise Refusal("not_found", "runId: no run has this id")


async def _job(db: Connection, job_id: str) -> bytes:
    if state := await _JOBS.get(db, job_id):
        return state
    raise Refusal("not_found", "jobId: no job has this id")


async def _list(db: Connection, model: Snapshots, query: pages.PageQuery, position: int) -> bytes:
    states, next_cursor = await model.page(db, query)
    return encode({model.name: states, "nextCursor": next_cursor, "position": position})


async def _events(db: Connection, stream: str, query: pages.PageQuery, names: dict[str, Any]) -> bytes:
    """Event pages come from the log itself: a copy would add nothing, and be one more thing to erase."""
    rows = await reading.page(db, stream, query.after or 0, query.limit + 1)
    events = [
        pages.PublicEvent(
            event_id=row["hash"][:16].hex(),
            sequence=row["sequence"],
            position=row["position"],
            type=row["type"],
            timestamp=row["time"],
            actor=row["actor"],
            data=decode_reply(row["body"], dict[str, Any]),
            **names,
        )
        for row in rows[: query.limit]
    ]
    more = len(rows) > len(events)
    return encode(pages.EventPage(events, next_cursor=events[-1].sequence if more else None))
