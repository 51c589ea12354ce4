"""Stores a job's artifacts, which its events refer to by SHA-256 digest."""

from memind_domain import job
from memind_projections.projection import Connection

# `for share` orders the insert against an erasure of the job. A later erasure deletes the artifact, and after
# an earlier one nothing is inserted.
_PUT = """
insert into memind_orchestrator.artifacts (stream, sha256, content)
select stream, $2, $3 from memind_orchestrator.events
where stream = $1 and sequence = 1 and erased_by is null for share
on conflict do nothing
"""
_GET = "select content from memind_orchestrator.artifacts where stream = $1 and sha256 = $2"
_GET_PART = (
    "select substr(content, $3, $4) from memind_orchestrator.artifacts where stream = $1 and sha256 = $2"
)


async def put(db: Connection, job_id: str, sha256: str, content: bytes) -> None:
    """Store an artifact, unless the job's run has been deleted since the upload was authorised."""
    await db.execute(_PUT, job.stream_of(job_id), bytes.fromhex(sha256), content)


async def get(db: Connection, job_id: str, sha256: str) -> bytes | None:
    content: bytes | None = await db.fetchval(_GET, job.stream_of(job_id), bytes.fromhex(sha256))
    return content


async def get_part(db: Connection, job_id: str, sha256: str, offset: int, length: int) -> bytes | None:
    part: bytes | None = await db.fetchval(
        _GET_PART, job.stream_of(job_id), bytes.fromhex(sha256), offset + 1, length
    )
    return part
