"""An executor job: its name, its state, and the rules that move it."""

import hashlib
import re
from datetime import datetime

from memind_domain.stream import Stream
from memind_schemas.base import Record
from memind_schemas.jobs import JobBlocked, JobEvent, JobSnapshot, JobStatus
from memind_schemas.subjects import is_safe_token

_PREVIEW = ":executor-preview"
_DERIVED_PREFIX = re.compile(r"sha256-[0-9a-f]{64}")


class Job(Record):
    run_id: str
    idempotency_key: str
    status: JobStatus
    reason: str | None
    attempt: int = 0


def stream_of(job_id: str) -> str:
    return f"job/{job_id}"


def _prefix(run_id: str) -> str:
    """The run id where it fits in a job id. One that looks derived is hashed too, so none can collide."""
    if is_safe_token(run_id + _PREVIEW) and not _DERIVED_PREFIX.fullmatch(run_id):
        return run_id
    return "sha256-" + hashlib.sha256(run_id.encode()).hexdigest()


def preview(run_id: str) -> tuple[str, JobBlocked]:
    """The id and only event of the job that an observe-only run leaves behind."""
    prefix = _prefix(run_id)
    blocked = JobBlocked(run_id, f"{prefix}:build_plan:v1", reason="executor_dispatch_not_implemented")
    return prefix + _PREVIEW, blocked


def evolve(job: Job | None, event: JobEvent, time: datetime) -> Job:
    return Job(event.run_id, event.idempotency_key, "blocked", event.reason)


def snapshot(stream: Stream[Job]) -> JobSnapshot:
    job = stream.state
    return JobSnapshot(
        job_id=stream.key,
        run_id=job.run_id,
        status=job.status,
        reason=job.reason,
        attempt=job.attempt,
        idempotency_key=job.idempotency_key,
        dispatch=None,
        worker_id=None,
        stop_requested=None,
        progress=None,
        artifacts=(),
        created_at=stream.created_at,
        updated_at=stream.updated_at,
        revision=stream.sequence,
        position=stream.position,
    )
