"""What the `surface` suite sends for each command, read and verb, and what it leaves out."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, NamedTuple

import msgspec

from memind_domain.webhooks import registry
from memind_schemas import (
    audit,
    canary,
    commands,
    erasure,
    gates,
    metrics,
    pages,
    people,
    portal,
    reads,
    restore,
    rollout,
    routing,
    runs,
    search,
    users,
    webhooks,
    workers,
)
from memind_schemas.output import OutputBatch
from memind_schemas.plan import requests as plan
from memind_schemas.plan.catalogue import GetCatalogue
from memind_schemas.plan.graph import Target
from memind_schemas.plan.ops import Edit, SetNodePhase
from ops import portal_events
from ops.benchmarks.surface_fixture import EXECUTORS, SurfaceFixture, lease
from ops.harness import new_id


class Case(NamedTuple):
    """How to time one command, read or verb."""

    large: str
    """What the large input is, besides the filled store."""
    make: Callable[..., Any]
    """Builds the request, the query or the arguments from the fixture (`f` below) and the result of `given`."""
    given: Callable[[SurfaceFixture], Awaitable[Any]] | None = None
    """Set-up that runs before each sample, and is not timed."""


STORE = ""
LONG_TASK = "a 256 KiB instruction"
REPORT = "a report of 500 files and 16,000 characters"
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


def _limit(f: SurfaceFixture) -> int:
    return f.pick(10, pages.MAX_PAGE_SIZE)


async def _user_with_a_run(f: SurfaceFixture) -> str:
    await f.finished(user=(user := new_id()))
    return user


def _edits(f: SurfaceFixture, draft: Any) -> plan.EditPlan:
    edits = tuple(Edit(new_id(), SetNodePhase(node.id, "moved")) for node in f.plan().nodes)
    return plan.EditPlan(draft.plan_id, edits)


async def _approval(f: SurfaceFixture) -> plan.ApprovePlan:
    read = await f.admin.get_plan((await f.frozen()).plan_id)
    return plan.ApprovePlan(read.content.plan_id, read.digest, read.authority_set, "", read.unknown_effects)


def _upload(f: SurfaceFixture, job: Any) -> Callable[[], Awaitable[object]]:
    return partial(f.worker.upload_artifact, workers.Lease(*lease(job)), "log", "text/plain", f.artifact())


def _append_output(f: SurfaceFixture, job: Any) -> Callable[[], Awaitable[object]]:
    return partial(f.worker.append_output, workers.Lease(*lease(job)), OutputBatch(0, "a line of output\n"))


def _download(f: SurfaceFixture, job: Any) -> Callable[[], Awaitable[object]]:
    return partial(f.worker.fetch_input, workers.Lease(*lease(job)), f.job.artifacts[0])


async def _gates_change(f: SurfaceFixture) -> gates.SetGates:
    users = ("*", *(new_id() for _ in range(f.pick(1, 9_999))))
    return gates.SetGates((await f.admin.get_gates()).version, "a benchmark", allowed_users=users)


async def _new_routing(f: SurfaceFixture) -> int:
    return (await f.admin.set_routing(await f.routing())).version


async def _before_rollout(f: SurfaceFixture) -> int:
    """End any rollout, and return the version of a routing from which one can start."""
    if (await f.admin.rollout_status()).rollout.state in ("running", "paused"):
        await f.admin.abort_rollout()
    return (await f.admin.set_routing(msgspec.structs.replace(await f.routing(), mode="canary"))).version


async def _running_rollout(f: SurfaceFixture) -> None:
    await f.admin.start_rollout(expected_version=await _before_rollout(f))


async def _paused_rollout(f: SurfaceFixture) -> None:
    await _running_rollout(f)
    await f.admin.pause_rollout()


async def _head(f: SurfaceFixture) -> int:
    await f.admin.record_portal_event(_portal_event(f))
    return (await f.admin.audit_head()).position


async def _no_webhook(f: SurfaceFixture) -> str:
    """Remove the webhook, and return an address for it: the stack's own, which accepts no message."""
    await f.admin.remove_webhook("bench")
    return f.bench.stack.setting("url")


