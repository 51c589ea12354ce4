"""The replies to plan and review commands. All but snapshots and summaries can hold private content."""

from datetime import datetime
from typing import Literal

from memind_schemas.base import Record
from memind_schemas.plan.authority import Claim
from memind_schemas.plan.content import Content, Lineage
from memind_schemas.plan.execution import ExecutionSnapshot, FrameStatus
from memind_schemas.plan.graph import Edge, Kind, Node
from memind_schemas.plan.issues import Issue
from memind_schemas.plan.ops import Op
from memind_schemas.plan.outputs import Output
from memind_schemas.plan.steps import FailureCode
from memind_schemas.plan.values import Json

MAX_REPLY_BYTES = 1000 * 1024
"""Leaves room for an envelope within the broker's 1 MiB message limit."""

PlanState = Literal["editable", "reviewable", "executable"]


class Review(Record):
    disposition: Literal["approved", "rejected", "withdrawn"]
    digest: str
    decided_by: str
    decided_at: datetime
    expires_at: datetime | None = None
    """An approval starts no run from this time on."""


class PlanSnapshot(Record):
    plan_id: str
    state: PlanState
    revision: int
    digest: str | None
    """Set while the plan is frozen."""
    review: Review | None
    """The decision that gave the plan its state. A freeze or an unfreeze clears it."""
    last_review: Review | None
    """The latest decision, whatever has happened since."""
    run_id: str | None
    lineage: Lineage | None
    created_at: datetime
    updated_at: datetime
    position: int


class PlanSummary(Record):
    """A plan as the read model and its feed show it, without any content."""

    plan_id: str
    state: PlanState
    digest: str | None
    revision: int
    """The stream's revision, which counts events. It is not the plan's revision, which counts ops."""
    position: int
    last_review: Review | None = None
    run_id: str | None = None
    created_at: datetime | None = None
    updated_at: datetime | None = None

    @property
    def stage(self) -> PlanState:
        """`state`, under the name of its column. The read model's `state` column holds the whole summary."""
        return self.state


class CreatedPlan(PlanSnapshot):
    created: bool


class PlanStatus(PlanSnapshot):
    execution: ExecutionSnapshot | None
    run_deleted: bool = False
    changed_tools: tuple[str, ...] = ()
    """The tools that were redefined or removed since the freeze. While there is one, no step can start."""
    cannot_approve: str | None = None
    """Why the caller's approval would be refused now, if it would."""


class CheckedPlan(PlanSnapshot):
    """The reply to a freeze or a validation."""

    issues: tuple[Issue, ...]


class View(Record, kw_only=True):
    position: int = 0


class PlanOptions(View):
    """What a plan may name. A `*` in a tenant or a workspace stands for any text. Each list has at most 1,000."""

    tenants: tuple[str, ...]
    workspaces: tuple[str, ...]
    """Those that the gates allow."""
    served_workspaces: tuple[str, ...]
    """The allowed ones in which a healthy worker runs plans now."""
    models: tuple[str, ...]
    """Empty if the operator has listed none. A plan may then name any."""
    cells: tuple[str, ...]
    jexl_transforms: tuple[str, ...]
    executors: tuple[str, ...] = ()
    """For agent nodes: those that the gates allow and a healthy worker offers in an allowed workspace."""


class Limit(Record):
    """Something that bounds what a plan's calls can do, or the lack of it, in words."""

    text: str
    node: str | None = None
    warning: bool = False


class PlanDocument(View):
    """What a reviewer reads, with the digest and authority set that approving it must name."""

    content: Content
    digest: str
    authority_set: tuple[Claim, ...]
    issues: tuple[Issue, ...]
    prose: str
    mermaid: str
    review_reason: str | None
    unknown_effects: tuple[str, ...] = ()
    """The tools that it calls which declare no authority, and so may do anything."""
    limits: tuple[Limit, ...] = ()
    running_order: tuple[str, ...] = ()
    """The nodes' ids, in the order in which the prose numbers them."""


class PastReview(Record):
    review: Review
    revision: int
    reason: str
    changes: tuple[str, ...]
    """What changed between this review and the next one, or else now: a line for each change."""


class ReviewPage(View):
    reviews: tuple[PastReview, ...]
    next_cursor: int | None


class Excerpt(View):
    """Some nodes in full, with their edges, neighbours and issues. It is also the reply to an edit."""

    revision: int
    nodes: tuple[Node, ...]
    edges: tuple[Edge, ...]
    neighbours: tuple[str, ...]
    issues: tuple[Issue, ...]


class OutlineEntry(Record):
    phase: str | None
    node: str
    kind: Kind
    tool: str | None
    successors: tuple[str, ...]
    issues: int


class Outline(View):
    revision: int
    entries: tuple[OutlineEntry, ...]


class Difference(Record):
    change: Literal["added", "removed", "changed"]
    path: tuple[str, ...]
    before: Json = None
    after: Json = None


class PlanDiff(View):
    from_revision: int
    to_revision: int
    differences: tuple[Difference, ...]


class OpPage(View):
    ops: tuple[Op, ...]
    next_cursor: int | None


class FrameResult(Record):
    node: str
    key: str
    """The node and its route."""
    status: FrameStatus
    output: Output | None
    failure: FailureCode | None
    error: str | None
    item: int | None = None
    """For one call of a `forEach`, its index in the list."""


class ResultPage(View):
    results: tuple[FrameResult, ...]
    next_cursor: int | None
    run_id: str


class HistoryPage(View):
    prose: str
    next_cursor: int | None
