"""Webhooks on a real stack, sent to receivers that the tests run."""

import asyncio
import json
import socket
from contextlib import AsyncExitStack

import pytest
from aiohttp import web

from memind_schemas.plan.graph import Node
from memind_schemas.plan.requests import ResolveCall
from memind_schemas.routing import SetRouting
from memind_schemas.webhooks import MESSAGE_TYPES
from memind_schemas.workers import CompleteJob
from ops.portal_events import deliver, native, sample, wiring
from tests.integration.plans.plan_fixture import PlanFixture, invocation
from tests.support import (
    active,
    claim_and_start,
    database_of,
    eventually,
    extra_process,
    new_id,
    observing,
    paused,
)
from tests.unit.plan import given
from tests.webhook_receiver import receiving

SETTINGS = {"worker_timeout_ms": 600_000, "guard_enabled": 1}


@pytest.fixture(scope="module")
def stack(open_stack):
    return open_stack


@pytest.fixture
async def endpoint(admin):
    """A function that starts a receiver, and adds an endpoint for it."""
    async with AsyncExitStack() as on_exit:

        async def add(name, *events):
            receiver = await on_exit.enter_async_context(receiving())
            receiver.secret = await admin.add_webhook(name, receiver.url, events or MESSAGE_TYPES)
            on_exit.push_async_callback(admin.remove_webhook, name)
            return receiver

        yield add


async def end_a_run(client, **terms):
    run = await client.start_run(active(**terms))
    assert run.status == "waiting"
    await client.cancel_run(run.run_id)
    return run.run_id


async def state_of(client, name):
    return next(each for each in (await client.list_webhooks()).webhooks if each.name == name)


async def until_state(client, name, **wanted):
    async def matches():
        state = await state_of(client, name)
        return all(getattr(state, field) == value for field, value in wanted.items())

    await eventually(matches)


def cli(stack, *arguments, **options):
    return asyncio.to_thread(stack.cli, *arguments, **options)


async def test_only_later_admitted_runs_are_sent_and_nothing_private_shows(
    stack, client, admin, worker, db, http
):
    async with receiving() as receiver:
        await end_a_run(client)
        added = await cli(
            stack, "webhooks", "add", "runs", "-", "--event", "run.ended", input=f"{receiver.url}/PRIVATE\n"
        )
        receiver.secret = added.stdout.strip()
        await client.start_run(observing())
        assert (await client.start_run(active(portal_gate_open=False))).status == "declined"
        run_id = await end_a_run(client, instruction="PRIVATE", user="PRIVATE")

        (message,) = await receiver.messages(1)
        assert (message["type"], receiver.requests[0].target) == ("run.ended", "/PRIVATE")
        assert message["data"] == {
            "runId": run_id,
            "status": "cancelled",
            "reason": "cancel_requested",
            "nativeMayRun": False,
            "taskType": "page_data",
            "executor": "aider",
            "planId": None,
        }
        await until_state(client, "runs", delivered=1, pending=0)

        assert (await cli(stack, "projections", "rebuild", "runs")).returncode == 0
        later = await end_a_run(client)
        assert [each["data"]["runId"] for each in await receiver.messages(2)] == [run_id, later]
        await until_state(client, "runs", delivered=2, pending=0)

    listed = (await cli(stack, "webhooks", "list")).stdout
    assert listed.splitlines()[1].split()[:3] == ["runs", "run.ended", "2"]
    bodies = await db.fetchval("select string_agg(body, '') from memind_orchestrator.events")
    for text in (
        listed,
        bodies.decode(),
        stack.log_file.read_text(),
        await (await http.get("/metrics")).text(),
    ):
        assert "PRIVATE" not in text and receiver.secret not in text

    holding_it = "select count(*) from memind_orchestrator.events where position($1 in private) > 0"
    assert await db.fetchval(holding_it, receiver.secret.encode()) == 1
    assert (await cli(stack, "webhooks", "remove", "runs")).returncode == 0
    assert await db.fetchval(holding_it, receiver.secret.encode()) == 0
    assert (await admin.list_webhooks()).webhooks == []


async def test_a_failing_receiver_delays_no_other_and_gets_everything_once_it_recovers(
    stack, client, worker, endpoint, http
):
    silent, broken, healthy = [await endpoint(name, "run.ended") for name in ("silent", "broken", "healthy")]
    accept = broken.answer
    silent.answer, broken.answer = lambda _: None, lambda _: web.Response(status=500)
    refused, deleted, other = runs = [await end_a_run(client) for _ in range(3)]
    assert [each["data"]["runId"] for each in await healthy.messages(3)] == runs
    await eventually(lambda: silent.requests)
    assert (len(silent.requests), (await state_of(client, "silent")).last_error) == (1, None)  # still waiting

    await until_state(client, "broken", pending=3, last_error="HTTP 500")
    await client.delete_run(deleted)
    broken.answer = lambda each: accept(each) if each.data["runId"] == other else web.Response(status=400)
    await until_state(client, "broken", pending=1, delivered=1, last_error="HTTP 400")
    metrics = await (await http.get("/metrics")).text()
    assert 'memind_webhook_failing{webhook="broken"} 1' in metrics
    assert 'memind_webhook_failing{webhook="healthy"} 0' in metrics
    findings = json.loads((await cli(stack, "doctor", "--json")).stdout)["findings"]
    statuses = {each["check"]: each["status"] for each in findings}
    assert (statuses["webhook:broken"], statuses["webhook:healthy"]) == ("warning", "ok")

    broken.answer = accept
    assert [each["data"]["runId"] for each in await broken.messages(2)] == [other, refused]
    attempts = [(each.id, each.body) for each in broken.requests if each.data["runId"] == refused]
    assert len(attempts) > 1 and len(set(attempts)) == 1
    await until_state(client, "broken", pending=0, last_error=None)


