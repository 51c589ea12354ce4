"""The table of reads. It drives the api's routes and the client."""

from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar

from memind_schemas import audit, canary, gates, metrics, pages, people, restore, rollout
from memind_schemas.commands import ReplyT
from memind_schemas.event_feed import FeedPage, ListEvents
from memind_schemas.jobs import JobSnapshot
from memind_schemas.plan.execution import ExecutionSnapshot
from memind_schemas.plan.replies import PlanSummary
from memind_schemas.plan.search import FindPlanBriefs, FindPlans, FoundPlans
from memind_schemas.readiness import GetReadiness, Readiness
from memind_schemas.roles import Role
from memind_schemas.routing import RoutingSnapshot
from memind_schemas.runs import RunSnapshot
from memind_schemas.search import FindJobs, FindRuns, FoundJobs, FoundRuns
from memind_schemas.status import GetStatus, Status
from memind_schemas.users import ListUserRuns
from memind_schemas.webhooks import ListWebhooks, Webhooks
from memind_schemas.workers import Fleet

QueryT = TypeVar("QueryT", bound=pages.Query)


@dataclass(frozen=True)
class Read(Generic[QueryT, ReplyT]):
    """Describes one read's route: its query and reply types, and the role that may call it."""

    path: str
    query: type[QueryT]
    reply: type[ReplyT]
    role: Role
    projection: str | None
    """The read model that must catch up with the log before the api answers."""
    method: Literal["GET", "POST"] = "GET"
    """With POST the query is the JSON body, which keeps a private value out of URLs and the logs that hold them."""


LIST_RUNS = Read("/v1/runs", pages.ListRuns, pages.RunPage, "reader", "runs")
USER_RUNS = Read("/v1/users/runs", ListUserRuns, pages.RunPage, "admin", "runs", "POST")
GET_RUN = Read("/v1/runs/{runId}", pages.GetRun, RunSnapshot, "reader", "runs")
RUN_EVENTS = Read("/v1/runs/{runId}/events", pages.ListRunEvents, pages.EventPage, "reader", "runs")
LIST_JOBS = Read("/v1/executor-jobs", pages.ListJobs, pages.JobPage, "reader", "jobs")
GET_JOB = Read("/v1/executor-jobs/{jobId}", pages.GetJob, JobSnapshot, "reader", "jobs")
JOB_EVENTS = Read("/v1/executor-jobs/{jobId}/events", pages.ListJobEvents, pages.EventPage, "reader", "jobs")
GET_FLEET = Read("/v1/workers", pages.GetFleet, Fleet, "reader", None)
GET_ROUTING = Read("/v1/routing", pages.GetRouting, RoutingSnapshot, "service", "routing")
ROUTING_EVENTS = Read("/v1/routing/events", pages.ListRoutingEvents, pages.EventPage, "reader", None)
GET_GATES = Read("/v1/gates", gates.GetGates, gates.GatesSnapshot, "service", None)
RUNS_IN_DOUBT = Read("/v1/restore/runs", restore.ListRunsInDoubt, restore.DoubtPage, "reader", None)
ROLLOUT_STATUS = Read("/v1/rollout", rollout.GetRolloutStatus, rollout.RolloutStatus, "reader", "shadow")
ROLLOUT_EVENTS = Read("/v1/rollout/events", rollout.ListRolloutEvents, pages.EventPage, "reader", None)
SHADOW_METRICS = Read(
    "/v1/shadow-metrics", metrics.GetShadowMetrics, metrics.ShadowMetrics, "reader", "shadow"
)
DRY_RUN_METRICS = Read(
    "/v1/dry-run-metrics", metrics.GetDryRunMetrics, metrics.DryRunMetrics, "reader", "shadow"
)
CANARY_METRICS = Read(
    "/v1/canary-metrics", metrics.GetCanaryMetrics, metrics.CanaryMetrics, "reader", "shadow"
)
CANARY_VERDICT = Read("/v1/canary-verdict", canary.GetCanaryVerdict, canary.CanaryVerdict, "reader", "shadow")
REFUSED_EVENTS = Read(
    "/v1/portal-events/refused", metrics.ListRefusedEvents, metrics.RefusedPage, "reader", "readiness"
)
# It waits for the projectors itself, because one that lags should give "not ready" instead of an error.
CANARY_READINESS = Read("/v1/canary-readiness", GetReadiness, Readiness, "reader", None)

