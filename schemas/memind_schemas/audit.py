"""The audit contracts: the lines of an export, pages of events, and a run's replay."""

from datetime import datetime
from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, Raw, UnsetType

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
    """A log position and its hash. Kept elsewhere, it reveals any later change to the log up to that position."""

    position: Integer
    hash: str

    def __str__(self) -> str:
        return f"{self.position}:{self.hash}"


class LogSelection(Record, forbid_unknown_fields=True, omit_defaults=True):
    """Selects a part of the log. With no field set, it selects the whole log."""

    after: Count | None = None
    through: Count | None = None
    run_id: str | None = None


class ExportHeader(Record, forbid_unknown_fields=True):
    """An export's first line."""

    format: Literal["memind-audit-export-v1"]
    exported_at: datetime
    head: Anchor
    """The last position and hash of the log when the export began."""
    selection: LogSelection


class ExportEntry(Record, forbid_unknown_fields=True, omit_defaults=True):
    """One row of the log, with every field that is needed to check its hash."""

    position: Integer
    stream: str
    sequence: Integer
    type: str
    type_version: int
    timestamp: Instant
    actor: str
    hash: str
    body: str | None = None
    """The event's JSON, as a string, so that any parser returns exactly the bytes that were hashed."""
    body_digest: str | None = None
    erased_by: int | None = None
    private: str | None = None
    private_digest: str | None = None
    previous: str | None = None
    """The hash at the previous position. Present only when that row is not included."""


class ExportTrailer(Record, forbid_unknown_fields=True):
    """An export's last line. An export without it has been truncated."""

    events: int
    seal: str


class GetHead(Query):
    """Get the log's last position and hash, now or as of `time`."""

    time: Instant | None = None


class ListAuditEvents(PageQuery):
    """List the events of the whole log or of one run, oldest first. The cursor is an event's `position`."""

    through: Count | None = None
    run_id: Id | None = None


class AuditEvent(ExportEntry, forbid_unknown_fields=False, kw_only=True):
    """A row of the log as the api returns it, with its body also given as parsed JSON."""

    version: Literal["orchestrator-event-v1", "executor-job-event-v1"]
    event_id: str
    data: Raw
    """`body`, parsed. Null if the event has been erased."""


class AuditPage(Page):
    events: list[AuditEvent]


class ListAuditRows(Query):
    """List the log's rows in a compact form, for a program that verifies or exports the whole log."""

    after: Integer | None = None
    through: Count | None = None


class RawRow(Record, array_like=True, order=True):
    """A row of the log, not yet verified. In JSON it is an array, with bytes in base64."""

    position: int
    stream: str
    sequence: int
    type: str
    version: int
    time_ms: int
    actor: str
    body: bytes | None
    body_digest: bytes | None
    private_digest: bytes | None
    erased_by: int | None
    hash: bytes
    previous: bytes | None

    @property
    def line(self) -> int | None:
        """Its line, if it was read from an export."""
        return None


class RowPage(Record):
    rows: list[RawRow]
    more: bool


class ReplayRun(Query):
    """Get a run's timeline and state: now, at the log position `at`, or at `time`."""

    run_id: Id
    at: Count | None = None
    time: Instant | None = None
    after: Count | None = None


class TimelineEvent(Record):
    """One event in a run's timeline."""

    position: int
    timestamp: datetime
    stream: str
    type: str
    actor: str
    data: dict[str, Any] | None
    """Null if the event has been erased."""
    erased_by: int | None
    step: str | UnsetType = UNSET
    """In a plan's run, the step that the event is about, such as `edit, item 3`."""


class HandoffExplanation(Record):
    """Why an active run was handed off or declined, and who had set the rules that applied."""

    decision: Decision
    gating: Gating
    rules: list[TimelineEvent]
    """The events that set the routing, emergency stop and gate settings in force at the time."""


class Replay(Record):
    """A run's timeline and state, rebuilt from the log."""

    run_id: str
    position: int
    """The position of the last event in the whole timeline."""
    timeline: list[TimelineEvent]
    handoff: HandoffExplanation | None
    run: RunSnapshot | None
    """Null if the run had not begun yet, or has been erased."""
    jobs: list[JobSnapshot]
    erased: Erased | None
    execution: ExecutionSnapshot | None
    """Set only for a plan run that passed the gates."""
    approval: TimelineEvent | None
    """For a plan run, the event that approved its plan."""
    next_cursor: int | UnsetType = UNSET
    """If present, `timeline` and `jobs` continue. Ask again with it as `after`, and with `position` as `at`."""
