"""The log as an auditor gets it: the lines of an export, pages of events, and a run's replay."""

from datetime import datetime
from typing import Annotated, Any, Literal

from msgspec import Meta, Raw

from memind_schemas.base import Record
from memind_schemas.erasure import Erased
from memind_schemas.fields import MAX_POSITION, Count, Id
from memind_schemas.jobs import JobSnapshot
from memind_schemas.pages import Page, PageQuery, Query
from memind_schemas.plan.execution import ExecutionSnapshot
from memind_schemas.runs import Decision, Gating, RunSnapshot

Integer = Annotated[int, Meta(ge=-MAX_POSITION - 1, le=MAX_POSITION)]
Instant = Annotated[datetime, Meta(tz=True)]


class Anchor(Record, forbid_unknown_fields=True):
    """A position and its hash. It pins everything that the log held up to there."""

    position: Integer
    hash: str

    def __str__(self) -> str:
        return f"{self.position}:{self.hash}"


class LogSelection(Record, forbid_unknown_fields=True, omit_defaults=True):
    """A part of the log. With nothing set, all of it."""

    after: Count | None = None
    through: Count | None = None
    run_id: str | None = None


class ExportHeader(Record, forbid_unknown_fields=True):
    """An export's first line."""

    format: Literal["memind-audit-export-v1"]
    exported_at: datetime
    head: Anchor
    """Where the log ended when the export began."""
    selection: LogSelection


class ExportEntry(Record, forbid_unknown_fields=True, omit_defaults=True):
    """A row of the log, with all that it takes to check its hash."""

    position: Integer
    stream: str
    sequence: Integer
    type: str
    type_version: int
    timestamp: Instant
    actor: str
    hash: str
    body: str | None = None
    """JSON inside a string, so that any parser gives back the very bytes that were hashed."""
    body_digest: str | None = None
    erased_by: int | None = None
    private: str | None = None
    private_digest: str | None = None
    previous: str | None = None
    """The hash at the position before, where that row is not at hand."""


class ExportTrailer(Record, forbid_unknown_fields=True):
    """An export's last line. Without it, the file was cut off."""

    events: int
    seal: str


class GetHead(Query):
    """The log's last position and hash, now or as of a time."""

    time: Instant | None = None


class ListAuditEvents(PageQuery):
    """The log, or one run's part of it, oldest first. The cursor is an event's `position`."""

    through: Count | None = None
    run_id: Id | None = None


class AuditEvent(ExportEntry, forbid_unknown_fields=False, kw_only=True):
    version: Literal["orchestrator-event-v1", "executor-job-event-v1"]
    event_id: str
    data: Raw
    """`body`, parsed. Null once it is erased."""


class AuditPage(Page):
    events: list[AuditEvent]


class ReplayRun(Query):
    """A run's story and state: now, at a position, or at a time."""

    run_id: Id
    at: Count | None = None
    time: Instant | None = None


class TimelineEvent(Record):
    position: int
    timestamp: datetime
    stream: str
    type: str
    actor: str
    data: dict[str, Any] | None
    """Null once it is erased."""
    erased_by: int | None


class HandoffExplanation(Record):
    """How an active run was judged, and who had set the rules."""

    decision: Decision
    gating: Gating
    rules: list[TimelineEvent]
    """The routing, the emergency stop and the gates' settings that were in force."""


class Replay(Record):
    run_id: str
    position: int
    """That of the last event in the timeline."""
    timeline: list[TimelineEvent]
    handoff: HandoffExplanation | None
    run: RunSnapshot | None
    """Null before the run began, and once it is erased."""
    jobs: list[JobSnapshot]
    erased: Erased | None
    execution: ExecutionSnapshot | None
    """Of a plan run that got through the gates."""
    approval: TimelineEvent | None
    """The approval under which that plan ran."""
