"""The canary's verdict and the guard, on a real stack."""

import asyncio
import json

import aiohttp
from msgspec.structs import replace

from memind_domain.canary.outcomes import user_tag
from memind_schemas import feeds
from memind_schemas.reads import GET_STATUS
from memind_schemas.routing import SetRouting
from memind_schemas.validation import Check, ObserveValidation
from memind_schemas.workers import ClaimJobs, CompleteJob, Heartbeat, StartJob
from ops.portal_events import decision, deliver, native
from tests.support import (
    ACTIVE_ROUTING,
    OPEN_GATES,
    active,
    database_of,
    eventually,
    new_id,
    observing,
    paused,
)

SETTINGS = {name: value for name, value in OPEN_GATES.items() if name != "guard_enabled"} | {
    "executors": "aider,goosed",
    "worker_timeout_ms": 600_000,
}
GUARD_EVENTS = (
    "select type, actor, body from memind_orchestrator.events where stream = 'guard/current' order by 1"
)


async def hand_off(client, worker, outcome, **terms):
    run = await client.start_run(active(**{"user": new_id()} | terms))
    if run.status == "waiting":
        claim = ClaimJobs("w1", new_id(), (run.gating.executor,), workspaces=(run.gating.workspace,))
        for job in (await worker.claim_jobs(claim)).jobs:
            await worker.start_job(StartJob(job.job_id, job.lease_token, working_copy=True, isolated=True))
            code = "agent_failed" if outcome == "failed" else None
            await worker.complete_job(CompleteJob(job.job_id, job.lease_token, outcome, error_code=code))
    return run


def failed_validation(run_id):
    return ObserveValidation("page-data-validation-observation-v1", run_id, "o1", (Check("c", "failed"),))


async def verdict_of(client):
    return replace(await client.canary_verdict(), position=0, revision=0)


async def test_the_guard_stops_an_agent_that_always_fails_beside_a_healthy_native(new_stack):
    stack = new_stack(**SETTINGS)
    async with stack.client() as client, stack.client("admin") as admin, stack.client("worker") as worker:
        await admin.set_routing(ACTIVE_ROUTING)
        await worker.heartbeat(Heartbeat("w1", ("aider", "goosed")))
        statuses = {f"n{number}": "succeeded" if number > 4 else "failed" for number in range(100)}
        await deliver(
            stack, [report for each in statuses.items() for report in (decision(each[0]), native(*each))]
        )
        await client.start_run(observing("n99"))
        await client.observe_validation(failed_validation("n99"))

        queued = await client.start_run(active())
        failed = [await hand_off(client, worker, "failed", user=f"SECRET-{number}") for number in range(4)]
        await deliver(
            stack, [report for run in failed for report in (decision(run.run_id), native(run.run_id))]
        )
        last = await hand_off(client, worker, "succeeded")
        assert (await client.canary_verdict()).verdict == "inconclusive"
        async with client.subscribe(feeds.CANARY) as updates, asyncio.timeout(30):
            await client.observe_validation(failed_validation(last.run_id))
            async for update in updates:
                if any(each.guard.tripped_at for each in update.state.executors):
                    break

        returned = await client.wait_for_run(queued.run_id)
        assert (returned.status, returned.native_may_run) == ("declined", True)
        assert (await hand_off(client, worker, "succeeded", executor="goosed")).status == "waiting"
        before = await verdict_of(client)
        aider = before.executors[0]
        assert (before.verdict, aider.executor) == ("worse", "aider")
        assert (before.native.succeeded, before.native.failed) == (94, 6)  # without the four rescues
        assert aider.handoffs.failure_reasons == {"agent_failed": 4, "validation_failed": 1}
        gates = {each.gate: each.detail for each in (await client.read(GET_STATUS, GET_STATUS.query())).gates}
        assert "the guard has closed aider" in gates["adapter"]

    async with aiohttp.ClientSession() as http, http.get(f"{stack.setting('url')}/metrics") as response:
        metrics = await response.text()
    assert 'memind_guard_tripped{executor="aider"} 1.0' in metrics
    assert 'memind_canary_verdict{executor="aider",verdict="worse"} 1.0' in metrics
    assert 'memind_handoffs_total{executor="aider",outcome="failed"} 4.0' in metrics
    shown, doctor = stack.cli("canary"), stack.cli("doctor", "--strict", "--json")
    assert (shown.returncode, shown.stdout.split(":")[0], doctor.returncode) == (1, "worse", 1), shown.stderr
    assert [
        each["status"] for each in json.loads(doctor.stdout)["findings"] if each["check"] == "canary"
    ] == ["warning"]

    stack.stop()
    stack.start()
    async with stack.client() as client, stack.client("admin") as admin, database_of(stack) as db:
        await admin.set_routing(SetRouting(1, "canary", rollout_percent=100, execution_enabled=True))
        declined = await client.start_run(active())
        assert declined.status == "declined"
        assert "adapter" in declined.decision.closed_gates
        assert stack.cli("projections", "check", "shadow").returncode == 0
        assert await verdict_of(client) == before

        assert stack.cli("canary", "reopen", "aider", "--reason", "the model is back").returncode == 0
        assert stack.cli("projections", "rebuild", "shadow").returncode == 0
        async with stack.client("worker") as worker:
            await worker.heartbeat(Heartbeat("w1", ("aider",)))
            assert (await hand_off(client, worker, "succeeded")).status == "waiting"
        (aider,) = (await client.canary_verdict("aider")).executors
        assert (aider.verdict, aider.counted_runs, aider.guard.tripped_at) == ("inconclusive", 1, None)

        reopened, tripped = await db.fetch(GUARD_EVENTS)
        assert (reopened["actor"], json.loads(reopened["body"])["reason"]) == ("admin", "the model is back")
        assert (tripped["actor"], json.loads(tripped["body"])["evidence"]["countedFailures"]) == ("engine", 5)
        public = b"".join(row[0] for row in await db.fetch("select body from memind_orchestrator.events"))
        assert b"SECRET" not in public
        assert user_tag(b"", "t1", "SECRET-0").encode() not in public


async def test_handoff_is_closed_for_as_long_as_the_shadow_projector_is_behind(new_stack):
    stack = new_stack(**SETTINGS, guard_max_lag_seconds=1)
    async with stack.client() as client, stack.client("admin") as admin, stack.client("worker") as worker:

        async def new_run_is(status):
            run = await client.start_run(active(user=new_id()))
            await client.cancel_run(run.run_id)
            return run.status == status and run

        async def metric_is(value):
            async with aiohttp.ClientSession() as http, http.get(f"{stack.setting('url')}/metrics") as reply:
                return f"\nmemind_guard_behind {value}\n" in await reply.text()

        await admin.set_routing(ACTIVE_ROUTING)
        await worker.heartbeat(Heartbeat("w1", ("aider",)))
        with paused(stack.processes()["projector shadow"]):
            await client.start_run(observing())

            async def adapter_is_closed():
                gates = (await client.read(GET_STATUS, GET_STATUS.query())).gates
                return any(each.gate == "adapter" and each.state == "closed" for each in gates)

            await eventually(adapter_is_closed)
            declined = await new_run_is("declined")
            assert (declined.native_may_run, declined.decision.closed_gates) == (True, ("adapter",))
            assert "shadow projector" in declined.gating.explanations[0]
            await eventually(lambda: metric_is(1.0))
        await eventually(lambda: new_run_is("waiting"))
        await eventually(lambda: metric_is(0.0))
