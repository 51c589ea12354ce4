"""Commit, recovery, fallback and results on a real stack, with the test as the worker."""

import json

import aiohttp
import pytest

from memind_schemas.reads import GET_STATUS
from memind_schemas.results import AttemptReport, CheckResult, FileChange, Usage
from memind_schemas.status import GetStatus
from memind_schemas.workers import (
    ClaimJobs,
    CommitJob,
    CompleteJob,
    Heartbeat,
    Lease,
    ReportApplied,
    StartJob,
    UnappliedCommit,
)
from tests.integration.test_deletion import MARKER, marker_is_stored
from tests.support import (
    ACTIVE_ROUTING,
    EXECUTORS,
    OPEN_GATES,
    active,
    eventually,
    new_id,
    refused,
    wait_until_published,
)

REPORT = AttemptReport(
    f"\x1b[2J{MARKER}\nstatus  forged",
    (FileChange(f"{MARKER}.html", "added"),),
    1,
    (CheckResult("pytest -q", "passed", 12),),
    Usage(100, 20, 0.5),
)


@pytest.fixture(scope="module")
def stack(open_stack):
    return open_stack


def on_storage(worker_id, storage, entry):
    return Heartbeat(worker_id, EXECUTORS, workspaces=(entry,), storages={entry: storage})


async def claim(worker, workspace):
    request = ClaimJobs("w1", new_id(), EXECUTORS, wait_ms=30_000, workspaces=(workspace,))
    (claimed,) = (await worker.claim_jobs(request)).jobs
    return claimed


async def start_isolated(worker, workspace):
    claimed = await claim(worker, workspace)
    lease = claimed.job_id, claimed.lease_token
    await worker.start_job(StartJob(*lease, working_copy=True, isolated=True))
    return lease, claimed.request


async def test_a_commit_survives_the_engine_and_its_worker(new_stack):
    stack = new_stack(**OPEN_GATES, lease_ms=3000)
    async with stack.client("admin") as admin, stack.client("worker") as worker:
        await admin.set_routing(ACTIVE_ROUTING)
        await worker.heartbeat(on_storage("w1", "disk-1", "site-*"))
        run = await admin.start_run(active(workspace="site-a", max_attempts=2))
        lease, _ = await start_isolated(worker, "site-*")
        await worker.commit_job(CommitJob(*lease))
        declined = await admin.start_run(active(workspace="site-a", portal_gate_open=False))
        stack.processes()["engine"].kill()

        async def unapplied():
            return (await worker.heartbeat(on_storage("w2", "disk-1", "site-*"))).unapplied

        assert await eventually(unapplied) == (UnappliedCommit(run.job_id, 1, "site-a"),)
        assert (await worker.commit_job(CommitJob(*lease))).committed
        assert (await admin.cancel_run(run.run_id)).status == "waiting"
        with refused("already_started"):
            await admin.withdraw_run(declined.run_id)
        with refused("run_not_terminal"):
            await admin.release_workspace("site-a", run.job_id)
        gates = {each.gate: each.detail for each in (await admin.read(GET_STATUS, GetStatus())).gates}
        assert gates["admission"].startswith("1 of ")  # the deferred run takes no place

        await worker.report_applied(ReportApplied("w2", run.job_id, 1, True))
        assert (await admin.wait_for_run(run.run_id, timeout=30)).status == "succeeded"
        assert (await admin.get_run(declined.run_id)).native_may_run

        await worker.heartbeat(on_storage("w3", "disk-2", "site-b"))
        doctor = stack.cli("doctor")
        assert doctor.returncode == 1
        assert '"site-b" on different storages' in " ".join(doctor.stdout.split())


