"""Makes the fixture of a release: a backup of a small, varied store, and the api's answers about it.

Run it once, in a checkout of that release, and commit the folder:

    PYTHONPATH=. .venv/bin/python PATH/TO/make_fixture.py FOLDER

A fixture is never made again with later code, since it stands for what users have stored.
"""

import asyncio
import json
import sys
import tempfile
import time
from pathlib import Path

import aiohttp
import asyncpg

from memind_orchestrator.client import Client
from memind_schemas.commands import RECORD_PORTAL_EVENT
from memind_schemas.execution import Authorization, PlanExecution
from memind_schemas.plan.catalogue import Tool, UpdateCatalogue
from memind_schemas.plan.graph import Edge, Node, Target
from memind_schemas.plan.requests import CreatePlan
from memind_schemas.plan.steps import StepFailed, StepSucceeded
from memind_schemas.routing import SetRouting
from memind_schemas.runs import StartRun
from memind_schemas.validation import Check, ObserveValidation
from memind_schemas.workers import ClaimJobs, CompleteJob, Heartbeat, Lease, ReportProgress, StartJob
from ops.harness import OPEN_GATES, Stack, active, caught_up, new_id

EXECUTORS = ("aider", "tool:publish")
LIMITS = {"max_active_jobs": 20, "max_active_jobs_per_subject": 20, "max_jobs_per_minute": 100}
SETTINGS = OPEN_GATES | LIMITS | {"worker_timeout_ms": 600_000}
WEEK_MS = 7 * 86_400_000


async def start_job(worker, workspace):
    (job,) = (await worker.claim_jobs(ClaimJobs("w1", new_id(), EXECUTORS, 1, 5000, (workspace,)))).jobs
    await worker.start_job(StartJob(job.job_id, job.lease_token))
    return job.job_id, job.lease_token


async def add_routing_and_people(admin):
    await admin.set_routing(SetRouting(0, "shadow", rollout_percent=10))
    await admin.set_routing(SetRouting(1, "canary", user_allowlist=("u1",), execution_enabled=True))
    await admin.stop_execution()
    await admin.set_routing(SetRouting(3, "active", execution_enabled=True))
    await admin.issue_token("grace", "auditor")
    await admin.revoke_token("grace")
    return await admin.issue_token("ada", "reviewer")


async def add_shadow_runs(admin):
    async def record(event_type, run_id, **data):
        event = {"version": "orchestrator-event-v1", "eventId": new_id(), "type": event_type, "runId": run_id}
        event |= {"timestamp": int(time.time() * 1000), "data": data}
        await admin.send_json(RECORD_PORTAL_EVENT, json.dumps(event).encode())

    for number, outcome in enumerate(("completed", "completed", "failed")):
        await admin.start_run(StartRun.observing(run_id := f"observed-{number}", "page_data"))
        await record(f"workflow_shadow_{outcome}", run_id, taskType="page_data", latencyMs=10 + number)
        await record("native_run_finished", run_id, status="succeeded")
    checks = (Check("links", "passed"),)
    await admin.observe_validation(
        ObserveValidation("page-data-validation-observation-v1", "observed-0", "validation-1", checks)
    )


async def add_active_runs(admin, worker):
    """Each run has a workspace of the same name."""
    endings = {
        "succeeded": {"outcome": "succeeded"},
        "failed": {"outcome": "failed", "error_code": "agent_failed"},
        "held": {"outcome": "failed", "confirmed_stopped": False},
        "erased": {"outcome": "succeeded"},
    }
    for name, ending in endings.items():
        await admin.start_run(active(name, workspace=name))
        lease = await start_job(worker, name)
        await worker.report_progress(ReportProgress(*lease, 1, message="half-way"))
        log = await worker.upload_artifact(Lease(*lease), "log", "text/plain", f"log of {name}\n".encode())
        await worker.complete_job(CompleteJob(*lease, artifacts=(log,), **ending))
    await admin.delete_run("erased")
    await admin.start_run(active("declined", workspace="declined", portal_gate_open=False))
    await admin.start_run(active("cancelled", workspace="cancelled"))
    await admin.cancel_run("cancelled")