async def _webhook(f: SurfaceFixture) -> None:
    await f.admin.add_webhook("bench", await _no_webhook(f), ["guard.tripped"])


def _add_webhook(f: SurfaceFixture, url: str) -> webhooks.AddWebhook:
    return webhooks.AddWebhook("bench", url, registry.secret(bytes(32)), ("guard.tripped",))


def _record_readiness(f: SurfaceFixture) -> Callable[[], Awaitable[object]]:
    return partial(f.admin.send, commands.RECORD_READINESS, webhooks.RecordReadiness(("sample_volume",)))


def _portal_event(f: SurfaceFixture) -> portal.PortalEvent:
    return msgspec.convert(portal_events.sample(new_id()), portal.PortalEvent)


def _of_the_plan(request: Callable[..., Any], *more: object) -> Case:
    return Case(PLAN, lambda f: request(f.plan_id, *more))


# A command without a route is one that the api sends. Its case makes the call that causes it.
COMMANDS = {
    "run.start": Case(LONG_TASK, SurfaceFixture.start),
    "run.observe-validation": Case(
        "256 checks", lambda f, run: f.observation(run.run_id), SurfaceFixture.queued
    ),
    "run.resume": Case(PLAN, lambda f, run: runs.ResumeRun(run.run_id), SurfaceFixture.resolved),
    "run.cancel": Case(LONG_TASK, lambda f, run: runs.CancelRun(run.run_id), SurfaceFixture.queued),
    "run.withdraw": Case(LONG_TASK, lambda f, run: runs.WithdrawRun(run.run_id), SurfaceFixture.queued),
    "run.settle": Case(LONG_TASK, lambda f, run: runs.SettleRun(run.run_id), SurfaceFixture.queued),
    "run.wait": Case(RUN, lambda f: runs.WaitForRun(f.run.run_id)),
    "run.result": Case(REPORT, lambda f, job: runs.GetResult(job.request.run_id), SurfaceFixture.committed),
    "run.delete": Case(RUN, lambda f, run: erasure.DeleteRun(run.run_id), SurfaceFixture.finished),
    "run.steps": Case(PLAN, lambda f, run: plan.ListRunSteps(run.run_id), SurfaceFixture.halted),
    "run.resolve": Case(
        PLAN, lambda f, run: plan.ResolveCall(run.run_id, 1, 1, "skip"), SurfaceFixture.halted
    ),
    "worker.heartbeat": Case(
        BACKLOG, lambda f, held: workers.Heartbeat("bench", EXECUTORS, held), SurfaceFixture.leases
    ),
    "worker.claim": Case(
        BACKLOG,
        lambda f, names: workers.ClaimJobs("bench", new_id(), EXECUTORS, 256, 0, names),
        SurfaceFixture.backlog,
    ),
    "worker.start": Case(LONG_TASK, lambda f, job: workers.StartJob(*lease(job)), SurfaceFixture.leased),
    "worker.progress": Case(
        JOB, lambda f, job: workers.ReportProgress(*lease(job), 100), SurfaceFixture.started
    ),
    "worker.complete": Case(
        JOB, lambda f, job: workers.CompleteJob(*lease(job), "succeeded"), SurfaceFixture.started
    ),
    "worker.commit": Case(REPORT, SurfaceFixture.commit, SurfaceFixture.started_on_copy),
    "worker.applied": Case(
        JOB, lambda f, job: workers.ReportApplied("bench", job.job_id, 1, True), SurfaceFixture.committed
    ),
    "worker.attempt-status": Case(JOB, lambda f: workers.GetAttemptStatus(f.job.job_id, 1)),
    "worker.attach": Case(BLOB, _upload, SurfaceFixture.started),
    "worker.check-lease": Case("", _append_output, SurfaceFixture.started),
    "worker.find-input": Case(BLOB, _download, SurfaceFixture.with_input),
    "worker.confirm-stopped": Case(JOB, lambda f, hold: workers.ReleaseWorkspace(*hold), SurfaceFixture.held),
    "workspace.release": Case(JOB, lambda f, hold: workers.ReleaseWorkspace(*hold), SurfaceFixture.held),
    "portal.record": Case(STORE, _portal_event),
    "portal.acknowledge": Case(STORE, lambda f, head: portal.AcknowledgeEvidence(head), _head),
    "routing.set": Case(USERS, lambda f, request: request, SurfaceFixture.routing),
    "routing.rollback": Case(USERS, lambda f, now: routing.RollBackRouting(now, now - 1), _new_routing),
    "gates.set": Case(USERS, lambda f, request: request, _gates_change),
    "restore.finish": Case(STORE, lambda f: restore.FinishRestore("a benchmark")),
    "routing.stop": Case(BACKLOG, lambda f, _: routing.StopExecution(), SurfaceFixture.backlog),
    "guard.reopen": Case(STORE, lambda f: canary.ReopenGuard(new_id(), 0, "timing")),
    "rollout.start": Case(USERS, lambda f, now: rollout.StartRollout(now), _before_rollout),
    "rollout.pause": Case(USERS, lambda f, _: rollout.PauseRollout(), _running_rollout),
    "rollout.resume": Case(USERS, lambda f, _: rollout.ResumeRollout(), _paused_rollout),
    "rollout.abort": Case(USERS, lambda f, _: rollout.AbortRollout(), _running_rollout),
    "token.issue": Case(STORE, lambda f: people.IssueToken(f"p{new_id()}", "auditor", "0" * 64)),
    "token.revoke": Case(STORE, lambda f, name: people.RevokeToken(name), SurfaceFixture.person),
    "webhook.add": Case(STORE, _add_webhook, _no_webhook),
    "webhook.remove": Case(STORE, lambda f, _: webhooks.RemoveWebhook("bench"), _webhook),
    "webhook.record-readiness": Case(STORE, _record_readiness),
    "plan.create": Case(PLAN, SurfaceFixture.plan),
    "plan.instantiate": Case(PLAN, lambda f: plan.InstantiatePlan(new_id(), Target("t1", "w"), "line")),
    "plan.clone": Case(PLAN, lambda f: plan.ClonePlan(new_id(), f.plan_id)),
    "plan.edit": Case("1,024 edits", _edits, SurfaceFixture.draft),
    "plan.freeze": Case(PLAN, lambda f, it: plan.FreezePlan(it.plan_id), SurfaceFixture.draft),
    "plan.unfreeze": Case(
        PLAN, lambda f, it: plan.UnfreezePlan(it.plan_id, it.digest), SurfaceFixture.frozen
    ),
    "plan.validate": Case(PLAN, lambda f, it: plan.ValidatePlan(it.plan_id), SurfaceFixture.draft),
    "plan.get": _of_the_plan(plan.GetPlan),
    "plan.status": _of_the_plan(plan.GetPlanStatus),
    "plan.outline": _of_the_plan(plan.OutlinePlan),
    "plan.read": _of_the_plan(plan.ReadPlan, "work"),
    "plan.diff": _of_the_plan(plan.DiffPlan, 0),
    "plan.ops": _of_the_plan(plan.ListPlanOps),
    "plan.results": _of_the_plan(plan.ListPlanResults),
    "plan.history": _of_the_plan(plan.GetPlanHistory),
    "review.approve": Case(PLAN, lambda f, request: request, _approval),
    "review.withdraw": Case(
        PLAN, lambda f, it: plan.WithdrawApproval(it.plan_id, it.digest, "no"), SurfaceFixture.approved
    ),
    "plan.reviews": _of_the_plan(plan.ListPlanReviews),
    "review.reject": Case(
        PLAN, lambda f, it: plan.RejectPlan(it.plan_id, it.digest, "no"), SurfaceFixture.frozen
    ),
    "review.delete": Case(PLAN, lambda f, it: plan.DeletePlan(it.plan_id), SurfaceFixture.approved),
    "plan.options": Case(TOOLS, lambda f: plan.GetPlanOptions()),
    "plan.catalogue": Case(TOOLS, lambda f: GetCatalogue()),
    "catalogue.update": Case(TOOLS, SurfaceFixture.catalogue),
    # Last, since it erases the runs that the other cases use.
    "user.erase": Case(RUN, lambda f, user: users.EraseUser(user, apply=True), _user_with_a_run),
    "run.purge": Case(
        "500 runs", lambda f, _: erasure.PurgeRuns(0, apply=True), SurfaceFixture.finished_bare
    ),
}


