"""A hold keeps a workspace from new jobs while an agent that could not be fenced may still be at work in it."""

from datetime import datetime

from memind_schemas.base import Record
from memind_schemas.workers import HoldEvent, WorkspaceHeld


class Hold(Record):
    workspace: str
    job_id: str
    is_open: bool


KIND = "hold/"


def stream_of(job_id: str, attempt: int) -> str:
    return f"{KIND}{job_id}/{attempt}"


def evolve(hold: Hold | None, event: HoldEvent, time: datetime) -> Hold:
    if isinstance(event, WorkspaceHeld):
        return Hold(event.workspace, event.job_id, is_open=True)
    assert hold is not None
    return Hold(hold.workspace, hold.job_id, is_open=False)
