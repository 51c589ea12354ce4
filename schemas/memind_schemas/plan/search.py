"""Finds plans by how far they have got, and by text."""

from typing import Literal

from memind_schemas.base import Record
from memind_schemas.fields import Id, Label
from memind_schemas.pages import Page, PageQuery
from memind_schemas.plan.graph import Target
from memind_schemas.plan.replies import PlanSummary

Progress = Literal[
    "draft",
    "rejected",
    "awaiting_review",
    "approved",
    "expired",
    "in_progress",
    "halted",
    "succeeded",
    "failed",
    "cancelled",
    "declined",
    "run_deleted",
]
"""A plan's state, refined by its review and its run."""

ProgressFilter = Literal[Progress, "needs_attention", "ended"]
PROGRESS_GROUPS: dict[ProgressFilter, tuple[Progress, ...]] = {
    "needs_attention": ("awaiting_review", "expired", "halted"),
    "ended": ("succeeded", "failed", "cancelled", "declined", "run_deleted"),
}


class FindPlans(PageQuery):
    """Find plans, newest first. `text` is a part of the id, in any case."""

    progress: ProgressFilter | None = None
    text: Id | None = None
    plan_id: Label | None = None


class FindPlanBriefs(FindPlans):
    """Find plans, with what each is for. `text` may also be a part of the request, tenant or workspace.

    A page ends early if the search takes long, so even an empty one may have a `nextCursor`.
    """


class Brief(Record):
    target: Target
    request: str | None
    """The start of what its author was asked for."""


class FoundPlan(Record):
    plan: PlanSummary
    progress: Progress
    brief: Brief | None = None


class FoundPlans(Page):
    plans: list[FoundPlan]