LIST_EVENTS = Read("/v1/events", ListEvents, FeedPage, "reader", None)

AUDIT_HEAD = Read("/v1/audit/head", audit.GetHead, audit.Anchor, "auditor", None)
AUDIT_EVENTS = Read("/v1/audit/events", audit.ListAuditEvents, audit.AuditPage, "auditor", None)
AUDIT_ROWS = Read("/v1/audit/rows", audit.ListAuditRows, audit.RowPage, "auditor", None)
REPLAY_RUN = Read("/v1/audit/runs/{runId}/replay", audit.ReplayRun, audit.Replay, "auditor", None)
LIST_PEOPLE = Read("/v1/people", people.ListPeople, people.People, "auditor", None)

GET_STATUS = Read("/v1/status", GetStatus, Status, "reader", None)
LIST_WEBHOOKS = Read("/v1/webhooks", ListWebhooks, Webhooks, "reader", None)
FIND_RUNS = Read("/v1/search/runs", FindRuns, FoundRuns, "reader", "runs")
FIND_JOBS = Read("/v1/search/executor-jobs", FindJobs, FoundJobs, "reader", "jobs")

LIST_PLANS = Read("/v1/plans", pages.ListPlans, pages.PlanPage, "plan_lister", "plans")
PLAN_SUMMARY = Read("/v1/plans/{planId}", pages.GetPlanSummary, PlanSummary, "plan_lister", "plans")
PLAN_EVENTS = Read("/v1/plans/{planId}/events", pages.ListPlanEvents, pages.EventPage, "plan_lister", "plans")
FIND_PLANS = Read("/v1/search/plans", FindPlans, FoundPlans, "plan_lister", "plans")
FIND_PLAN_BRIEFS = Read("/v1/search/plan-briefs", FindPlanBriefs, FoundPlans, "plan_reader", "plans")
GET_EXECUTION = Read("/v1/runs/{runId}/execution", pages.GetExecution, ExecutionSnapshot, "reader", "runs")
EXECUTION_EVENTS = Read(
    "/v1/runs/{runId}/execution/events", pages.ListExecutionEvents, pages.EventPage, "reader", "runs"
)


READS: tuple[Read[Any, Any], ...] = (
    LIST_RUNS,
    USER_RUNS,
    GET_RUN,
    RUN_EVENTS,
    LIST_JOBS,
    GET_JOB,
    JOB_EVENTS,
    GET_FLEET,
    GET_ROUTING,
    ROUTING_EVENTS,
    GET_GATES,
    RUNS_IN_DOUBT,
    ROLLOUT_STATUS,
    ROLLOUT_EVENTS,
    SHADOW_METRICS,
    DRY_RUN_METRICS,
    CANARY_METRICS,
    CANARY_VERDICT,
    REFUSED_EVENTS,
    CANARY_READINESS,
    LIST_EVENTS,
    AUDIT_HEAD,
    AUDIT_EVENTS,
    AUDIT_ROWS,
    REPLAY_RUN,
    LIST_PEOPLE,
    GET_STATUS,
    LIST_WEBHOOKS,
    FIND_RUNS,
    FIND_JOBS,
    LIST_PLANS,
    PLAN_SUMMARY,
    PLAN_EVENTS,
    FIND_PLANS,
    FIND_PLAN_BRIEFS,
    GET_EXECUTION,
    EXECUTION_EVENTS,
)
