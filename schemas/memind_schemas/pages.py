"""What reads take and return: queries, and pages of snapshots and events."""

from datetime import datetime
from typing import Annotated, Any, Literal

from msgspec import Meta, field

from memind_schemas.base import Record, Request
from memind_schemas.fields import Count, Id, Label
from memind_schemas.jobs import JobSnapshot, JobStatus
from memind_schemas.plan.replies import PlanState, PlanSummary
from memind_schemas.runs import RunSnapshot, RunStatus

Consistency = Literal["strong", "eventual"]
DEFAULT_PAGE_SIZE = 100
MAX_PAGE_SIZE = 1000


class Query(Request, kw_only=True):
    consistency: Consistency = "strong"


class PageQuery(Query, kw_only=True):
    after: Count | None = None
    limit: Annotated[int, Meta(ge=1, le=MAX_PAGE_SIZE)] = DEFAULT_PAGE_SIZE


class Page(Record, kw_only=True):
    next_cursor: int | None
    """Pass it as `after` for the next page. Null on the last one."""


class GetRun(Query):
    run_id: Id


class ListRuns(PageQuery):
    """Runs, newest first."""

    status: RunStatus | None = None
    task_type: Label | None = None


class RunPage(Page):
    runs: list[RunSnapshot]
    position: int


class ListRunEvents(PageQuery):
    """A run's events, oldest first. The cursor is an event's `sequence`."""

    run_id: Id


class GetJob(Query):
    job_id: Id


class ListJobs(PageQuery):
    """Jobs, newest first."""

    status: JobStatus | None = None
    run_id: Id | None = None


class JobPage(Page):
    jobs: list[JobSnapshot]
    position: int


class ListJobEvents(PageQuery):
    """A job's events, oldest first. The cursor is an event's `sequence`."""

    job_id: Id


class GetExecution(Query):
    """How far a plan run has come: each node's status, and the frames that block it."""

    run_id: Id


class ListExecutionEvents(PageQuery):
    """A plan run's steps as events, oldest first. The cursor is an event's `sequence`."""

    run_id: Id


class GetPlanSummary(Query):
    plan_id: Label


class ListPlans(PageQuery):
    """Plans, newest first."""

    stage: PlanState | None = field(default=None, name="state")


class PlanPage(Page):
    plans: list[PlanSummary]
    position: int


class ListPlanEvents(PageQuery):
    """A plan's events, oldest first. The cursor is an event's `sequence`."""

    plan_id: Label


class GetRouting(Query):
    """The configuration in force, user allowlist included, so that Portal can evaluate it locally."""


class ListRoutingEvents(PageQuery):
    """Every change to routing and to the gates' settings, oldest first."""


class GetFleet(Query):
    """The workers heard from in the last day, and the workspaces that are held."""


class PublicEvent(Record, omit_defaults=True):
    version: Literal["orchestrator-event-v1", "executor-job-event-v1"]
    event_id: str
    sequence: int
    position: int
    type: str
    timestamp: datetime
    actor: str
    data: dict[str, Any]
    run_id: str | None = None
    job_id: str | None = None


class EventPage(Page):
    events: list[PublicEvent]