async def test_another_api_takes_over_a_message_that_was_in_flight(stack, client, worker, endpoint):
    receiver = await endpoint("failover", "run.ended")
    accept, receiver.answer = receiver.answer, lambda _: None
    first = await end_a_run(client)
    (in_flight,) = await eventually(lambda: receiver.requests)
    with socket.create_server(("127.0.0.1", 0)) as unused:
        environment = stack.environment | {"MEMIND_ORCHESTRATOR_HTTP_PORT": str(unused.getsockname()[1])}
    with paused(stack.processes()["api"]), extra_process(stack, "api", env=environment):
        receiver.answer = accept
        second = await end_a_run(client)
        assert [each["data"]["runId"] for each in await receiver.messages(2)] == [first, second]
    assert receiver.accepted[0].id == in_flight.id != receiver.accepted[1].id


async def test_a_plan_is_reported_from_its_review_to_the_end_of_its_run(stack, admin, endpoint, tmp_path):
    receiver = await endpoint("plans", "plan.awaits_review", "run.halted", "run.ended")
    only_halts = await endpoint("halts", "run.halted")
    site = PlanFixture(tmp_path, admin)
    assert (await cli(stack, "catalogue", "import", "-c", site.file)).returncode == 0
    async with stack.worker(site.file):
        run = await site.start(given.call("a", "leak"))
        assert await site.outcome(run) == ("halted", "node_failed")
    await admin.resolve_call(ResolveCall(run.run_id, 1, 1, "fail"))

    review, halted, ended = await receiver.messages(3)
    assert review["data"] == {"planId": run.plan.plan_id, "digest": run.plan.digest}
    assert [(each["type"], each["data"]["reason"], each["data"]["planId"]) for each in (halted, ended)] == [
        ("run.halted", "node_failed", run.plan.plan_id),
        ("run.ended", "failed_by_operator", run.plan.plan_id),
    ]
    await until_state(admin, "halts", delivered=1, pending=0)
    assert await only_halts.messages(1) == [halted]


async def test_a_withdrawn_approval_asks_for_a_review_unless_it_cancels_a_run(admin, endpoint, tmp_path):
    site = PlanFixture(tmp_path, admin)
    waiting, running = await site.approved(), await site.approved(Node("a", "wait", {"durationMs": 600_000}))
    assert (await admin.start_run(invocation(running))).status == "waiting"
    receiver = await endpoint("withdrawals", "plan.awaits_review")
    for plan in (running, waiting):
        await admin.withdraw_approval(plan.plan_id, plan.digest, "wrong site")
    (message,) = await receiver.messages(1)
    assert message["data"] == {"planId": waiting.plan_id, "digest": waiting.digest}
    await until_state(admin, "withdrawals", delivered=1, pending=0)


async def test_a_change_of_readiness_is_recorded_once_and_sent(stack, endpoint):
    receiver = await endpoint("readiness", "readiness.changed")
    runs = [new_id() for _ in range(100)]
    samples = (sample(run, sessionBucket=session) for session, run in enumerate(runs))
    await deliver(stack, [wiring("p1"), *samples, *map(native, runs)])
    (message,) = await receiver.messages(1)
    assert message["data"] == {"ready": True, "failedChecks": []}
    async with database_of(stack) as db:
        recorded = await db.fetch(
            "select position, actor from memind_orchestrator.events where stream = 'readiness/current'"
        )
    assert list(map(tuple, recorded)) == [(message["position"], "system")]


async def test_a_tripped_guard_is_sent_with_its_figures(client, admin, worker, endpoint):
    receiver = await endpoint("guard", "guard.tripped")
    while (await client.canary_verdict(executor="goosed")).verdict != "worse":
        run = await client.start_run(active(executor="goosed", user=new_id()))
        job_id, token = await claim_and_start(worker, run)
        await worker.complete_job(CompleteJob(job_id, token, "failed", error_code="agent_failed"))
    (message,) = await receiver.messages(1)
    assert (message["type"], message["data"]["executor"]) == ("guard.tripped", "goosed")
    assert message["data"]["countedFailures"] == message["data"]["countedRuns"] > 0
    await admin.reopen_guard("goosed", expected_epoch=message["data"]["epoch"], reason="for the next test")


async def test_each_move_of_a_rollout_is_sent(admin, endpoint):
    """It is last, because it changes routing."""
    receiver = await endpoint("rollout", "rollout.moved")
    shadow = await admin.set_routing(SetRouting(expected_version=1, mode="shadow", execution_enabled=True))
    await admin.start_rollout(expected_version=shadow.version, steps=(5, 100))
    await admin.pause_rollout()
    await admin.abort_rollout()
    moves = [(each["data"]["move"], each["data"]["pausedBy"]) for each in await receiver.messages(3)]
    assert moves == [("started", None), ("paused", "admin"), ("aborted", None)]
