"""A kit decides as routing says, reports each run, and keeps users' data in Portal."""

import hashlib
import hmac

import pytest

from tests.conformance.driver import expect, task, work
from tests.portals import SECRET

both_transports = pytest.mark.parametrize("nats", [False, True], ids=["http", "nats"])

PLANNED, COMPLETED, FINISHED = "execution_planned", "shadow_completed", "native_run_finished"


@both_transports
async def test_a_run_reports_its_decision_and_both_outcomes_without_a_gap(portal, client, nats):
    kit = await portal.start_in("shadow", nats=nats, handoff_enabled=1)
    run, smoke = (
        task(runId=f"a/b?é #{kit.portal_id}", requestId="q1", sessionId="séance 🙂"),
        task(synthetic=True),
    )
    decision, _ = await kit.observe(run, smoke)
    await kit.finished(run, status="failed")
    await kit.close()

    planned, shadow, native = await kit.reported(run, PLANNED, COMPLETED, FINISHED)
    digest = hmac.digest(SECRET.encode(), run["sessionId"].encode(), "sha256")
    assert planned["sessionBucket"] == shadow["sessionBucket"] == int.from_bytes(digest[:8]) % 1024
    expected = {"engine": "native", "dryRun": True, "handoffAllowed": False, "reason": "canary_not_selected"}
    assert decision.items() >= expected.items()
    assert planned.items() >= (expected | {"mode": "shadow", "taskType": "page_data"}).items()
    assert shadow["latencyMs"] > 0
    assert native == {"status": "failed"}
    assert [data.get("synthetic") for data in await kit.reported(smoke, PLANNED, COMPLETED)] == [True, True]
    observed = await client.get_run(run["runId"])
    assert (observed.request_id, observed.config_version) == ("q1", planned["configVersion"])
    assert planned["configVersion"] == (await client.get_routing()).version

    async def has_no_gaps():
        return await kit.gaps() == 0

    async def has_reported_its_stop():
        return any(event["data"].get("stopping") for event in await kit.events())

    await expect(has_reported_its_stop)
    await expect(has_no_gaps)
    wiring = [event["data"] for event in await kit.events() if event["type"] == "portal_wiring_reported"]
    assert {
        "shadowWiringEnabled": True,
        "validationGateEnabled": False,
        "handoffEnabled": True,
        "stopping": True,
    }.items() <= wiring[-1].items()


@both_transports
async def test_it_follows_routing(portal, admin, nats):
    kit, expected = await portal.start(nats=nats), []

    async def decides(candidate, reason, *types, **fields):
        [decision] = await kit.observe(run := task(**fields))
        assert (decision["engine"], decision["candidateEngine"], decision["reason"]) == (
            "native",
            candidate,
            reason,
        )
        await kit.finished(run)
        expected.append((run, types))

    observed = PLANNED, COMPLETED, FINISHED
    await kit.route("off")
    await decides("native", "mode_off")
    await kit.route("active", workflow_allowlist=("other",))
    await decides("native", "workflow_not_allowlisted", PLANNED, FINISHED)
    await decides("native", "workflow_not_allowlisted", workflow="chat")
    await decides("orchestrator", "active", *observed, workflow="other")
    await kit.route("canary", user_allowlist=("listed",), rollout_percent=50)
    await decides("orchestrator", "user_allowlisted", *observed, userId="listed")
    for user in (f"usér-{number}" for number in range(12)):
        if int.from_bytes(hashlib.sha256(f"code-run-v1:{user}".encode()).digest()[:8]) % 100 < 50:
            await decides("orchestrator", "rollout_percent", *observed, userId=user)
        else:
            await decides("native", "canary_not_selected", *observed, userId=user)
    await kit.follow(await admin.stop_execution())
    await decides("native", "stopped", *observed, userId="listed")
    await kit.close()
    for run, types in reversed(expected):
        await kit.reported(run, *types)


async def test_it_keeps_reporting_its_wiring(portal, admin):
    kit, heard = await portal.start_in("shadow", wiring_report_ms=100), set()

    async def heard_often():
        portals = (await admin.canary_readiness()).wiring.portals
        heard.update(each.heard_at for each in portals if each.portal_id == kit.portal_id)
        return len(heard) > 3

    await expect(heard_often)


@both_transports
async def test_it_sends_no_user_data(portal, nats):
    gates = {"handoff_enabled": 1, "page_data_validation_gate_enabled": 1}
    kit = await portal.start_in("canary", {"user_allowlist": ("PRIVATE-user",)}, nats=nats, **gates)
    run = task(userId="PRIVATE-user", sessionId="PRIVATE-session")
    await kit.hand_off(run, work(instruction="PRIVATE words", workspace="PRIVATE", tenantId="PRIVATE"))
    await kit.validate(run, {"id": "links", "status": "failed", "errorCode": "/srv/PRIVATE"})
    await kit.finished(run, status="PRIVATE error text")
    await kit.observe(task(taskType="PRIVATE words in the wrong place"))
    await kit.close()
    assert run["runId"].encode() in portal.sent
    assert b"PRIVATE" not in portal.sent, "user data left Portal"
    assert SECRET.encode() not in portal.sent, "the session secret left Portal"


async def test_an_invalid_task_raises_nothing_and_leaves_a_gap(portal):
    kit = await portal.start_in("shadow")
    invalid = [
        task(runId=""),
        task(runId="a\nb"),
        task(runId="x" * 513),
        task(userId=7),
        task(taskType="two words"),
    ]
    assert {decision["engine"] for decision in await kit.observe(*invalid)} == {"native"}
    await kit.finished(*invalid)
    await kit.close()
    assert (await kit.counts()).keys() == {"portal_wiring_reported"}
    assert await kit.gaps() == 2 * len(invalid)
