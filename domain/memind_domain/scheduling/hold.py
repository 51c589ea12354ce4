"""A hold locks a workspace after an attempt has ended, while its agent may still be running there."""

import hashlib
from datetime import datetime

from msgspec import UNSET

from memind_domain.job import Job, current_attempt
from memind_domain.log.stream import StreamKind, StreamName
from memind_schemas.base import Record
from memind_schemas.workers import HoldEvent, ReleaseWorkspace, WorkspaceHeld, WorkspaceReleased


class Hold(Record):
    workspace: str
    job_id: str
    is_open: bool
    lease_sha256: str | None = None


def evolve(hold: Hold | None, event: HoldEvent, time: datetime) -> Hold:
    if isinstance(event, WorkspaceHeld):
        return Hold(event.workspace, event.job_id, is_open=True, lease_sha256=event.lease_sha256 or None)
    assert hold is not None
    return Hold(hold.workspace, hold.job_id, is_open=False)


KIND = StreamKind[Hold, HoldEvent]("hold", evolve)


def stream_of(job_id: str, attempt: int) -> StreamName[Hold, HoldEvent]:
    return KIND.stream_of(f"{job_id}/{attempt}")


def place(job_id: str, job: Job) -> WorkspaceHeld:
    attempt = current_attempt(job)
    digest = _digest(attempt.token) if attempt.reuses_number else UNSET
    return WorkspaceHeld(job.dispatch.workspace, job_id, digest)


def release(name: str, hold: Hold, request: ReleaseWorkspace) -> list[HoldEvent]:
    """Release the hold in stream `name` if the request names its job, and its attempt or no attempt."""
    if hold.job_id != request.job_id:
        return []
    if request.attempt is not None and name != stream_of(request.job_id, request.attempt):
        return []
    if request.attempt is not None and hold.lease_sha256 not in (None, _digest(request.lease_token)):
        return []  # it may come from an earlier lease that had the same attempt number
    return [WorkspaceReleased()]


def _digest(token: str | None) -> str:
    return hashlib.sha256((token or "").encode()).hexdigest()
