"""Queries on current activity: the open streams, the workers' heartbeats and recent admissions."""

from collections.abc import Iterable
from datetime import datetime

from memind_projections.projection import Connection
from memind_schemas.codec import decoder, encode
from memind_schemas.workers import Worker

_OPEN = "select stream from memind_orchestrator.open_streams where starts_with(stream, $1)"

_ADMITTED = """
select time from memind_orchestrator.events where type = 'workflow_run_admitted' and time > $1 order by time
"""

_WORKERS = """
select heartbeat from memind_orchestrator.workers
where last_seen_at > now() - interval '1 day' order by worker_id
"""
_HEALTHY_WORKERS = """
select heartbeat from memind_orchestrator.workers
where (convert_from(heartbeat, 'UTF8')::json ->> 'healthyUntil')::timestamptz > $1 order by worker_id
"""
_SAVE_WORKERS = """
with forgotten as (
    delete from memind_orchestrator.workers
    where last_seen_at < now() - interval '1 day' and worker_id <> all($1)
)
insert into memind_orchestrator.workers (worker_id, last_seen_at, heartbeat)
select worker_id, now(), heartbeat from unnest($1::text[], $2::bytea[]) as seen (worker_id, heartbeat)
on conflict (worker_id) do update set last_seen_at = excluded.last_seen_at, heartbeat = excluded.heartbeat
returning set_config('synchronous_commit', 'off', true) -- the batch's own commit follows, and flushes both
"""


async def open_streams(db: Connection, prefix: str = "") -> list[str]:
    return [row["stream"] for row in await db.fetch(_OPEN, prefix)]


async def admissions_since(db: Connection, time: datetime) -> list[datetime]:
    return [row["time"] for row in await db.fetch(_ADMITTED, time)]


async def workers(db: Connection) -> list[Worker]:
    return [decoder(Worker).decode(row["heartbeat"]) for row in await db.fetch(_WORKERS)]


async def healthy_workers(db: Connection, now: datetime) -> list[Worker]:
    """These are bounded in size, because the engine refuses heartbeats beyond a limit."""
    return [decoder(Worker).decode(row["heartbeat"]) for row in await db.fetch(_HEALTHY_WORKERS, now)]


async def save_workers(db: Connection, seen: Iterable[Worker]) -> None:
    latest = {worker.worker_id: encode(worker) for worker in seen}
    await db.execute(_SAVE_WORKERS, list(latest), list(latest.values()))
