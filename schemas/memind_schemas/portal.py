"""The events that Portal reports (`orchestrator-event-v1`), and the log events that store them."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import UNSET, Meta, UnsetType
from msgspec.structs import force_setattr

from memind_schemas.base import Event, Record, Request
from memind_schemas.fields import MAX_SAFE_INTEGER, Count, Id, Label, SessionBucket, Timestamp
from memind_schemas.results import Usage
from memind_schemas.routing import Mode
from memind_schemas.runs import Engine

_ReportedEngine = Literal[Engine, "langgraph"]


class ShadowOutcome(Request, omit_defaults=True):
    task_type: Label
    latency_ms: Annotated[float, Meta(ge=0, le=86_400_000)] | None = None
    error_code: Label | None = None
    session_bucket: SessionBucket | None = None
    synthetic: bool = False


class PlannedExecution(Request, omit_defaults=True):
    """A routing decision. The engine `langgraph` is accepted as another name for `orchestrator`, and stored as that."""

    task_type: Label
    mode: Mode
    engine: _ReportedEngine
    candidate_engine: _ReportedEngine
    reason: Label
    dry_run: bool
    handoff_allowed: bool
    config_version: Count
    session_bucket: SessionBucket | None = None
    synthetic: bool = False

    def __post_init__(self) -> None:
        if self.engine == "langgraph":
            force_setattr(self, "engine", "orchestrator")
        if self.candidate_engine == "langgraph":
            force_setattr(self, "candidate_engine", "orchestrator")


class NativeOutcome(Request):
    status: Literal["succeeded", "failed", "cancelled"]


class Wiring(Request):
    """Which integrations one Portal has enabled."""

    portal_id: Id
    shadow_wiring_enabled: bool
    validation_gate_enabled: bool = False
    handoff_enabled: bool = False
    stopping: bool = False
    """True in a process's last event, so that its silence afterwards is no hole in the evidence."""


class _Envelope(Request, tag_field="type", kw_only=True, omit_defaults=True):
    version: Literal["orchestrator-event-v1"]
    event_id: Id
    timestamp: Timestamp
    boot_id: Id | None = None
    serial: Annotated[int, Meta(ge=1, le=MAX_SAFE_INTEGER)] | None = None
    """Counts up from 1 in each Portal process, so that a lost event shows as a gap."""

    def __post_init__(self) -> None:
        if (self.boot_id is None) != (self.serial is None):
            raise ValueError("bootId and serial go together: send both or neither")


class ShadowCompleted(_Envelope, tag="workflow_shadow_completed"):
    run_id: Id
    data: ShadowOutcome


class ShadowFailed(_Envelope, tag="workflow_shadow_failed"):
    run_id: Id
    data: ShadowOutcome


class ShadowSkipped(_Envelope, tag="workflow_shadow_skipped"):
    run_id: Id
    data: ShadowOutcome


class ExecutionPlanned(_Envelope, tag="workflow_execution_planned"):
    run_id: Id
    data: PlannedExecution


class NativeRunFinished(_Envelope, tag="native_run_finished"):
    run_id: Id
    data: NativeOutcome


class WiringReported(_Envelope, tag="portal_wiring_reported"):
    data: Wiring


PortalEvent = (
    ShadowCompleted | ShadowFailed | ShadowSkipped | ExecutionPlanned | NativeRunFinished | WiringReported
)


class Receipt(Record):
    """Confirms that a Portal event is in the log. `created` is false for a repeat, and for unchanged wiring."""

    event_id: str
    created: bool
    position: int


class AcknowledgeEvidence(Request):
    """Accept the holes in the evidence up to the log position `through`, so that they no longer block readiness."""

    through: Count


class Acknowledgement(Record):
    through: int
    position: int


class PortalEventRecorded(Event, omit_defaults=True):
    TYPE = "portal_event_recorded"

    occurred_at: datetime
    """The time that metric windows use: the event's timestamp, capped at the time it was recorded."""
    event: PortalEvent
    omitted: tuple[int, int] | None = None
    """The first and last serial of this process's unchanged wiring reports, which arrived but are not in the log."""
    for_verdict: bool | UnsetType = UNSET
    """Set on a Native outcome. Those that earlier releases recorded lack it, and are not in the canary's verdict."""


class PortalEventRefused(Event):
    """A Portal event was refused. Its body is not stored, because it may hold private content."""

    TYPE = "portal_event_refused"

    cause: str
    event_id: str | None
    conflict: bool = False
    """True if its id already belonged to a different event.

    Any other refusal is mended by a valid event with the same id.
    """


class EvidenceAcknowledged(Event):
    TYPE = "evidence_acknowledged"

    through: int


class HandoffOrigin(Record):
    """When a handoff started, and for whom."""

    position: int
    """The log position of the run's first event."""
    workspace: str
    user_tag: str
    """A keyed hash of the tenant and the user."""


class HandoffConcluded(Event):
    """How an active run ended. It is stored outside the run's stream, so that deleting the run keeps the evidence."""

    TYPE = "handoff_concluded"

    routing_version: int
    task_type: str
    status: Literal["succeeded", "failed", "cancelled", "declined"]
    reason: str | None
    closed_gates: tuple[str, ...]
    duration_ms: int
    executor: str | None = None
    """Null for a run that was withdrawn before it arrived."""
    proposal: bool = False
    native_may_run: bool = False
    """As on the run's snapshot. Events from before this field lack it, so treat `declined` as true."""
    usage: Usage | None = None
    origin: HandoffOrigin | None = None
    """Null for a declined run, and in events from before this field. Neither is in the canary's verdict."""
    validation_failed: bool = False
    """It failed a validation before it ended."""
    met_conflict: bool = False
    """Some of its changes were not applied, because someone else had changed the same files."""
    decision: PlannedExecution | None = None
    """The engine's own routing decision, for the dry-run metrics. Null if routing calls for none, for a run that was
    withdrawn before it arrived, and in events from before this field."""

    @property
    def is_fallback(self) -> bool:
        """Whether the run started, ended without any effect, and went back to Native."""
        return self.native_may_run and self.status != "declined"


EvidenceEvent = PortalEventRecorded | PortalEventRefused | EvidenceAcknowledged | HandoffConcluded
