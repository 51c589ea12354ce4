"""A task has its effects in Native or in the orchestrator, never in both, whichever messages are lost."""

import asyncio
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from memind_orchestrator.portal import Check, HandoffInDoubt, Work
from memind_schemas import commands
from memind_schemas.results import AttemptReport, FileChange, Usage
from memind_schemas.workers import ClaimJobs, CommitJob, CompleteJob, Heartbeat, ReportApplied, StartJob
from ops.harness import clean_environment
from tests.portals import SECRET, event_data_by_type, kit_for, proxy, set_routing_mode, task
from tests.support import OPEN_GATES, eventually, new_id, refused

SETTINGS = OPEN_GATES | {"executors": "aider", "worker_timeout_ms": 600_000, "lease_ms": 600_000}
ISOLATED = {"working_copy": True, "isolated": True, "metered": True}
EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="module")
def stack(own_stack):
    return own_stack


class FakeWorker:
    """Sends a worker's commands, but runs no agent."""

    def __init__(self, client):
        self._client = client

    async def claim(self, wait_ms=0):
        request = ClaimJobs("w1", new_id(), ("aider",), wait_ms=wait_ms)
        return (await self._client.send(commands.COMMANDS["worker.claim"], request)).jobs

    async def start(self, **declared):
        [self.job] = await eventually(lambda: self.claim(1000))
        await self._client.send(
            commands.COMMANDS["worker.start"], StartJob(self.job.job_id, self.job.lease_token, **declared)
        )
        return self.job.request

    async def complete(self, outcome, **details):
        request = CompleteJob(self.job.job_id, self.job.lease_token, outcome, **details)
        await self._client.send(commands.COMMANDS["worker.complete"], request)

    async def commit_and_apply(self, complete=True, report=None):
        job = self.job
        await self._client.send(
            commands.COMMANDS["worker.commit"], CommitJob(job.job_id, job.lease_token, report=report)
        )
        await self._client.send(
            commands.COMMANDS["worker.applied"], ReportApplied("w1", job.job_id, job.attempt, complete)
        )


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


def starts_work(request):
    return b'"sideEffectsAllowed":true' in request


@asynccontextmanager
async def behind_a_proxy(stack):
    async with proxy(stack, "url") as api:
        settings = {"url": api.url, "nats_url": "", "handoff_timeout_ms": 2000, "routing_poll_ms": 50}
        async with kit_for(stack, handoff_enabled=1, **settings) as kit:
            yield kit, api


async def assert_stayed_native_and_was_observed(stack, run):
    events = await event_data_by_type(stack, run)
    assert events.keys() == {"workflow_execution_planned", "workflow_shadow_completed"}
    planned = events["workflow_execution_planned"]
    assert (planned["engine"], planned["reason"], planned["handoffAllowed"]) == ("native", "declined", False)


@pytest.mark.parametrize(("outcome", "transport"), [("succeeded", {}), ("failed", {"nats_url": ""})])
async def test_a_job_that_started_in_place_belongs_to_the_orchestrator_whatever_its_outcome(
    stack, worker, outcome, transport
):
    run = task()
    async with kit_for(stack, handoff_enabled=1, **transport) as kit:
        handing = asyncio.create_task(kit.hand_off(run, work()))
        request = await worker.start()
        await worker.complete(outcome)
        handoff = await handing
    assert (request.run_id, request.instruction) == (run.run_id, "Fix the title")
    assert (handoff.engine, handoff.run.status) == ("orchestrator", outcome)


@pytest.mark.parametrize(
    ("enabled", "mode", "execution"),
    [(0, "active", True), (1, "shadow", True), (1, "canary", True), (1, "active", False)],
)
async def test_nothing_is_handed_off_unless_portal_and_routing_both_allow_it(stack, enabled, mode, execution):
    await set_routing_mode(
        stack, mode, execution_enabled=execution, rollout_percent=100 if mode == "shadow" else 0
    )
    run = task()
    async with (
        proxy(stack, "url") as api,
        kit_for(stack, url=api.url, nats_url="", handoff_enabled=enabled) as kit,
    ):
        handoff = await kit.hand_off(run, work())
    assert (handoff.engine, handoff.run) == ("native", None)
    assert b"Fix the title" not in api.sent
    assert "workflow_shadow_completed" in await event_data_by_type(stack, run)


@pytest.mark.parametrize(
    ("fields", "closed"),
    [
        ({"authorized": False}, ("authorization",)),
        ({"queue_timeout_ms": 50}, ()),
        ({"executor": "no such"}, ()),
    ],
    ids=["at once", "while queued", "invalid"],
)
async def test_a_declined_run_stays_native_and_is_still_observed_and_validated(stack, fields, closed):
    run = task(run_id=new_id().ljust(512, "x"))
    async with kit_for(stack, nats_url="", handoff_enabled=1, page_data_validation_gate_enabled=1) as kit:
        handoff = await kit.hand_off(run, work(**fields))
        assert (await kit.validate_page_data(run, [Check("schema", "passed")])).outcome == "passed"
    assert (handoff.engine, handoff.run.status, handoff.decision.closed_gates) == (
        "native",
        "declined",
        closed,
    )
    await assert_stayed_native_and_was_observed(stack, run)


async def test_when_the_answer_is_lost_the_run_is_withdrawn_before_native_takes_over(stack, client):
    run = task()
    async with behind_a_proxy(stack) as (kit, api):
        api.loses_answer_to = starts_work
        assert (await kit.hand_off(run, work())).engine == "native"
        withdrawn = await client.get_run(run.run_id)
    assert (withdrawn.status, withdrawn.job_id is not None) == ("declined", True)
    await assert_stayed_native_and_was_observed(stack, run)