def _page(query: Callable[..., Any]) -> Case:
    return Case(PAGE, lambda f: query(limit=_limit(f)))


READS = {
    reads.LIST_RUNS: _page(pages.ListRuns),
    reads.USER_RUNS: _page(partial(users.ListUserRuns, user_id="u1")),
    reads.GET_RUN: Case(RUN, lambda f: pages.GetRun(f.run.run_id)),
    reads.RUN_EVENTS: Case(RUN, lambda f: pages.ListRunEvents(f.run.run_id, limit=1000)),
    reads.LIST_JOBS: _page(pages.ListJobs),
    reads.GET_JOB: Case(JOB, lambda f: pages.GetJob(f.job.job_id)),
    reads.JOB_EVENTS: Case(JOB, lambda f: pages.ListJobEvents(f.job.job_id, limit=1000)),
    reads.FIND_RUNS: _page(partial(search.FindRuns, prefix="s")),
    reads.FIND_JOBS: _page(partial(search.FindJobs, prefix="s")),
    reads.GET_FLEET: Case("1,000 workers", lambda f: pages.GetFleet()),
    reads.GET_STATUS: Case("1,000 workers", lambda f: reads.GET_STATUS.query()),
    reads.GET_ROUTING: Case(USERS, lambda f: pages.GetRouting()),
    reads.GET_GATES: Case(USERS, lambda f: gates.GetGates()),
    reads.RUNS_IN_DOUBT: _page(restore.ListRunsInDoubt),
    reads.ROUTING_EVENTS: _page(pages.ListRoutingEvents),
    reads.ROLLOUT_STATUS: Case(USERS, lambda f, _: rollout.GetRolloutStatus(), _running_rollout),
    reads.ROLLOUT_EVENTS: _page(rollout.ListRolloutEvents),
    reads.SHADOW_METRICS: Case(DAY, lambda f: metrics.GetShadowMetrics()),
    reads.DRY_RUN_METRICS: Case(DAY, lambda f: metrics.GetDryRunMetrics()),
    reads.CANARY_METRICS: Case(DAY, lambda f: metrics.GetCanaryMetrics()),
    reads.CANARY_VERDICT: Case(DAY, lambda f: canary.GetCanaryVerdict()),
    reads.CANARY_READINESS: Case(DAY, lambda f: reads.CANARY_READINESS.query()),
    reads.REFUSED_EVENTS: _page(metrics.ListRefusedEvents),
    reads.AUDIT_HEAD: Case(STORE, lambda f: audit.GetHead(f.run.created_at)),
    reads.AUDIT_EVENTS: _page(audit.ListAuditEvents),
    reads.AUDIT_ROWS: Case("4,000 rows", lambda f: audit.ListAuditRows(through=f.pick(10, None))),
    reads.LIST_EVENTS: _page(reads.LIST_EVENTS.query),
    reads.REPLAY_RUN: Case(PLAN, lambda f: audit.ReplayRun(f.plan_run.run_id)),
    reads.LIST_PEOPLE: Case("1,000 people", lambda f: people.ListPeople()),
    reads.LIST_WEBHOOKS: Case(STORE, lambda f: webhooks.ListWebhooks()),
    reads.LIST_PLANS: _page(pages.ListPlans),
    reads.FIND_PLANS: _page(reads.FIND_PLANS.query),
    reads.FIND_PLAN_BRIEFS: _page(reads.FIND_PLAN_BRIEFS.query),
    reads.PLAN_SUMMARY: _of_the_plan(pages.GetPlanSummary),
    reads.PLAN_EVENTS: _of_the_plan(partial(pages.ListPlanEvents, limit=1000)),
    reads.GET_EXECUTION: Case(PLAN, lambda f: pages.GetExecution(f.plan_run.run_id)),
    reads.EXECUTION_EVENTS: Case(PAGE, lambda f: pages.ListExecutionEvents(f.plan_run.run_id, limit=1000)),
}