async def test_a_worker_of_the_first_protocol_never_allows_fallback(stack, client, worker):
    async def post(name, **body):
        async with http.post(f"/v1/worker/{name}", json=body) as response:
            assert response.status == 200
            return await response.json()

    run = await client.start_run(active())
    headers = {"Authorization": f"Bearer {stack.setting('worker_token')}"}
    async with aiohttp.ClientSession(stack.setting("url"), headers=headers) as http:
        served = {"workerId": "old", "executors": ["aider"], "workspaces": [run.gating.workspace]}
        await post("heartbeat", **served)
        (claimed,) = (await post("claim", **served, claimId="c1"))["jobs"]
        lease = {name: claimed[name] for name in ("jobId", "leaseToken")}
        await post("start", **lease)
        await post("complete", **lease, outcome="failed", errorCode="agent_failed")
    run = await client.get_run(run.run_id)
    assert (run.status, run.native_may_run) == ("failed", False)


async def test_replay_tells_of_a_failed_check_a_retry_and_the_commit(stack, client, worker):
    run = await client.start_run(active(max_attempts=2))
    lease, _ = await start_isolated(worker, run.gating.workspace)
    checks = await worker.upload_artifact(Lease(*lease), "checks", "text/plain", b"1 failed")
    report = AttemptReport(checks=(CheckResult("pytest -q", "failed", 9),))
    await worker.complete_job(CompleteJob(*lease, "failed", True, "verify_failed", (checks,), report=report))

    lease, request = await start_isolated(worker, run.gating.workspace)
    assert await worker.fetch_input(Lease(*lease), request.feedback) == b"1 failed"
    diff = await worker.upload_artifact(Lease(*lease), "diff", "text/x-diff", b"+hours")
    await worker.commit_job(
        CommitJob(*lease, (diff,), AttemptReport(checks=REPORT.checks, usage=REPORT.usage))
    )
    await worker.report_applied(ReportApplied("w1", run.job_id, 2, True))

    job = await client.get_job(run.job_id)
    assert [(each.name, each.attempt) for each in job.artifacts] == [("checks", 1), ("diff", 2)]
    assert (job.committed, job.usage) == (True, REPORT.usage)
    story = stack.cli("audit", "replay", run.run_id).stdout
    lines = [
        "pytest -q: failed",
        "attempt 1 discarded",
        "pytest -q: passed",
        "Changes committed",
        "applied by w1",
    ]
    assert sorted(lines, key=story.index) == lines


async def test_only_the_result_shows_the_summary_and_paths_until_they_are_erased(
    stack, client, worker, http, db
):
    run = await client.start_run(active())
    lease, _ = await start_isolated(worker, run.gating.workspace)
    await worker.commit_job(CommitJob(*lease, report=REPORT))
    await worker.report_applied(ReportApplied("w1", run.job_id, 1, False, (f"{MARKER}.html",)))

    result = await client.get_result(run.run_id)
    assert (result.summary, result.conflicts) == (REPORT.summary, (f"{MARKER}.html",))
    over_http = await (await http.get(f"/v1/runs/{run.run_id}/result")).json()
    assert over_http["filesChanged"] == [{"path": f"{MARKER}.html", "change": "added"}]
    assert over_http["usage"] == {"inputTokens": 100, "outputTokens": 20, "costUsd": 0.5}
    assert json.loads(stack.cli("runs", "result", run.run_id, "--json").stdout)["summary"] == REPORT.summary
    printed = stack.cli("runs", "result", run.run_id).stdout
    assert f"  \\x1b[2J{MARKER}\n  status  forged" in printed

    await wait_until_published(stack)
    public = [stack.cli("audit", "export").stdout, stack.log_file.read_text()]
    assert "attempt_report_stored" in public[0]
    public += [file.read_text("latin-1") for file in (stack.data_dir / "nats").rglob("*.blk")]
    tables = await db.fetch(
        "select format('%I.%I', schemaname, tablename) from pg_tables"
        " where schemaname like 'memind%' and tablename <> 'events'"
    )
    assert any(table.endswith(".jobs") for (table,) in tables)
    for (table,) in tables:
        public += [row[0] for row in await db.fetch(f"select t::text from {table} t")]
    assert not [text for text in public if MARKER in text or MARKER.encode().hex() in text]

    assert marker_is_stored(stack)
    await client.delete_run(run.run_id)
    assert not marker_is_stored(stack)
    with refused("run_deleted"):
        await client.get_result(run.run_id)
    assert stack.cli("audit", "verify").returncode == 0
