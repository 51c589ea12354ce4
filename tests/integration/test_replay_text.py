"""What `audit replay` prints for active runs and plan runs, and what it leaves out."""

import pytest

from memind_schemas.workers import CompleteJob, Lease, ReportProgress
from tests.integration.plans.plan_fixture import PlanFixture, act
from tests.support import active, claim_and_start

SETTINGS = {"allowed_tenants": "t1", "allowed_users": "u1"}


@pytest.fixture(scope="module")
def stack(open_stack):
    return open_stack


def replay_text(stack, run, *options):
    done = stack.cli("audit", "replay", run.run_id, *options)
    assert done.returncode == 0, done.stderr
    assert max(map(len, done.stdout.splitlines())) <= 120
    return " ".join(done.stdout.split())


async def test_a_replay_leaves_out_the_job_that_produced_the_runs_input(stack, admin, worker):
    lease = await claim_and_start(worker, await admin.start_run(active()))
    await worker.report_progress(ReportProgress(*lease, 1, message="for another user"))
    diff = await worker.upload_artifact(Lease(*lease), "diff", "text/x-diff", b"+")
    await worker.complete_job(CompleteJob(*lease, "succeeded", artifacts=(diff,)))
    run = await admin.start_run(active(instruction="its own", input_artifacts=(diff,)))
    assert [job.job_id for job in (await admin.replay_run(run.run_id)).jobs] == [run.job_id]
    exported = stack.cli("audit", "export", "--run", run.run_id, "--private").stdout
    assert ("its own" in exported, "for another user" in exported) == (True, False)


async def test_each_closed_gate_is_shown_with_its_own_cause(stack, admin, worker):
    printed = replay_text(
        stack, await admin.start_run(active(tenant="t9", user="u9", portal_gate_open=False))
    )
    for cause in ("admission: the tenant", "admission: the user", "portal_gate: the request"):
        assert f"closed: {cause}" in printed


async def test_a_hold_is_shown_with_who_released_it(stack, admin, worker):
    run = await admin.start_run(active())
    lease = await claim_and_start(worker, run)
    await worker.complete_job(CompleteJob(*lease, "failed", confirmed_stopped=False))
    await admin.release_workspace(run.gating.workspace, run.job_id)
    printed = replay_text(stack, run)
    assert f"worker Workspace {run.gating.workspace} held" in printed
    assert "admin Workspace released" in printed


async def test_a_plan_run_is_shown_with_its_approver_and_the_state_of_each_node(stack, admin, tmp_path):
    site = PlanFixture(tmp_path, admin)
    assert stack.cli("catalogue", "import", "-c", site.file).returncode == 0
    async with stack.worker(site.file):
        run = await site.start(act("a"), act("b"))
        assert await site.outcome(run) == ("succeeded", None)
    replay = await admin.replay_run(run.run_id)
    assert replay.execution.nodes == (await admin.get_execution(run.run_id)).nodes
    assert replay.approval.data["digest"] == run.plan.digest
    first_step = next(moment for moment in replay.timeline if moment.type == "plan_step_dispatched")
    printed = replay_text(stack, run, "--at", first_step.position)
    assert "Approved by admin at" in printed
    assert "Nodes start: done, a: queued" in printed