def _bare(large: str, *arguments: object) -> Case:
    return Case(large, lambda f: arguments)


def _samples(f: SurfaceFixture) -> list[object]:
    return [f.file([portal_events.sample(new_id()) for _ in range(f.pick(1, 10_000))], "lines")]


_LISTED = Case(PAGE, lambda f: ["--limit", _limit(f)])
_THE_RUN = Case(RUN, lambda f: [f.run.run_id])

VERBS = {
    "runs start": Case(LONG_TASK, lambda f: ["--file", f.file(f.start())]),
    "runs list": _LISTED,
    "runs show": _THE_RUN,
    "runs events": _THE_RUN,
    "runs wait": _THE_RUN,
    "runs result": Case(REPORT, lambda f, job: [job.request.run_id], SurfaceFixture.committed),
    "runs cancel": Case(LONG_TASK, lambda f, run: [run.run_id], SurfaceFixture.queued),
    "runs withdraw": Case(LONG_TASK, lambda f, run: [run.run_id], SurfaceFixture.queued),
    "runs resume": Case(PLAN, lambda f, run: [run.run_id], SurfaceFixture.resolved),
    "runs delete": Case(RUN, lambda f, run: [run.run_id], SurfaceFixture.finished),
    "runs purge": _bare("counting 50,000 runs", "--older-than-days", 0),
    "users export": Case(RUN, lambda f, user: [user, "-o", f.new_path()], _user_with_a_run),
    "users erase": Case(RUN, lambda f, user: [user, "--apply"], _user_with_a_run),
    "jobs list": _LISTED,
    "jobs show": Case(JOB, lambda f: [f.job.job_id]),
    "jobs events": Case(JOB, lambda f: [f.job.job_id, "--limit", 1000]),
    "jobs logs": Case(BLOB, lambda f: [f.job.job_id]),
    "jobs artifact": Case(BLOB, lambda f: [f.job.job_id, "log"]),
    "workers list": _bare("1,000 workers"),
    "workers release": Case(JOB, lambda f, hold: hold[:1], SurfaceFixture.held),
    "routing show": _bare(USERS),
    "routing set": Case(USERS, lambda f: ["--workflow", runs.CODE_RUN, "--workflow", new_id()]),
    "routing history": _LISTED,
    "routing rollback": Case(USERS, lambda f, now: [now - 1], _new_routing),
    "gates show": _bare(USERS),
    "gates set": Case(USERS, lambda f: ["--add-tenant", new_id(), "--reason", "a benchmark"]),
    "gates history": _bare(STORE),
    "doubts list": _bare(STORE),
    "doubts finish": _bare(STORE, "--reason", "a benchmark"),
    "stop": Case(BACKLOG, lambda f, _: [], SurfaceFixture.backlog),
    "rollout start": Case(USERS, lambda f, _: [], _before_rollout),
    "rollout status": Case(USERS, lambda f, _: [], _running_rollout),
    "rollout pause": Case(USERS, lambda f, _: [], _running_rollout),
    "rollout resume": Case(USERS, lambda f, _: [], _paused_rollout),
    "rollout abort": Case(USERS, lambda f, _: [], _running_rollout),
    "rollout history": _LISTED,
    "ingest": Case("10,000 events", _samples),
    "shadow metrics": _bare(DAY, "--series"),
    "shadow dry-run": _bare(DAY),
    "shadow canary": _bare(DAY),
    "shadow refused": _LISTED,
    "shadow acknowledge": Case(STORE, lambda f, head: [head], _head),
    "readiness": _bare(DAY),
    "canary verdict": _bare(DAY),
    "canary reopen": _bare(STORE, EXECUTORS[0], "--reason", "timing"),
    "plans create": Case(f"{PLAN}, in YAML", lambda f: [f.file(f.plan(), "yaml")]),
    "plans clone": Case(PLAN, lambda f: [f.plan_id, new_id()]),
    "plans list": _LISTED,
    "plans find": _LISTED,
    "plans show": Case(PLAN, lambda f: [f.plan_id]),
    "plans status": Case(PLAN, lambda f: [f.plan_id]),
    "plans diff": Case(PLAN, lambda f: [f.plan_id, 0]),
    "plans freeze": Case(PLAN, lambda f, it: [it.plan_id], SurfaceFixture.draft),
    "plans unfreeze": Case(PLAN, lambda f, it: [it.plan_id], SurfaceFixture.frozen),
    "plans approve": Case(PLAN, lambda f, it: [it.plan_id, "--digest", it.digest], SurfaceFixture.frozen),
    "plans reject": Case(PLAN, lambda f, it: [it.plan_id, "--reason", "no"], SurfaceFixture.frozen),
    "plans withdraw": Case(PLAN, lambda f, it: [it.plan_id, "--reason", "no"], SurfaceFixture.approved),
    "plans reviews": Case(PLAN, lambda f: [f.plan_id]),
    "plans delete": Case(PLAN, lambda f, it: [it.plan_id], SurfaceFixture.approved),
    "plans run": Case(PLAN, lambda f, it: [it.plan_id, "--user", "u1", "--no-wait"], SurfaceFixture.approved),
    "plans results": Case(PLAN, lambda f: [f.plan_id]),
    "plans resume": Case(PLAN, lambda f, run: [run.run_id, "--no-wait"], SurfaceFixture.resolved),
    "plans resolve": Case(PLAN, lambda f, run: [run.run_id, "skip"], SurfaceFixture.halted),
    "catalogue show": _bare(TOOLS),
    "catalogue import": Case(
        f"one tool, into {TOOLS}", lambda f, file: ["-c", file], SurfaceFixture.worker_file
    ),
    "catalogue update": Case(TOOLS, lambda f: [f.file(f.catalogue())]),
    "tokens issue": Case(STORE, lambda f: [f"p{new_id()}", "--role", "auditor"]),
    "tokens list": _bare("1,000 people"),
    "tokens revoke": Case(STORE, lambda f, name: [name], SurfaceFixture.person),
    "webhooks add": Case(STORE, lambda f, url: ["bench", url, "--event", "guard.tripped"], _no_webhook),
    "webhooks list": _bare(STORE),
    "webhooks remove": Case(STORE, lambda f, _: ["bench"], _webhook),
    "audit head": _bare(STORE),
    "audit export": Case(LOG, lambda f: ["-o", f.new_path()]),
    "audit verify": _bare(LOG),
    "audit replay": Case(PLAN, lambda f: [f.plan_run.run_id]),
    "projections status": _bare(STORE),
    "projections check": _bare(LOG),
    "projections rebuild": _bare(LOG, "all"),
    "backup": Case(LOG, lambda f: [f.new_path()]),
    "restore": Case(LOG, lambda f, file: [file, "--data-dir", f.new_path()], SurfaceFixture.backed_up),
    "broker-config": _bare(STORE),
    "doctor": _bare(STORE),
}

NOT_TIMED = {
    "they run until stopped": ("up", "engine", "api", "projector", "worker", "mcp"),
    "they print a stream until stopped": ("runs watch", "jobs watch"),
    "they need a restored log": ("restore.resolve", "doubts resolve"),
}
