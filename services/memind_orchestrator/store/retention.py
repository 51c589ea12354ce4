"""Finds the runs and the evidence that are old enough to erase."""

from collections.abc import Collection
from datetime import datetime
from typing import NamedTuple

from memind_projections.projection import Connection

MAX_RESULTS = 500

_ENDED_RUNS = """
from memind_orchestrator.events where type = 'workflow_run_finalized' and erased_by is null and time <= $1
"""
_OLDEST_RUNS = f"select substr(stream, length('run/') + 1) {_ENDED_RUNS} order by time limit {MAX_RESULTS}"
_COUNT_RUNS = f"select count(*) {_ENDED_RUNS}"
_OLD_EVIDENCE = f"""
select stream from memind_orchestrator.events
where type in ('portal_event_recorded', 'portal_event_refused', 'handoff_concluded')
  and erased_by is null and time <= $1
limit {MAX_RESULTS}
"""
_LAST_POSITION = "select max(position + 0) from memind_orchestrator.events where stream = any($1)"
_CANARY_CHECKPOINTS = """
select stream, substr(stream, length('checkpoint/') + 1)::bigint, time from memind_orchestrator.events
where stream > 'checkpoint/' and stream < 'checkpoint0' and type = 'canary_checkpointed' and erased_by is null
order by stream
"""

# Erasing hashes each body twice, runs a trigger for each row, and deletes the stream's artifacts.
_ERASURE_COSTS = """
select name, coalesce((
    select sum(1024 + octet_length(body) + coalesce(octet_length(private), 0))
    from memind_orchestrator.events where stream = name and erased_by is null
), 0) + coalesce((
    select sum(octet_length(content)) from memind_orchestrator.artifacts where stream = name
), 0)
from unnest($1::text[]) as name
"""


class SavedCheckpoint(NamedTuple):
    stream: str
    through: int
    time: datetime


async def canary_checkpoints(db: Connection) -> list[SavedCheckpoint]:
    """Those that are not erased, oldest first."""
    return [SavedCheckpoint(*row) for row in await db.fetch(_CANARY_CHECKPOINTS)]


async def last_position(db: Connection, streams: Collection[str]) -> int:
    position: int = await db.fetchval(_LAST_POSITION, streams)
    return position


async def erasure_costs(db: Connection, streams: Collection[str]) -> dict[str, int]:
    """For each stream, an estimate in bytes of PostgreSQL's work to erase it."""
    return {row[0]: row[1] for row in await db.fetch(_ERASURE_COSTS, streams)}


async def count_runs(db: Connection, ended_by: datetime) -> int:
    count: int = await db.fetchval(_COUNT_RUNS, ended_by)
    return count


async def oldest_runs(db: Connection, ended_by: datetime) -> list[str]:
    """The ids of up to `MAX_RESULTS` runs, oldest first."""
    return [row[0] for row in await db.fetch(_OLDEST_RUNS, ended_by)]


async def old_evidence(db: Connection, recorded_by: datetime) -> list[str]:
    """The names of up to `MAX_RESULTS` streams of shadow and canary evidence."""
    return [row[0] for row in await db.fetch(_OLD_EVIDENCE, recorded_by)]