async def add_plans(admin, reviewer, worker):
    """Each plan has one call, and a workspace of the same name."""
    await admin.update_catalogue(UpdateCatalogue((Tool("publish", "Publishes the site"),)))
    call = Node("publish", "call", {"tool": "publish", "replaySafe": False, "onIndeterminate": "halt"})
    graph = (Node("start", "entry"), call), (Edge("e1", "start", "publish"),)
    steps = {
        "plan-succeeded": ("succeeded", StepSucceeded("done")),
        "plan-halted": ("failed", StepFailed("tool_error", "it broke")),
    }
    await admin.create_plan(CreatePlan("plan-draft", Target("t1", "plan-draft"), None, *graph))
    for name in ("plan-approved", *steps):
        await admin.create_plan(CreatePlan(name, Target("t1", name), None, *graph))
        await admin.freeze_plan(name)
        plan = await reviewer.approve_plan(await reviewer.get_plan(name), "read it")
        if name in steps:
            terms = PlanExecution(name, plan.digest, user_id="u1", authorization=Authorization(True))
            await admin.start_run(StartRun.of_plan(name, terms))
            outcome, result = steps[name]
            await worker.complete_job(CompleteJob(*await start_job(worker, name), outcome, result=result))


async def paths_to_record(admin):
    """The reads whose answers stay the same however late they are asked: none has a window of time."""
    runs, jobs = (await admin.list_runs()).runs, (await admin.list_jobs()).jobs
    head = await admin.audit_head()
    paths = ["/v1/routing", "/v1/people", "/v1/plans", "/v1/runs/erased", "/v1/audit/runs/erased/replay"]
    paths += ["/v1/runs?taskType=page_data&status=succeeded", "/v1/executor-jobs?status=failed"]
    paths += [f"/v1/audit/events?through={head.position}&limit=1000"]
    for run in runs:
        paths += [f"/v1/runs/{run.run_id}{part}" for part in ("", "/events")]
        paths += [f"/v1/runs/{run.run_id}/execution{part}" for part in ("", "/events") if run.plan]
        paths += [f"/v1/audit/runs/{run.run_id}/replay"]
    for job in jobs:
        paths += [f"/v1/executor-jobs/{job.job_id}{part}" for part in ("", "/events")]
        paths += [f"/v1/executor-jobs/{job.job_id}/artifacts/{each.sha256}" for each in job.artifacts]
    for plan in (await admin.list_plans()).plans:
        paths += [f"/v1/plans/{plan.plan_id}{part}" for part in ("", "/events")]
    return paths


async def record_answers(stack, paths):
    answers, headers = {}, {"Authorization": f"Bearer {stack.setting('admin_token')}"}
    async with aiohttp.ClientSession(stack.setting("url"), headers=headers) as http:
        for path in paths:
            async with http.get(path) as reply:
                body = await (reply.json() if reply.content_type == "application/json" else reply.text())
                answers[path] = {"status": reply.status, "body": body}
    return answers


async def make(stack, folder):
    async with stack.client("admin") as admin, stack.client("worker") as worker:
        await worker.heartbeat(Heartbeat("w1", EXECUTORS))
        token = await add_routing_and_people(admin)
        await add_shadow_runs(admin)
        await add_active_runs(admin, worker)
        async with Client(token=token, url=stack.setting("url")) as reviewer:
            await add_plans(admin, reviewer, worker)
        paths = await paths_to_record(admin)
        # These two runs change after a restore, so their answers are not recorded.
        for name, timeout_ms in (("queued-for-a-week", WEEK_MS), ("queued-briefly", 30_000)):
            await admin.start_run(active(name, workspace=name, queue_timeout_ms=timeout_ms))
        answers = await record_answers(stack, paths)
        facts = {"anchor": str(await admin.audit_head()), "reviewerToken": token, "settings": SETTINGS}
    async with asyncpg.create_pool(stack.setting("database_url"), min_size=1, max_size=1) as db:
        await caught_up(db)  # so that the backup has the release's rows in every read model
    stack.cli("backup", folder / "backup.dump", check=True)
    (folder / "facts.json").write_text(json.dumps(facts, indent=2) + "\n")
    lines = (json.dumps({"path": path} | answer, separators=(",", ":")) for path, answer in answers.items())
    (folder / "answers.jsonl").write_text("".join(f"{line}\n" for line in lines))


if __name__ == "__main__":
    (folder := Path(sys.argv[1]).resolve()).mkdir()
    with (
        tempfile.TemporaryDirectory() as scratch,
        Stack(Path(scratch, "stack"), **SETTINGS) as stack,
    ):
        asyncio.run(make(stack, folder))
