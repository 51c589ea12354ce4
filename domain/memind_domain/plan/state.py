"""The state of a plan, folded from its events."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from msgspec.structs import replace

from memind_domain.log.stream import Stream, StreamKind
from memind_domain.plan.oplog import fold_ops
from memind_schemas.base import Record
from memind_schemas.codec import count_values, encode
from memind_schemas.erasure import Erased
from memind_schemas.errors import Refusal
from memind_schemas.plan.catalogue import Tool
from memind_schemas.plan.content import FORMAT, Content, Lineage
from memind_schemas.plan.events import (
    Frozen,
    Origin,
    PlanApprovalWithdrawn,
    PlanApproved,
    PlanCreated,
    PlanEdited,
    PlanEvent,
    PlanFrozen,
    PlanRejected,
    PlanRunClaimed,
    PlanRunReleased,
    PlanUnfrozen,
    ReviewNote,
)
from memind_schemas.plan.issues import Issue, PlanRefusal
from memind_schemas.plan.ops import Op
from memind_schemas.plan.replies import PlanSnapshot, PlanState, Review


class RecordedReview(Record):
    review: Review
    revision: int
    note: ReviewNote | None
    """None if only public parts were folded."""


class Plan(Record):
    """A plan's stage, its review, its run and the ops that make up its graph."""

    id: str
    revision: int
    lineage: Lineage | None
    state: PlanState = "editable"
    digest: str | None = None
    review: Review | None = None
    run_id: str | None = None
    run_ids: tuple[str, ...] = ()
    """Every run that it has had, including withdrawn ones."""
    reviews: tuple[RecordedReview, ...] = ()
    """Every decision on it, oldest first."""
    freezes: int = 0

    # The fields below come from the private parts of events, and are empty if only public parts were folded.
    origin: Origin | None = None
    ops: tuple[Op, ...] = ()
    """In the order they were recorded, so that a revision always names the same prefix."""
    ops_bytes: int = 0
    ops_values: int = 0
    frozen: Frozen | None = None

    @property
    def last_review(self) -> Review | None:
        return self.reviews[-1].review if self.reviews else None

    @property
    def review_reason(self) -> str | None:
        note = self.reviews[-1].note if self.review else None
        return note.reason if note else None


def evolve(plan: Plan | None, event: PlanEvent, time: datetime) -> Plan:
    if isinstance(event, PlanCreated):
        plan = Plan(event.plan_id, event.revision, event.lineage, origin=event.private or None)
        return _with_ops(plan, event.private.ops) if event.private else plan
    assert plan is not None
    match event:
        case PlanEdited():
            plan = replace(plan, revision=event.revision)
            return _with_ops(plan, event.private.ops) if event.private else plan
        case PlanFrozen():
            plan = replace(plan, review=None, freezes=plan.freezes + 1)
            return replace(plan, state="reviewable", digest=event.digest, frozen=event.private or None)
        case PlanUnfrozen():
            return replace(_unfrozen(plan), review=None)
        case PlanApproved():
            review = Review("approved", event.digest, event.decided_by, time, event.expires_at)
            return _reviewed(replace(plan, state="executable"), review, event.private or None)
        case PlanApprovalWithdrawn():
            review = Review("withdrawn", event.digest, event.decided_by, time)
            plan = plan if plan.run_id else replace(plan, state="reviewable")
            return _reviewed(plan, review, event.private or None)
        case PlanRejected():
            review = Review("rejected", event.digest, event.decided_by, time)
            return _unfrozen(_reviewed(plan, review, event.private or None))
        case PlanRunClaimed():
            return replace(plan, run_id=event.run_id, run_ids=(*plan.run_ids, event.run_id))
        case PlanRunReleased():
            return replace(plan, run_id=None)


KIND = StreamKind[Plan, PlanEvent]("plan", evolve)
stream_of = KIND.stream_of


def _with_ops(plan: Plan, ops: tuple[Op, ...]) -> Plan:
    encoded = encode(ops)
    size, values = plan.ops_bytes + len(encoded), plan.ops_values + count_values(encoded)
    return replace(plan, ops=plan.ops + ops, ops_bytes=size, ops_values=values)


def _unfrozen(plan: Plan) -> Plan:
    return replace(plan, state="editable", digest=None, frozen=None)


def _reviewed(plan: Plan, review: Review, note: ReviewNote | None) -> Plan:
    # A second rejection finds the plan editable, and its author may have edited it since the first.
    revision = plan.reviews[-1].revision if plan.state == "editable" else plan.revision
    return replace(plan, review=review, reviews=(*plan.reviews, RecordedReview(review, revision, note)))


def unless_deleted(stream: Stream[Any] | None) -> Stream[Plan] | None:
    if stream and isinstance(stream.state, Erased):
        raise Refusal("run_deleted", "planId: this plan was deleted, and its id cannot be used again")
    return stream


def existing(stream: Stream[Any] | None) -> Stream[Plan]:
    if found := unless_deleted(stream):
        return found
    raise Refusal("not_found", "planId: no plan has this id")


def ops_at(plan: Plan, revision: int | None) -> tuple[Op, ...]:
    if revision is not None and revision > plan.revision:
        raise PlanRefusal("unknown_revision", f"the plan has revisions 0 to {plan.revision}")
    return plan.ops[:revision]


def content_at(
    plan: Plan, tools: Mapping[str, Tool], revision: int | None = None
) -> tuple[Content, list[Issue]]:
    """The plan's content at a revision, and the issues from folding its ops.

    A frozen plan keeps the tool definitions that it was frozen with.
    """
    assert plan.origin is not None
    ops = ops_at(plan, revision)
    graph, op_issues = fold_ops(plan.origin.target, ops)
    if plan.frozen and len(ops) == plan.revision:
        return plan.frozen.content, op_issues
    named = (node.definition.get("tool") for node in graph.nodes if node.kind == "call")
    used = sorted({name for name in named if isinstance(name, str) and name in tools})
    definitions = tuple(tools[name] for name in used)
    return Content(plan.id, len(ops), graph, plan.origin.provenance, definitions, FORMAT), op_issues


def snapshot(stream: Stream[Plan]) -> PlanSnapshot:
    plan = stream.state
    return PlanSnapshot(
        plan_id=plan.id,
        state=plan.state,
        revision=plan.revision,
        digest=plan.digest,
        review=plan.review,
        last_review=plan.last_review,
        run_id=plan.run_id,
        lineage=plan.lineage,
        created_at=stream.created_at,
        updated_at=stream.updated_at,
        position=stream.position,
    )
