"""Queries on current activity: the open streams, the workers' and Portals' heartbeats, and recent admissions."""

from collections.abc import Iterable
from datetime import datetime

from memind_domain.evidence.wiring import MAX_PROCESSES, PortalProcess
from memind_projections.projection import Connection
from memind_schemas.codec import decoder, encode
from memind_schemas.pages import PAGE_BYTES
from memind_schemas.workers import Worker

_OPEN = "select stream from memind_orchestrator.open_streams where starts_with(stream, $1)"

_ADMITTED = """
select time from memind_orchestrator.events where type = 'workflow_run_admitted' and time > $1 order by time
"""

_MAX_ROWS = 50_000  # more than fit in a page
_RECENT = "memind_orchestrator.workers where last_seen_at > now() - interval '1 day'"
_COUNT_WORKERS = f"select count(*) from {_RECENT}"
# The rows beyond a page's bytes have no heartbeat. They show that there are more.
_WORKERS = f"""
select case when sum(length(heartbeat)) over (order by worker_id) - length(heartbeat) < {PAGE_BYTES}
            then heartbeat end
from {_RECENT} and worker_id > $1 order by worker_id limit {_MAX_ROWS}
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

_PORTAL_PROCESSES = """
select key, first_omitted, last_omitted from memind_orchestrator.portal_processes
where last_omitted is not null order by saved_at desc limit $1
"""


async def portal_processes(db: Connection) -> list[PortalProcess]:
    """The processes whose omitted reports the log may not have named yet. Naming them again does no harm."""
    rows = await db.fetch(_PORTAL_PROCESSES, MAX_PROCESSES)
    return [PortalProcess(key, omitted=(first, last)) for key, first, last in reversed(rows)]


async def open_streams(db: Connection, prefix: str = "") -> list[str]:
    return [row["stream"] for row in await db.fetch(_OPEN, prefix)]


async def admissions_since(db: Connection, time: datetime) -> list[datetime]:
    return [row["time"] for row in await db.fetch(_ADMITTED, time)]


async def workers(db: Connection, after: str = "") -> tuple[list[Worker], bool]:
    """A page of the workers seen in the last day, by id, and whether more follow."""
    rows = await db.fetch(_WORKERS, after)
    shown = [decoder(Worker).decode(row[0]) for row in rows if row[0]]
    return shown, len(shown) < len(rows)


async def count_workers(db: Connection) -> int:
    count: int = await db.fetchval(_COUNT_WORKERS)
    return count


async def healthy_workers(db: Connection, now: datetime) -> list[Worker]:
    """These are bounded in size, because the engine refuses heartbeats beyond a limit."""
    return [decoder(Worker).decode(row["heartbeat"]) for row in await db.fetch(_HEALTHY_WORKERS, now)]


async def save_workers(db: Connection, seen: Iterable[Worker]) -> None:
    latest = {worker.worker_id: encode(worker) for worker in seen}
    await db.execute(_SAVE_WORKERS, list(latest), list(latest.values()))
