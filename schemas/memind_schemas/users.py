"""Finding, exporting and erasing what is stored about one of Portal's users.

Each request has the user's id in its body, because proxies log URLs. No reply or public event holds the id.
"""

from datetime import datetime
from typing import Any, Literal

from msgspec import UNSET, Raw, UnsetType

from memind_schemas.audit import Anchor
from memind_schemas.base import Event, Record, Request
from memind_schemas.execution import ArtifactRef
from memind_schemas.fields import Id, Uuid
from memind_schemas.pages import ListRuns
from memind_schemas.runs import RunResult, RunSnapshot

USER_EXPORT_PATH = "/v1/users/export"


class ListUserRuns(ListRuns, kw_only=True):
    """List the runs that were started for a user, newest first. An observe-only run has no user."""

    user_id: Id


class ExportUser(Request):
    """Export everything that erasing the user would remove, as JSON lines."""

    user_id: Id


class EraseUser(Request):
    """Erase a user's runs, and their id from routing and the gates, past and present. Open runs are cancelled.

    Without `apply`, only count. With it, one call does a part: send it again until the reply has a `receipt`.
    """

    user_id: Id
    apply: bool = False
    erasure_id: Uuid | None = None
    """Names the receipt. If it is left out, a new erasure begins, and the reply has its id."""


class UserData(Record):
    """How much is stored about a user."""

    runs: int
    routing_versions: int
    """The versions of routing that list the user, the one in force included."""
    gates_versions: int
    """The same, for the gate settings."""


class ErasureReceipt(Record):
    """Shows that an erasure finished. Nothing in it is derived from the user's id."""

    erasure_id: Uuid
    erased: UserData
    """What was stored when the erasure began."""
    started_at: datetime
    finished_at: datetime
    anchor: Anchor
    """The position and hash of the event that finished it."""


class UserErasure(Record):
    """How far an erasure has got, or what one would erase."""

    found: UserData
    runs_left: int
    open_run_ids: list[str]
    """The first 100 of the user's runs that have not ended. A run is erased only once it has."""
    position: int
    erasure_id: Uuid | None = None
    """Null for a dry run."""
    is_waiting: bool = False
    """Only open runs are left, so pause before the next call."""
    receipt: ErasureReceipt | None = None
    """Null until nothing is left."""


class UserErasureStarted(Event):
    TYPE = "user_erasure_started"

    found: UserData


class UserErasureFinished(Event):
    TYPE = "user_erasure_finished"


class PrivateBodyReplaced(Event):
    """`private` is now read as the private body of an earlier event, whose position is this stream's key.

    The database removes the body that it replaces, and keeps that body's digest.
    """

    TYPE = "private_body_replaced"

    private: dict[str, Any] | UnsetType = UNSET


ErasureEvent = UserErasureStarted | UserErasureFinished


class _Line(Record, tag_field="kind"):
    pass


class ExportedListing(_Line, tag="listing"):
    """A version of routing, or of the gate settings, that lists the user. The other users are left out."""

    listed_in: Literal["routing", "gates"]
    version: int
    position: int
    timestamp: datetime


class ExportedRun(_Line, tag="run"):
    """A run. Its events, artifacts and output come later, and name it in `runId`."""

    run: RunSnapshot
    result: RunResult


class ExportedEvent(_Line, tag="event"):
    run_id: str
    position: int
    stream: str
    type: str
    timestamp: datetime
    data: Raw
    private: Raw
    """Such as the instruction, the agent's messages, or a step's output. Null if the event has none."""


class ExportedArtifact(_Line, tag="artifact"):
    run_id: str
    artifact: ArtifactRef
    content: bytes


class ExportedOutput(_Line, tag="output"):
    """What is still stored of one attempt's live output."""

    run_id: str
    job_id: str
    attempt: int
    text: str


class ExportReceipt(_Line, tag="receipt"):
    """The last line. An export without it has been cut off."""

    exported: UserData
    artifacts: int
    exported_at: datetime
    anchor: Anchor
    """The log's head when the export began."""


UserExportLine = (
    ExportedListing | ExportedRun | ExportedEvent | ExportedArtifact | ExportedOutput | ExportReceipt
)