async def test_a_request_that_arrives_after_its_withdrawal_starts_nothing(stack, client):
    run, delayed = task(), []
    async with behind_a_proxy(stack) as (kit, api):
        api.loses_request = lambda request: starts_work(request) and not delayed.append(bytes(request))
        assert (await kit.hand_off(run, work())).engine == "native"
    late = await client.send_json(commands.START_RUN, delayed[0].partition(b"\r\n\r\n")[2])
    assert late.status == "declined"
    await assert_stayed_native_and_was_observed(stack, run)


async def test_when_the_answer_is_lost_and_the_job_has_started_native_does_not_run_it(stack, worker):
    async with behind_a_proxy(stack) as (kit, api):
        api.loses_answer_to = starts_work
        api.loses_request = lambda request: b"/settle " in request and not hasattr(worker, "job")
        handing = asyncio.create_task(kit.hand_off(task(), work()))
        await worker.start()
        await eventually(lambda: b"/settle " in api.sent)
        await worker.complete("succeeded")
        handoff = await handing
    assert (handoff.engine, handoff.run.status) == ("orchestrator", "succeeded")


@pytest.mark.parametrize("owner", ["native", "orchestrator"])
async def test_a_handoff_in_doubt_raises_and_is_settled_later(stack, worker, owner):
    run = task()
    async with behind_a_proxy(stack) as (kit, api):
        api.loses_answer_to = lambda request: starts_work(request) and not api.cut()
        with pytest.raises(HandoffInDoubt, match="do not run it"):
            await kit.hand_off(run, work())
        if owner == "orchestrator":
            await worker.start()
            await worker.complete("succeeded")
        api.down = False
        off = await set_routing_mode(stack, "off")
        await eventually(lambda: kit.routing_version == off.version)
        assert (await kit.settle(run)).engine == owner


async def test_an_observe_only_run_is_not_mistaken_for_a_handoff(stack):
    run = task()
    async with kit_for(stack, nats_url="") as kit:
        await kit.hand_off(run, work())
    async with kit_for(stack, handoff_enabled=1) as kit:
        assert (await kit.settle(run)).engine == "native"


@pytest.mark.parametrize("transport", [{}, {"nats_url": ""}], ids=["nats", "http"])
async def test_a_discarded_attempt_goes_back_to_native_with_its_cause_and_result(stack, worker, transport):
    run, report = task(), AttemptReport("Which title?", usage=Usage(70, 5, 0.25))
    async with kit_for(stack, handoff_enabled=1, **transport) as kit:
        handing = asyncio.create_task(kit.hand_off(run, work()))
        await worker.start(**ISOLATED)
        await worker.complete("failed", error_code="no_changes", report=report)
        handoff, result = await handing, await kit.result(run)
        with refused("not_found"):
            await kit.result(task())
    assert (handoff.engine, handoff.decision.reason, handoff.cause) == ("native", "fallback", "no_changes")
    assert (result.status, result.summary, result.usage) == ("failed", report.summary, report.usage)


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


@pytest.mark.parametrize("engine", ["native", "orchestrator"])
async def test_withdrawing_a_started_run_waits_until_it_is_discarded_or_applied(stack, worker, engine):
    async with behind_a_proxy(stack) as (kit, api):
        api.loses_answer_to = starts_work
        api.loses_request = lambda request: b"/settle " in request and not hasattr(worker, "job")
        handing = asyncio.create_task(kit.hand_off(task(), work()))
        await worker.start(**ISOLATED)
        await eventually(lambda: b"/settle " in api.sent)
        assert not handing.done()
        await (worker.complete("failed") if engine == "native" else worker.commit_and_apply())
        assert (await handing).engine == engine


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


async def test_a_proposal_and_its_caps_reach_the_worker(stack, client, worker):
    terms = {"apply": False, "allow_no_changes": True, "max_tokens": 900, "max_cost_usd": 0.5}
    async with kit_for(stack, handoff_enabled=1) as kit:
        handing = asyncio.create_task(kit.hand_off(task(task_type="proposed"), work(**terms)))
        request = await worker.start(**ISOLATED)
        await worker.complete("succeeded")
        assert (await handing).engine == "orchestrator"
    assert {name: getattr(request, name) for name in terms} == terms
    [stats] = (await client.canary_metrics(task_type="proposed")).versions
    assert (stats.proposals.succeeded, stats.orchestrator.total) == (1, 0)


def test_a_cost_cap_that_would_be_sent_as_no_cap_is_refused():
    with pytest.raises(ValueError, match="max_cost_usd"):
        work(max_cost_usd=float("nan"))


PYTHON_PORTAL = sys.executable, EXAMPLES / "python/portal.py", "1"
NODE_PORTAL = "node", EXAMPLES / "node/hand-off.js", "aider", "site-a", "Fix the title"


@pytest.mark.parametrize(
    ("argv", "applied", "printed"),
    [
        (PYTHON_PORTAL, False, "1 succeeded on native (verify_failed)"),
        (PYTHON_PORTAL, True, "1 succeeded on orchestrator (active)"),
        (NODE_PORTAL, False, "failed (verify_failed): Native runs the task"),
        (NODE_PORTAL, True, "succeeded on the orchestrator; files changed: 1"),
    ],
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
