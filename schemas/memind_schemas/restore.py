"""After a restore: the runs in doubt, and the operator's decisions about them."""

from datetime import datetime

from memind_schemas.base import Record, Request
from memind_schemas.fields import Id, Reason
from memind_schemas.pages import Page, PageQuery
from memind_schemas.routing import RestoreCause
from memind_schemas.runs import DoubtResolution, RunSnapshot


class HeadMark(Record):
    """A committed event that the log must never lose, and the log's lineage id when it was seen."""

    lineage_id: str
    position: int
    hash: bytes


class ResolveDoubt(Request):
    """Record the outcome of a run in doubt. Until the restore is finished, the id may be one that the log lacks."""

    run_id: Id
    resolution: DoubtResolution
    reason: Reason


class FinishRestore(Request):
    """Finish a restore. From now on, a run that is not in the log counts as never run.

    The emergency stop stays in force until routing is set again.
    """

    reason: Reason
    keep_in_doubt: bool = False
    """Finish although some runs are still in doubt. They stay so until each is resolved."""
    keep_approvals: bool = False
    """Let plans run on approvals from before the restore. Set it only if none was used or withdrawn since."""


class RestoreFinishedReply(Record):
    runs_in_doubt: int
    position: int


class ListRunsInDoubt(PageQuery):
    """List the runs in doubt, oldest first."""


class OpenRestore(Record):
    """A restore that no operator has finished yet."""

    cause: RestoreCause
    detected_at: datetime
    last_event_at: datetime | None
    """The time of the last event that survived. Whatever happened after it is lost."""


class DoubtPage(Page):
    restore: OpenRestore | None
    runs: list[RunSnapshot]
    position: int
