"""Stores the live output of jobs: the latest batches of each attempt, until some time after the job has ended."""

from collections.abc import Collection
from datetime import timedelta
from typing import NamedTuple

from memind_domain import job
from memind_projections.projection import Connection
from memind_schemas.output import MAX_BATCH_BYTES

MAX_ATTEMPT_BYTES = 4 * 1024 * 1024
"""When an attempt's rows exceed this, the oldest are deleted."""
ROW_OVERHEAD_BYTES = 256
"""Added to each row's size, so that the limit also bounds the number of rows."""
KEPT_AFTER_END = timedelta(hours=1)

# `for share` orders a statement against an erasure of the job. A later erasure deletes what was inserted, and
# after an earlier one nothing is inserted.
_UNERASED_JOB = """
select stream from memind_orchestrator.events where stream = $1 and sequence = 1 and erased_by is null for share
"""

# Only the part of a batch that lies beyond the stored output is inserted, so a repeat changes nothing.
_APPEND = f"""
with job as ({_UNERASED_JOB}), latest as (
    select end_offset, total_size, is_last from memind_orchestrator.job_output
    where stream = $1 and attempt = $2 order by end_offset desc limit 1
), batch as (
    select stream,
           greatest(end_offset, $3::bigint + length($4::bytea)) as end_offset,
           coalesce(total_size, 0) + {ROW_OVERHEAD_BYTES} as size_before,
           substr($4, least(greatest(end_offset - $3, 0), length($4))::integer + 1) as content
    from job left join latest on true
    where is_last is not true
), added as (
    insert into memind_orchestrator.job_output (stream, attempt, end_offset, total_size, is_last, content)
    select stream, $2, end_offset, size_before + length(content), $5, content from batch
    on conflict (stream, attempt, end_offset) do update set is_last = true where excluded.is_last
    returning total_size
)
delete from memind_orchestrator.job_output
where stream = $1 and attempt = $2 and total_size <= (select total_size from added) - {MAX_ATTEMPT_BYTES}
"""

_ROWS = "from memind_orchestrator.job_output where stream = $1 and attempt = $2"
_READ = f"""
select end_offset, content {_ROWS} and end_offset > $3
  and end_offset <= (select min(end_offset) {_ROWS} and end_offset > $3) + {MAX_BATCH_BYTES}
order by end_offset limit 256
"""
_EXTENT = f"select end_offset, is_last {_ROWS} order by end_offset desc limit 1"

_VERSIONS = """
select name, (select max(sequence) from memind_orchestrator.events where stream = name), attempt, end_offset
from unnest($1::text[]) as name left join lateral (
    select attempt, end_offset from memind_orchestrator.job_output
    where stream = name order by attempt desc, end_offset desc limit 1
) as latest on true
"""

_EXPIRED = """
select stream from (select distinct stream from memind_orchestrator.job_output) as job
where not exists (select from memind_orchestrator.open_streams where stream = job.stream)
  and (select time from memind_orchestrator.events where stream = job.stream order by sequence desc limit 1)
      <= now() - $1::interval
"""
_DELETE = f"delete from memind_orchestrator.job_output where stream = ({_UNERASED_JOB})"


class StoredBatch(NamedTuple):
    end_offset: int
    content: bytes


class Extent(NamedTuple):
    """How far an attempt's stored output reaches, and whether its worker said that no more would come."""

    end_offset: int
    is_complete: bool


async def append(db: Connection, job_id: str, attempt: int, offset: int, content: bytes, last: bool) -> None:
    """Store a batch, unless the job's run has been deleted since the write was authorised."""
    await db.execute(_APPEND, job.stream_of(job_id), attempt, offset, content, last)


async def read(db: Connection, job_id: str, attempt: int, offset: int) -> list[StoredBatch]:
    """The next batches that end after `offset`: at most twice `MAX_BATCH_BYTES`."""
    return [StoredBatch(*row) for row in await db.fetch(_READ, job.stream_of(job_id), attempt, offset)]


async def extent(db: Connection, job_id: str, attempt: int) -> Extent | None:
    row = await db.fetchrow(_EXTENT, job.stream_of(job_id), attempt)
    return Extent(*row) if row else None


async def versions(db: Connection, job_ids: Collection[str]) -> dict[str, object]:
    """For each job, a value that changes whenever the job gets an event or more output."""
    rows = await db.fetch(_VERSIONS, [job.stream_of(job_id) for job_id in job_ids])
    return {row[0].removeprefix(job.KIND.prefix): tuple(row) for row in rows}


async def expired_jobs(db: Connection, kept: timedelta = KEPT_AFTER_END) -> list[str]:
    """The jobs that have output, and that ended at least `kept` ago."""
    return [row[0].removeprefix(job.KIND.prefix) for row in await db.fetch(_EXPIRED, kept)]


async def delete(db: Connection, job_id: str) -> None:
    await db.execute(_DELETE, job.stream_of(job_id))
