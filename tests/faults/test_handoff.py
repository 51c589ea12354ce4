"""Which engine has a task after its run ends, and how that is counted. The conformance suite has the kit's part."""

import asyncio
import subprocess
import sys
from pathlib import Path

import pytest

from memind_orchestrator.portal import Work
from memind_schemas import commands
from memind_schemas.results import AttemptReport, FileChange, Usage
from memind_schemas.workers import Heartbeat
from ops.harness import clean_environment
from tests.portals import SECRET, FakeWorker, kit_for, set_routing_mode, task
from tests.support import OPEN_GATES, eventually, new_id

SETTINGS = OPEN_GATES | {"executors": "aider", "worker_timeout_ms": 600_000, "lease_ms": 600_000}
ISOLATED = {"working_copy": True, "isolated": True, "metered": True}
EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="module")
def stack(own_stack):
    return own_stack


@pytest.fixture(autouse=True)
async def worker(stack):
    await set_routing_mode(stack, "active", execution_enabled=True)
    async with stack.client("worker") as client:
        await client.send(commands.COMMANDS["worker.heartbeat"], Heartbeat("w1", ("aider",)))
        yield (worker := FakeWorker(client))
        assert await worker.claim() == [], "a job was left for the orchestrator to run as well"


def work(**fields):
    usual = {"instruction": "Fix the title", "executor": "aider", "tenant_id": "t1", "authorized": True}
    return Work(**usual | fields, workspace=new_id())


async def test_a_committed_run_never_goes_back_to_native(stack, worker):
    async with kit_for(stack, handoff_enabled=1) as kit:
        handing = asyncio.create_task(kit.hand_off(task(), work()))
        await worker.start(**ISOLATED)
        await worker.commit_and_apply(complete=False)
        handoff = await handing
    assert (handoff.engine, handoff.run.reason, handoff.cause) == ("orchestrator", "apply_incomplete", None)


@pytest.mark.parametrize(("stopped_by", "engine"), [("user", "orchestrator"), ("operator", "native")])
async def test_native_takes_over_after_a_stop_but_not_after_a_cancel(
    stack, client, admin, worker, stopped_by, engine
):
    run = task()
    async with kit_for(stack, handoff_enabled=1) as kit:
        handing = asyncio.create_task(kit.hand_off(run, work()))
        await worker.start(**ISOLATED)
        await (
            client.cancel_run(run.run_id)
            if stopped_by == "user"
            else admin.stop_execution(cancel_running=True)
        )
        await worker.complete("cancelled")
        handoff = await handing
    assert (handoff.engine, handoff.run.status) == (engine, "cancelled")


async def test_a_rescue_by_a_restarted_portal_is_counted_apart_and_leaves_no_hole(stack, client, worker):
    run = task(task_type="rescued")
    async with kit_for(stack, handoff_enabled=1) as kit:
        handing = asyncio.create_task(kit.hand_off(run, work()))
        await worker.start(**ISOLATED)
        handing.cancel()
    await worker.complete(
        "failed", error_code="verify_failed", report=AttemptReport(usage=Usage(70, 5, None))
    )
    await set_routing_mode(stack, "shadow")
    async with kit_for(stack, handoff_enabled=1) as restarted:
        handoff = await restarted.settle(run)
        restarted.finished(run, "succeeded")
    assert (handoff.engine, handoff.cause) == ("native", "verify_failed")

    async def with_the_rescue():
        versions = (await client.canary_metrics(task_type="rescued")).versions
        return any(each.rescues.total for each in versions) and versions

    [stats] = await eventually(with_the_rescue)
    assert (stats.orchestrator.failed, stats.native.total, stats.rescues.succeeded) == (1, 0, 1)
    printed = (await asyncio.to_thread(stack.cli, "shadow", "canary", "--task-type", "rescued")).stdout
    for shown in ("native (rescues)", "verify_failed=1", "unknown"):
        assert shown in printed


async def test_a_proposal_is_counted_apart(stack, client, worker):
    async with kit_for(stack, handoff_enabled=1) as kit:
        handing = asyncio.create_task(kit.hand_off(task(task_type="proposed"), work(apply=False)))
        await worker.start(**ISOLATED)
        await worker.complete("succeeded")
        assert (await handing).engine == "orchestrator"
    [stats] = (await client.canary_metrics(task_type="proposed")).versions
    assert (stats.proposals.succeeded, stats.orchestrator.total) == (1, 0)


def test_a_cost_cap_that_would_be_sent_as_no_cap_is_refused():
    with pytest.raises(ValueError, match="max_cost_usd"):
        work(max_cost_usd=float("nan"))


@pytest.mark.usefixtures("node_package")
@pytest.mark.parametrize(
    "argv", [(sys.executable, EXAMPLES / "python/portal.py", "1"), ("node", EXAMPLES / "node/portal.js", "1")]
)
@pytest.mark.parametrize(
    ("applied", "printed"),
    [(False, "1 succeeded on native (verify_failed)"), (True, "1 succeeded on orchestrator (active)")],
)
async def test_the_examples_fall_back_only_after_a_discard(stack, worker, tmp_path, argv, applied, printed):
    settings = {"shadow_observation_enabled": 1, "handoff_enabled": 1, "session_secret": SECRET}
    environment = clean_environment(**settings, portal_state_dir=tmp_path) | stack.env
    running = asyncio.create_task(
        asyncio.to_thread(subprocess.check_output, argv, env=environment, timeout=60)
    )
    await worker.start(**ISOLATED)
    if applied:
        await worker.commit_and_apply(report=AttemptReport(None, (FileChange("index.html", "modified"),), 1))
    else:
        await worker.complete("failed", error_code="verify_failed")
    assert (await running).decode() == f"{printed}\n"
