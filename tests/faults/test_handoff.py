"""A task runs either in Native or in the orchestrator, never in both, whichever messages are lost."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from memind_orchestrator.portal import Check, HandoffInDoubt, Work
from memind_schemas import commands
from memind_schemas.workers import ClaimJobs, CompleteJob, Heartbeat, StartJob
from tests.portals import event_data_by_type, kit_for, proxy, set_routing_mode, task
from tests.support import OPEN_GATES, eventually, new_id

SETTINGS = OPEN_GATES | {"executors": "aider", "worker_timeout_ms": 600_000, "lease_ms": 600_000}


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

    async def start(self):
        [self.job] = await eventually(lambda: self.claim(1000))
        await self._client.send(
            commands.COMMANDS["worker.start"], StartJob(self.job.job_id, self.job.lease_token)
        )
        return self.job.request

    async def complete(self, outcome):
        request = CompleteJob(self.job.job_id, self.job.lease_token, outcome)
        await self._client.send(commands.COMMANDS["worker.complete"], request)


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
async def test_a_started_job_belongs_to_the_orchestrator_whatever_its_outcome(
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
    [planned] = (await eventually(lambda: event_data_by_type(stack, run))).values()
    assert (planned["engine"], planned["dryRun"], planned["handoffAllowed"]) == ("orchestrator", False, True)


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
        api.loses_request = lambda request: b"/withdraw " in request and not hasattr(worker, "job")
        handing = asyncio.create_task(kit.hand_off(task(), work()))
        await worker.start()
        await eventually(lambda: b"/withdraw " in api.sent)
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
