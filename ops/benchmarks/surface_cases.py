"""What the `surface` suite sends for each command, read and verb, and what it leaves out."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, NamedTuple

import msgspec

from memind_schemas import (
    audit,
    erasure,
    metrics,
    pages,
    people,
    portal,
    reads,
    routing,
    runs,
    search,
    workers,
)
from memind_schemas.plan import requests as plan
from memind_schemas.plan.catalogue import GetCatalogue
from memind_schemas.plan.graph import Target
from memind_schemas.plan.ops import Edit, SetNodePhase
from ops import portal_events
from ops.benchmarks.surface_fixture import EXECUTORS, SurfaceFixture, lease
from ops.harness import new_id


class Case(NamedTuple):
    large: str
    """What the large input is, besides the filled store."""
    make: Callable[..., Any]
    """The request, the query or the arguments, from the scene and whatever `given` returned."""
    given: Callable[[SurfaceFixture], Awaitable[Any]] | None = None
    """Made afresh for each sample, outside the time."""


STORE = ""
BRIEF = "a 256 KiB instruction"
JOB = "a job of 100 reports"
RUN = "a run of 100 observations"
BLOB = "8 MiB"
BACKLOG = "256 jobs"
USERS = "10,000 users"
PLAN = "1,024 nodes"
TOOLS = "1,000 tools"
PAGE = "1,000 items"
LOG = "the whole log"
DAY = "20,000 samples"


def _limit(s: SurfaceFixture) -> int:
    return s.pick(10, pages.MAX_PAGE_SIZE)


def _edits(s: SurfaceFixture, draft: Any) -> plan.EditPlan:
    edits = tuple(Edit(new_id(), SetNodePhase(node.id, "moved")) for node in s.plan().nodes)
    return plan.EditPlan(draft.plan_id, edits)


def _upload(s: SurfaceFixture, job: Any) -> Callable[[], Awaitable[object]]:
    return partial(s.worker.upload_artifact, workers.Lease(*lease(job)), "log", "text/plain", s.artifact())


def _download(s: SurfaceFixture, job: Any) -> Callable[[], Awaitable[object]]:
    return partial(s.worker.fetch_input, workers.Lease(*lease(job)), s.job.artifacts[0])


async def _new_routing(s: SurfaceFixture) -> int:
    return (await s.admin.set_routing(await s.routing())).version


async def _head(s: SurfaceFixture) -> int:
    await s.admin.record_portal_event(_portal_event(s))
    return (await s.admin.audit_head()).position


def _portal_event(s: SurfaceFixture) -> portal.PortalEvent:
    return msgspec.convert(portal_events.sample(new_id()), portal.PortalEvent)


def _of_the_plan(request: Callable[..., Any], *more: object) -> Case:
    return Case(PLAN, lambda s: request(s.plan_id, *more))


# A command without a route is one that the api sends. Its case makes the call that causes it.
COMMANDS = {
    "run.start": Case(BRIEF, SurfaceFixture.start),
    "run.observe-validation": Case(
        "256 checks", lambda s, run: s.observation(run.run_id), SurfaceFixture.queued
    ),
    "run.resume": Case(PLAN, lambda s, run: runs.ResumeRun(run.run_id), SurfaceFixture.resolved),
    "run.cancel": Case(BRIEF, lambda s, run: runs.CancelRun(run.run_id), SurfaceFixture.queued),
    "run.withdraw": Case(BRIEF, lambda s, run: runs.WithdrawRun(run.run_id), SurfaceFixture.queued),
    "run.wait": Case(RUN, lambda s: runs.WaitForRun(s.run.run_id)),
    "run.delete": Case(RUN, lambda s, run: erasure.DeleteRun(run.run_id), SurfaceFixture.finished),
    "run.resolve": Case(
        PLAN, lambda s, run: plan.ResolveCall(run.run_id, 1, 1, "skip"), SurfaceFixture.halted
    ),
    "worker.heartbeat": Case(
        BACKLOG, lambda s, held: workers.Heartbeat("bench", EXECUTORS, held), SurfaceFixture.leases
    ),
    "worker.claim": Case(
        BACKLOG,
        lambda s, names: workers.ClaimJobs("bench", new_id(), EXECUTORS, 256, 0, names),
        SurfaceFixture.backlog,
    ),
    "worker.start": Case(BRIEF, lambda s, job: workers.StartJob(*lease(job)), SurfaceFixture.leased),
    "worker.progress": Case(
        JOB, lambda s, job: workers.ReportProgress(*lease(job), 100), SurfaceFixture.started
    ),
    "worker.complete": Case(
        JOB, lambda s, job: workers.CompleteJob(*lease(job), "succeeded"), SurfaceFixture.started
    ),
    "worker.attach": Case(BLOB, _upload, SurfaceFixture.started),
    "worker.find-input": Case(BLOB, _download, SurfaceFixture.with_input),
    "worker.confirm-stopped": Case(JOB, lambda s, hold: workers.ReleaseWorkspace(*hold), SurfaceFixture.held),
    "workspace.release": Case(JOB, lambda s, hold: workers.ReleaseWorkspace(*hold), SurfaceFixture.held),
    "portal.record": Case(STORE, _portal_event),
    "portal.acknowledge": Case(STORE, lambda s, head: portal.AcknowledgeEvidence(head), _head),
    "routing.set": Case(USERS, lambda s, request: request, SurfaceFixture.routing),
    "routing.rollback": Case(USERS, lambda s, now: routing.RollBackRouting(now, now - 1), _new_routing),
    "routing.stop": Case(BACKLOG, lambda s, _: routing.StopExecution(), SurfaceFixture.backlog),
    "token.issue": Case(STORE, lambda s: people.IssueToken(f"p{new_id()}", "auditor", "0" * 64)),
    "token.revoke": Case(STORE, lambda s, name: people.RevokeToken(name), SurfaceFixture.person),
    "plan.create": Case(PLAN, SurfaceFixture.plan),
    "plan.instantiate": Case(PLAN, lambda s: plan.InstantiatePlan(new_id(), Target("t1", "w"), "line")),
    "plan.clone": Case(PLAN, lambda s: plan.ClonePlan(new_id(), s.plan_id)),
    "plan.edit": Case("1,024 edits", _edits, SurfaceFixture.draft),
    "plan.freeze": Case(PLAN, lambda s, it: plan.FreezePlan(it.plan_id), SurfaceFixture.draft),
    "plan.unfreeze": Case(
        PLAN, lambda s, it: plan.UnfreezePlan(it.plan_id, it.digest), SurfaceFixture.frozen
    ),
    "plan.validate": Case(PLAN, lambda s, it: plan.ValidatePlan(it.plan_id), SurfaceFixture.draft),
    "plan.get": _of_the_plan(plan.GetPlan),
    "plan.status": _of_the_plan(plan.GetPlanStatus),
    "plan.outline": _of_the_plan(plan.OutlinePlan),
    "plan.read": _of_the_plan(plan.ReadPlan, "work"),
    "plan.diff": _of_the_plan(plan.DiffPlan, 0),
    "plan.ops": _of_the_plan(plan.ListPlanOps),
    "plan.results": _of_the_plan(plan.ListPlanResults),
    "plan.history": _of_the_plan(plan.GetPlanHistory),
    "review.approve": Case(
        PLAN, lambda s, it: plan.ApprovePlan(it.plan_id, it.digest, ()), SurfaceFixture.frozen
    ),
    "review.reject": Case(
        PLAN, lambda s, it: plan.RejectPlan(it.plan_id, it.digest, "no"), SurfaceFixture.frozen
    ),
    "review.delete": Case(PLAN, lambda s, it: plan.DeletePlan(it.plan_id), SurfaceFixture.approved),
    "plan.catalogue": Case(TOOLS, lambda s: GetCatalogue()),
    "catalogue.update": Case(TOOLS, SurfaceFixture.catalogue),
    # Last, since it erases what the others look at.
    "run.purge": Case(
        "500 runs", lambda s, _: erasure.PurgeRuns(0, apply=True), SurfaceFixture.finished_bare
    ),
}


def _page(query: Callable[..., Any]) -> Case:
    return Case(PAGE, lambda s: query(limit=_limit(s)))


READS = {
    reads.LIST_RUNS: _page(pages.ListRuns),
    reads.GET_RUN: Case(RUN, lambda s: pages.GetRun(s.run.run_id)),
    reads.RUN_EVENTS: Case(RUN, lambda s: pages.ListRunEvents(s.run.run_id, limit=1000)),
    reads.LIST_JOBS: _page(pages.ListJobs),
    reads.GET_JOB: Case(JOB, lambda s: pages.GetJob(s.job.job_id)),
    reads.JOB_EVENTS: Case(JOB, lambda s: pages.ListJobEvents(s.job.job_id, limit=1000)),
    reads.FIND_RUNS: _page(partial(search.FindRuns, prefix="s")),
    reads.FIND_JOBS: _page(partial(search.FindJobs, prefix="s")),
    reads.GET_FLEET: Case("1,000 workers", lambda s: pages.GetFleet()),
    reads.GET_STATUS: Case("1,000 workers", lambda s: reads.GET_STATUS.query()),
    reads.GET_ROUTING: Case(USERS, lambda s: pages.GetRouting()),
    reads.ROUTING_EVENTS: _page(pages.ListRoutingEvents),
    reads.SHADOW_METRICS: Case(DAY, lambda s: metrics.GetShadowMetrics()),
    reads.DRY_RUN_METRICS: Case(DAY, lambda s: metrics.GetDryRunMetrics()),
    reads.CANARY_METRICS: Case(DAY, lambda s: metrics.GetCanaryMetrics()),
    reads.CANARY_READINESS: Case(DAY, lambda s: reads.CANARY_READINESS.query()),
    reads.REFUSED_EVENTS: _page(metrics.ListRefusedEvents),
    reads.AUDIT_HEAD: Case(STORE, lambda s: audit.GetHead(s.run.created_at)),
    reads.AUDIT_EVENTS: _page(audit.ListAuditEvents),
    reads.REPLAY_RUN: Case(PLAN, lambda s: audit.ReplayRun(s.plan_run.run_id)),
    reads.LIST_PEOPLE: Case("1,000 people", lambda s: people.ListPeople()),
    reads.LIST_PLANS: _page(pages.ListPlans),
    reads.PLAN_SUMMARY: _of_the_plan(pages.GetPlanSummary),
    reads.PLAN_EVENTS: _of_the_plan(partial(pages.ListPlanEvents, limit=1000)),
    reads.GET_EXECUTION: Case(PLAN, lambda s: pages.GetExecution(s.plan_run.run_id)),
    reads.EXECUTION_EVENTS: Case(PAGE, lambda s: pages.ListExecutionEvents(s.plan_run.run_id, limit=1000)),
}


def _bare(large: str, *arguments: object) -> Case:
    return Case(large, lambda s: arguments)


def _samples(s: SurfaceFixture) -> list[object]:
    return [s.file([portal_events.sample(new_id()) for _ in range(s.pick(1, 10_000))], "lines")]


_LISTED = Case(PAGE, lambda s: ["--limit", _limit(s)])
_THE_RUN = Case(RUN, lambda s: [s.run.run_id])

VERBS = {
    "runs start": Case(BRIEF, lambda s: ["--file", s.file(s.start())]),
    "runs list": _LISTED,
    "runs show": _THE_RUN,
    "runs events": _THE_RUN,
    "runs wait": _THE_RUN,
    "runs cancel": Case(BRIEF, lambda s, run: [run.run_id], SurfaceFixture.queued),
    "runs withdraw": Case(BRIEF, lambda s, run: [run.run_id], SurfaceFixture.queued),
    "runs resume": Case(PLAN, lambda s, run: [run.run_id], SurfaceFixture.resolved),
    "runs delete": Case(RUN, lambda s, run: [run.run_id], SurfaceFixture.finished),
    "runs purge": _bare("counting 50,000 runs", "--older-than-days", 0),
    "jobs list": _LISTED,
    "jobs show": Case(JOB, lambda s: [s.job.job_id]),
    "jobs events": Case(JOB, lambda s: [s.job.job_id, "--limit", 1000]),
    "jobs artifact": Case(BLOB, lambda s: [s.job.job_id, "log"]),
    "workers list": _bare("1,000 workers"),
    "workers release": Case(JOB, lambda s, hold: hold[:1], SurfaceFixture.held),
    "routing show": _bare(USERS),
    "routing set": Case(USERS, lambda s: ["--workflow", runs.CODE_RUN, "--workflow", new_id()]),
    "routing history": _LISTED,
    "routing rollback": Case(USERS, lambda s, now: [now - 1], _new_routing),
    "stop": Case(BACKLOG, lambda s, _: [], SurfaceFixture.backlog),
    "ingest": Case("10,000 events", _samples),
    "shadow metrics": _bare(DAY, "--series"),
    "shadow dry-run": _bare(DAY),
    "shadow canary": _bare(DAY),
    "shadow refused": _LISTED,
    "shadow acknowledge": Case(STORE, lambda s, head: [head], _head),
    "readiness": _bare(DAY),
    "plans create": Case(f"{PLAN}, in YAML", lambda s: [s.file(s.plan(), "yaml")]),
    "plans clone": Case(PLAN, lambda s: [s.plan_id, new_id()]),
    "plans list": _LISTED,
    "plans show": Case(PLAN, lambda s: [s.plan_id]),
    "plans status": Case(PLAN, lambda s: [s.plan_id]),
    "plans diff": Case(PLAN, lambda s: [s.plan_id, 0]),
    "plans freeze": Case(PLAN, lambda s, it: [it.plan_id], SurfaceFixture.draft),
    "plans unfreeze": Case(PLAN, lambda s, it: [it.plan_id], SurfaceFixture.frozen),
    "plans approve": Case(PLAN, lambda s, it: [it.plan_id, "--digest", it.digest], SurfaceFixture.frozen),
    "plans reject": Case(PLAN, lambda s, it: [it.plan_id, "--reason", "no"], SurfaceFixture.frozen),
    "plans delete": Case(PLAN, lambda s, it: [it.plan_id], SurfaceFixture.approved),
    "plans run": Case(PLAN, lambda s, it: [it.plan_id, "--user", "u1", "--no-wait"], SurfaceFixture.approved),
    "plans resume": Case(PLAN, lambda s, run: [run.run_id, "--no-wait"], SurfaceFixture.resolved),
    "plans resolve": Case(PLAN, lambda s, run: [run.run_id, "skip"], SurfaceFixture.halted),
    "catalogue show": _bare(TOOLS),
    "catalogue import": Case(
        f"one tool, into {TOOLS}", lambda s, file: ["-c", file], SurfaceFixture.worker_file
    ),
    "catalogue update": Case(TOOLS, lambda s: [s.file(s.catalogue())]),
    "tokens issue": Case(STORE, lambda s: [f"p{new_id()}", "--role", "auditor"]),
    "tokens list": _bare("1,000 people"),
    "tokens revoke": Case(STORE, lambda s, name: [name], SurfaceFixture.person),
    "audit head": _bare(STORE),
    "audit export": Case(LOG, lambda s: ["-o", s.new_path()]),
    "audit verify": _bare(LOG),
    "audit replay": Case(PLAN, lambda s: [s.plan_run.run_id]),
    "projections status": _bare(STORE),
    "projections check": _bare(LOG),
    "projections rebuild": _bare(LOG, "all"),
    "backup": Case(LOG, lambda s: [s.new_path()]),
    "restore": Case(LOG, lambda s, file: [file, "--data-dir", s.new_path()], SurfaceFixture.backed_up),
    "broker-config": _bare(STORE),
    "doctor": _bare(STORE),
}

NOT_TIMED = {
    "they run until stopped": ("up", "engine", "api", "projector", "worker", "mcp"),
    "they print a stream until stopped": ("runs watch", "jobs watch"),
}
