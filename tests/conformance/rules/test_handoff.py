"""A task has its effects in Native or in the orchestrator, never in both, whichever messages are lost."""

import asyncio
import re

import pytest

from memind_schemas.results import AttemptReport, Usage
from tests.conformance.driver import KitError, expect, task, work
from tests.support import active, new_id

EXECUTING = {"execution_enabled": True}
ISOLATED = {"working_copy": True, "isolated": True, "metered": True}
SHORT_TIMEOUT = {"handoff_timeout_ms": 3000}
"""A lost message costs this long, and a command that is not lost must be answered within it."""


@pytest.fixture(autouse=True)
async def no_job_is_left(worker, client):
    yield
    left = (await client.list_jobs(status="queued")).jobs
    for job in left:
        await client.cancel_run(job.run_id)
    assert left == [], "a job was left for the orchestrator to run as well"


async def start(portal, **options):
    return await portal.start_in("active", EXECUTING, handoff_enabled=1, **options)


def starts_work(request):
    return re.search(rb'"sideEffectsAllowed"\s*:\s*true', request)


def outcome(handoff):
    return handoff["engine"], handoff["run"]["status"], handoff["cause"]


async def assert_declined_and_observed(kit, run):
    planned, _ = await kit.reported(run, "execution_planned", "shadow_completed")
    assert (planned["engine"], planned["reason"], planned["handoffAllowed"]) == ("native", "declined", False)


async def test_work_leaves_portal_only_if_its_gate_and_routing_both_allow_it(portal):
    async def stays_native(kit):
        handoff = await kit.hand_off(run := task(), work())
        assert (handoff["engine"], handoff["run"]) == ("native", None)
        await kit.reported(run, "execution_planned", "shadow_completed")
        return run

    kit = await portal.start_in("active", EXECUTING)
    observed = await stays_native(kit)
    assert (await kit.call("settle", task=observed))["engine"] == "native"
    kit = await portal.start(handoff_enabled=1)
    for mode, routing in (
        ("shadow", EXECUTING | {"rollout_percent": 100}),
        ("canary", EXECUTING),
        ("active", {}),
    ):
        await kit.route(mode, **routing)
        await stays_native(kit)
    assert b"Fix the title" not in portal.sent


@pytest.mark.parametrize("nats", [False, True], ids=["http", "nats"])
async def test_a_run_that_started_goes_back_to_native_only_if_it_had_no_effect(portal, worker, client, nats):
    kit = await start(portal, nats=nats)

    handing = kit.hand_off(task(), work())
    await worker.start(**ISOLATED)
    await worker.commit_and_apply()
    assert outcome(await handing) == ("orchestrator", "succeeded", None)

    handing = kit.hand_off(task(), work())
    await worker.start()  # in the workspace itself
    await worker.complete("failed")
    assert outcome(await handing) == ("orchestrator", "failed", None)

    handing = kit.hand_off(run := task(), work())
    await worker.start(**ISOLATED)
    await client.cancel_run(run["runId"])
    await worker.complete("cancelled")
    assert outcome(await handing) == ("orchestrator", "cancelled", None)

    handing = kit.hand_off(run := task(runId=f"a/b?é #{new_id()}"), work())
    await worker.start(**ISOLATED)
    report = AttemptReport("Which title?", usage=Usage(70, 5, 0.25))
    await worker.complete("failed", error_code="no_changes", report=report)
    assert outcome(await handing) == ("native", "failed", "no_changes")
    result = await kit.call("result", task=run)
    assert (result["summary"], result["usage"]["costUsd"]) == ("Which title?", 0.25)
    with pytest.raises(KitError, match=r"^not_found"):
        await kit.call("result", task=task())


async def test_the_terms_reach_the_worker_and_the_decision_is_counted_once(portal, worker, client):
    kit, task_type = await start(portal), new_id()
    terms = {"apply": False, "allowNoChanges": True, "maxTokens": 900, "maxCostUsd": 0.5, "timeoutMs": 70_000}
    for run in task(taskType=task_type), task(taskType=task_type, synthetic=True):
        handing = kit.hand_off(run, work(**terms))
        request = await worker.start(**ISOLATED)
        await worker.complete("succeeded")
        assert (await handing)["engine"] == "orchestrator"
        assert (request.run_id, request.instruction) == (run["runId"], "Fix the title")
        sent = (
            request.apply,
            request.allow_no_changes,
            request.max_tokens,
            request.max_cost_usd,
            request.timeout_ms,
        )
        assert sent == tuple(terms.values())
    await kit.close()
    counted = await client.dry_run_metrics(task_type=task_type)
    assert (counted.total, counted.candidates, counted.sessions) == (1, 1, 1)


