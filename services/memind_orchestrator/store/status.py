"""Queries for the deployment's status. None gets slower as finished runs accumulate."""

from collections.abc import Sequence
from datetime import datetime
from typing import TypeVar

from memind_orchestrator.store import reading
from memind_projections.projection import Connection
from memind_schemas.stored import RecordedEvent

StatusT = TypeVar("StatusT", bound=str)

_COUNT_BY_STATUS = """
select wanted, (select count(*) from memind_orchestrator.{table} where status = wanted)
from unnest($1::text[]) as wanted
"""
_LATEST_OF_EACH_TYPE = """
select position, stream, sequence, time, type, version, body, private from memind_orchestrator.events
where stream = $1 and sequence = any(array(
    select max(sequence) from memind_orchestrator.events where stream = $1 group by type
))
order by sequence
"""
# An active run has an open job, or is a plan run with an open execution. A run whose fallback is deferred has neither.
_ADMISSION_COUNTS = """
select (select count(*) from memind_orchestrator.open_streams
        where stream like 'job/%:executor' or starts_with(stream, 'execution/')),
       (select count(*) from memind_orchestrator.events where type = 'workflow_run_admitted' and time > $1)
"""
_WITH_WORKSPACES = """
select stream from memind_orchestrator.open_streams as open
where starts_with(stream, 'hold/') or (stream like 'run/%' or stream like 'job/%:executor') and exists (
    select from memind_orchestrator.events
    where stream = open.stream and type in ('workflow_workspace_taken', 'executor_job_leased')
)
"""
_RECORDED_AT = "select time from memind_orchestrator.events where position = $1"


async def count_by_status(db: Connection, table: str, statuses: Sequence[StatusT]) -> dict[StatusT, int]:
    """Count the rows of the read model `runs` or `jobs`."""
    return {row[0]: row[1] for row in await db.fetch(_COUNT_BY_STATUS.format(table=table), statuses)}


async def latest_of_each_type(db: Connection, stream: str) -> list[RecordedEvent]:
    """A stream's last event of each type, in order, with their private bodies."""
    return reading.decode(await db.fetch(_LATEST_OF_EACH_TYPE, stream))


async def admission_counts(db: Connection, since: datetime) -> tuple[int, int]:
    """How many runs are active, and how many were admitted after `since`. Both are exact: no projector is involved."""
    ((open_runs, admitted),) = await db.fetch(_ADMISSION_COUNTS, since)
    return open_runs, admitted


async def streams_with_workspaces(db: Connection) -> list[str]:
    """The open holds, and the open plan runs and code jobs that have had a workspace."""
    return [row[0] for row in await db.fetch(_WITH_WORKSPACES)]


async def recorded_at(db: Connection, position: int) -> datetime:
    time: datetime = await db.fetchval(_RECORDED_AT, position)
    return time
