"""The plan and review commands."""

from typing import Annotated, Literal

from msgspec import Meta, field

from memind_schemas.base import Request
from memind_schemas.fields import Count, Id, Label
from memind_schemas.plan.authority import Claim
from memind_schemas.plan.graph import Bounds, Edge, Node, Target
from memind_schemas.plan.ops import Edit
from memind_schemas.plan.values import JsonObject

Audience = Literal["operator", "model"]
Resolution = Literal["retry", "skip", "fail"]
Explanation = Annotated[str, Meta(max_length=4096)]
MAX_APPROVAL_DAYS = 3650


class CreatePlan(Request):
    """Create a plan, empty or whole. This is also the form of a plan file."""

    plan_id: Label
    target: Target
    request: str | None = None
    nodes: tuple[Node, ...] = ()
    edges: tuple[Edge, ...] = ()
    bounds: Bounds | None = None


class InstantiatePlan(Request):
    plan_id: Label
    target: Target
    template_id: Label
    args: JsonObject = field(default_factory=dict)


class ClonePlan(Request):
    """Copy a plan up to `revision`, by default its latest, into a new and editable one."""

    plan_id: Label
    parent_id: Label
    revision: Count | None = None


class EditPlan(Request):
    plan_id: Label
    edits: Annotated[tuple[Edit, ...], Meta(min_length=1)]
    expected_revision: Count | None = None


class FreezePlan(Request):
    """Submit a plan for review. One with errors stays editable, and the reply lists them all."""

    plan_id: Label
    expected_revision: Count | None = None


class UnfreezePlan(Request):
    plan_id: Label
    digest: Label


class ApprovePlan(Request):
    """Approve exactly this content and exactly this authority."""

    plan_id: Label
    digest: Label
    authority_set: tuple[Claim, ...]
    reason: Explanation = ""
    unknown_effects: tuple[Label, ...] = ()
    """The document's `unknownEffects`."""
    expires_in_ms: Annotated[int, Meta(ge=1, le=MAX_APPROVAL_DAYS * 86_400_000)] | None = None
    """The run must start within this time. By default, the engine's `MAX_APPROVAL_HOURS`."""


class WithdrawApproval(Request):
    """Take back a plan's approval. If its run is under way, that is cancelled."""

    plan_id: Label
    digest: Label
    reason: Explanation


class ListPlanReviews(Request):
    """A plan's reviews, newest first, each with its reason and what changed after it."""

    plan_id: Label
    after: Count = 0


class RejectPlan(Request):
    """Send a plan back to its author."""

    plan_id: Label
    digest: Label
    reason: Explanation


class ResolveCall(Request):
    """Retry, skip or fail a call that halted its run. Take `frame` and `attempt` from the run's execution."""

    run_id: Id
    frame: Count
    attempt: Count
    resolution: Resolution
    reason: Explanation = ""


class ListRunSteps(Request):
    """What a plan's run waits for, and each step's state, with the beginning of its result or its error."""

    run_id: Id
    after: Count = 0


class DeletePlan(Request):
    """Erase a plan, and its run with it. Who approved which digest is kept."""

    plan_id: Label


class GetPlanOptions(Request):
    """The tenants, workspaces, models and cells that a plan may name."""


class GetPlanStatus(Request):
    """A plan's state, its review, and the status of its run."""

    plan_id: Label


class ValidatePlan(Request):
    """Every issue that a freeze would report."""

    plan_id: Label


class OutlinePlan(Request):
    plan_id: Label


class ListPlanOps(Request):
    """The ops that follow revision `after`."""

    plan_id: Label
    after: Count = 0


class ListPlanResults(Request):
    """The output or failure of each frame of the plan's run."""

    plan_id: Label
    after: Count = 0


class GetPlanHistory(Request):
    """The plan's prose, with what its run did. For later pages, send the first page's `position` as `through`."""

    plan_id: Label
    audience: Audience = "operator"
    after: Count = 0
    through: Count | None = None


class GetPlan(Request):
    """A whole plan, with the prose that a reviewer approves."""

    plan_id: Label
    revision: Count | None = None
    audience: Audience = "operator"


class ReadPlan(Request):
    """Read the node, or else the phase, of this name."""

    plan_id: Label
    name: Id


class DiffPlan(Request):
    plan_id: Label
    from_revision: Count
    to_revision: Count | None = None
