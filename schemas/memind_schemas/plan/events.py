"""The events of a plan, from its creation to its one run."""

from datetime import datetime

from msgspec import UNSET, UnsetType

from memind_schemas.base import Event, Record
from memind_schemas.plan.authority import Claim
from memind_schemas.plan.content import Content, Lineage, Provenance
from memind_schemas.plan.graph import Target
from memind_schemas.plan.ops import Op


class Origin(Record):
    target: Target
    provenance: Provenance
    ops: tuple[Op, ...]
    created_by: str | None = None


class Ops(Record):
    ops: tuple[Op, ...]


class Frozen(Record):
    content: Content
    authority_set: tuple[Claim, ...]


class Remark(Record):
    reason: str


class ReviewNote(Record):
    reason: str
    tools: dict[str, str] | None = None
    """A short digest of each tool's definition as it was reviewed, by name."""


class PlanCreated(Event):
    TYPE = "plan_created"

    plan_id: str
    revision: int
    lineage: Lineage | None = None
    private: Origin | UnsetType = UNSET


class PlanEdited(Event):
    TYPE = "plan_edited"

    revision: int
    private: Ops | UnsetType = UNSET


class PlanFrozen(Event):
    TYPE = "plan_frozen"

    digest: str
    private: Frozen | UnsetType = UNSET


class PlanUnfrozen(Event):
    """The plan is editable again, and any approval is gone."""

    TYPE = "plan_unfrozen"

    digest: str


class PlanApproved(Event):
    TYPE = "plan_approved"

    digest: str
    decided_by: str
    private: ReviewNote | UnsetType = UNSET
    expires_at: datetime | None = None


class PlanApprovalWithdrawn(Event):
    """The plan awaits review again or, if its run has started, the run is cancelled."""

    TYPE = "plan_approval_withdrawn"

    digest: str
    decided_by: str
    private: ReviewNote | UnsetType = UNSET


class PlanRejected(Event):
    """The plan is editable again, for its author to change."""

    TYPE = "plan_rejected"

    digest: str
    decided_by: str
    private: ReviewNote | UnsetType = UNSET


class PlanRunClaimed(Event):
    """The plan's one run has been used, by the run with this id."""

    TYPE = "plan_run_claimed"

    run_id: str


class PlanRunReleased(Event):
    """The plan's run was withdrawn before any step started, so the plan can still be run once."""

    TYPE = "plan_run_released"


PlanEvent = (
    PlanCreated
    | PlanEdited
    | PlanFrozen
    | PlanUnfrozen
    | PlanApproved
    | PlanApprovalWithdrawn
    | PlanRejected
    | PlanRunClaimed
    | PlanRunReleased
)