async def test_a_declined_run_stays_native_and_is_still_observed_and_validated(portal):
    kit = await start(portal, page_data_validation_gate_enabled=1)
    for terms, cause, closed in [
        ({"authorized": False}, "gate_closed", ["authorization"]),
        ({"queueTimeoutMs": 50}, "queue_timeout", []),
        ({"executor": "not a name"}, "withdrawn", []),
    ]:
        handoff = await kit.hand_off(run := task(runId=new_id().ljust(512, "x")), work(**terms))
        assert (*outcome(handoff), handoff["decision"]["closedGates"]) == (
            "native",
            "declined",
            cause,
            closed,
        )
        assert await kit.validate(run, {"id": "schema", "status": "passed"}) == "passed"
        await assert_declined_and_observed(kit, run)


async def test_a_start_whose_request_or_reply_is_lost_is_withdrawn_before_native_takes_over(portal, client):
    kit, unsent, unanswered = await start(portal, **SHORT_TIMEOUT), task(), task()
    portal.api.loses_request = lambda request: starts_work(request) and unsent["runId"].encode() in request
    portal.api.loses_answer_to = starts_work
    for handoff in await asyncio.gather(kit.hand_off(unsent, work()), kit.hand_off(unanswered, work())):
        assert outcome(handoff) == ("native", "declined", "withdrawn")
    assert (await client.start_run(active(unsent["runId"]))).status == "declined", "a late start was admitted"
    for run in unsent, unanswered:
        await assert_declined_and_observed(kit, run)


async def test_when_the_reply_is_lost_and_the_job_has_started_it_waits_for_the_end(portal, worker):
    kit, started = await start(portal, **SHORT_TIMEOUT), False
    asks = re.compile(rb"/(settle|withdraw) ").search
    portal.api.loses_answer_to = starts_work
    portal.api.loses_request = lambda request: asks(request) and not started
    handing = kit.hand_off(task(), work())
    started = await worker.start(**ISOLATED)
    await expect(lambda: asks(portal.sent))
    assert not handing.done()
    await worker.commit_and_apply()
    assert outcome(await handing) == ("orchestrator", "succeeded", None)


async def test_a_handoff_is_in_doubt_while_the_orchestrator_cannot_be_asked(portal, worker):
    kit = await start(portal, **SHORT_TIMEOUT)
    portal.api.loses_answer_to = starts_work
    portal.api.loses_request = re.compile(rb"/(settle|withdraw|wait) ").search
    handing = kit.hand_off(run := task(), work())
    await worker.start()
    [answer] = await asyncio.gather(handing, return_exceptions=True)
    await worker.complete("succeeded")
    assert getattr(answer, "kind", answer) == "in_doubt", "it answered without knowing"

    portal.api.loses_request = lambda request: False
    await kit.route("off")
    assert outcome(await kit.call("settle", task=run)) == ("orchestrator", "succeeded", None)


async def test_a_handoff_whose_run_was_deleted_is_neither_given_to_native_nor_to_be_retried(
    portal, worker, client
):
    kit = await start(portal)
    handing = kit.hand_off(run := task(), work())
    await worker.start()
    await worker.complete("succeeded")
    await handing
    await client.delete_run(run["runId"])
    with pytest.raises(KitError, match=r"^run_deleted"):
        await kit.call("settle", task=run)


async def test_the_next_process_settles_the_handoffs_of_one_that_crashed(portal, worker, client):
    kit, started, queued = await start(portal), task(), task()
    calls = [kit.hand_off(started, work())]
    await worker.start(**ISOLATED)
    calls.append(kit.hand_off(queued, work()))

    async def is_queued():
        return (await client.list_jobs(run_id=queued["runId"])).jobs

    await expect(is_queued)
    await kit.kill()
    await asyncio.gather(*calls, return_exceptions=True)

    kit = await portal.start()  # it settles them although its own handoff gate is closed
    assert outcome(await kit.call("settle", task=queued)) == ("native", "declined", "withdrawn")
    settling = asyncio.create_task(kit.call("settle", task=started))
    await worker.complete("failed", error_code="verify_failed")
    assert outcome(await settling) == ("native", "failed", "verify_failed")
