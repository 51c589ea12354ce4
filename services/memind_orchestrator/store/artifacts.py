"""The blobs that a job's events name by digest."""

from memind_domain import job
from memind_projections.projection import Connection

_PUT = """
insert into memind_orchestrator.artifacts (stream, sha256, content) values ($1, $2, $3) on conflict do nothing
"""
_GET = "select content from memind_orchestrator.artifacts where stream = $1 and sha256 = $2"
_DROP_IF_ERASED = """
delete from memind_orchestrator.artifacts
where stream = $1 and exists (select from memind_orchestrator.events where stream = $1 and erased_by is not null)
"""


async def put(db: Connection, job_id: str, sha256: str, content: bytes) -> None:
    """The job's run may have been deleted since the upload was allowed, and then the blob must not stay."""
    await db.execute(_PUT, job.stream_of(job_id), bytes.fromhex(sha256), content)
    await db.execute(_DROP_IF_ERASED, job.stream_of(job_id))


async def get(db: Connection, job_id: str, sha256: str) -> bytes | None:
    content: bytes | None = await db.fetchval(_GET, job.stream_of(job_id), bytes.fromhex(sha256))
    return content
