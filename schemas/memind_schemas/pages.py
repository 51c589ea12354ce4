"""The queries that reads take, and the pages of snapshots and events that they return."""

from collections.abc import Callable, Sequence
from datetime import datetime
from itertools import accumulate, takewhile
from typing import Annotated, Any, Literal, TypeVar

from msgspec import Meta, field

from memind_schemas.base import Record, Request
from memind_schemas.fields import Count, Id, Label
from memind_schemas.jobs import JobSnapshot, JobStatus
from memind_schemas.plan.replies import PlanState, PlanSummary
from memind_schemas.runs import RunSnapshot, RunStatus

T = TypeVar("T")

Consistency = Literal["strong", "eventual"]
DEFAULT_PAGE_SIZE = 100
MAX_PAGE_SIZE = 1000
PAGE_BYTES = 4 * 2**20
"""A page ends once it holds this many bytes, whatever its limit."""


def first_page(items: Sequence[T], size_of: Callable[[T], int]) -> Sequence[T]:
    """The leading items, up to the one that reaches `PAGE_BYTES`."""
    totals = accumulate(map(size_of, items), initial=0)
    return items[: sum(1 for _ in takewhile(lambda total: total < PAGE_BYTES, totals))]


class Query(Request, kw_only=True):
    consistency: Consistency = "strong"


class PageQuery(Query, kw_only=True):
    after: Count | None = None
    limit: Annotated[int, Meta(ge=1, le=MAX_PAGE_SIZE)] = DEFAULT_PAGE_SIZE


class Page(Record, kw_only=True):
    next_cursor: int | None
    """Pass it as `after` to get the next page. Null on the last page."""


class GetRun(Query):
    run_id: Id


class ListRuns(PageQuery):
    """List runs, newest first. An observe-only run has no tenant, workspace or executor."""

    status: RunStatus | None = None
    task_type: Label | None = None
    tenant_id: Id | None = None
    workspace: Label | None = None
    executor: Label | None = None
    reason: Label | None = None
    """Why the run ended or halted, such as `verify_failed`."""
    since: Annotated[datetime, Meta(tz=True)] | None = None
    """Only runs that were created at this time or later."""
    until: Annotated[datetime, Meta(tz=True)] | None = None
    """Only runs that were created before this time."""


class RunPage(Page):
    runs: list[RunSnapshot]
    position: int


class ListRunEvents(PageQuery):
    """List a run's events, oldest first. The cursor is an event's `sequence`."""

    run_id: Id


class GetJob(Query):
    job_id: Id


class ListJobs(PageQuery):
    """List jobs, newest first."""

    status: JobStatus | None = None
    run_id: Id | None = None


class JobPage(Page):
    jobs: list[JobSnapshot]
    position: int


class ListJobEvents(PageQuery):
    """List a job's events, oldest first. The cursor is an event's `sequence`."""

    job_id: Id


class GetExecution(Query):
    """Get the state of a plan run: each node's status, and the frames that block the run."""

    run_id: Id


class ListExecutionEvents(PageQuery):
    """List the events of a plan run's steps, oldest first. The cursor is an event's `sequence`."""

    run_id: Id


class GetPlanSummary(Query):
    plan_id: Label


class ListPlans(PageQuery):
    """List plans, newest first."""

    stage: PlanState | None = field(default=None, name="state")
    run_id: Id | None = None


class PlanPage(Page):
    plans: list[PlanSummary]
    position: int


class ListPlanEvents(PageQuery):
    """List a plan's events, oldest first. The cursor is an event's `sequence`."""

    plan_id: Label


class GetRouting(Query):
    """Get the current routing. It includes the user allowlist, so that Portal can evaluate it locally."""


class ListRoutingEvents(PageQuery):
    """List every change to routing and to the gate settings, oldest first."""


class GetFleet(Query):
    """List the workers seen in the last day, by id, and the workspaces that are held."""

    after: Id | None = None


class PublicEvent(Record, omit_defaults=True):
    """An event without its private body."""

    version: Literal["orchestrator-event-v1", "executor-job-event-v1"]
    event_id: str
    sequence: int
    position: int
    type: str
    timestamp: datetime
    actor: str
    data: dict[str, Any]
    stream: str | None = None
    """What the event is about, as `<kind>/<key>`."""
    run_id: str | None = None
    job_id: str | None = None


class EventPage(Page):
    events: list[PublicEvent]
