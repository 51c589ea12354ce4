"""What the plan and review commands answer with. Only the snapshot is free of private content."""

from datetime import datetime
from typing import Literal

from memind_schemas.base import Record
from memind_schemas.plan.authority import Claim
from memind_schemas.plan.content import Content, Lineage
from memind_schemas.plan.graph import Edge, Kind, Node
from memind_schemas.plan.issues import Issue
from memind_schemas.plan.values import Json

PlanState = Literal["editable", "reviewable", "executable"]


class Review(Record):
    disposition: Literal["approved", "rejected"]
    digest: str
    decided_by: str
    decided_at: datetime


class PlanSnapshot(Record):
    plan_id: str
    state: PlanState
    revision: int
    digest: str | None
    """Set while the plan is frozen."""
    review: Review | None
    run_id: str | None
    lineage: Lineage | None
    created_at: datetime
    updated_at: datetime
    position: int


class CheckedPlan(PlanSnapshot):
    """The reply to a freeze or a validation."""

    issues: tuple[Issue, ...]


class PlanDocument(Record):
    """What a reviewer reads, with the digest and authority set that approving it must name."""

    content: Content
    digest: str
    authority_set: tuple[Claim, ...]
    issues: tuple[Issue, ...]
    prose: str
    mermaid: str
    review_reason: str | None


class Excerpt(Record):
    """Some nodes in full, with their surroundings. It is also the reply to an edit."""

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


class Outline(Record):
    revision: int
    entries: tuple[OutlineEntry, ...]


class Difference(Record):
    change: Literal["added", "removed", "changed"]
    path: tuple[str, ...]
    before: Json = None
    after: Json = None


class PlanDiff(Record):
    from_revision: int
    to_revision: int
    differences: tuple[Difference, ...]
