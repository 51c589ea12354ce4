"""Today's code opens a database that release 0.1.0 made. make_fixture.py says what is in it."""

import asyncio
import json
from pathlib import Path

import msgspec
import pytest

from memind_orchestrator.client import Client
from memind_schemas import commands
from memind_schemas.execution import Authorization, PlanExecution
from memind_schemas.plan.requests import ApprovePlan, ResolveCall
from memind_schemas.plan.steps import StepSucceeded
from memind_schemas.runs import StartRun
from memind_schemas.workers import ClaimJobs, CompleteJob, Heartbeat, StartJob
from tests.scanning import places_holding
from tests.support import active, claim_and_start, new_id, observing, refused

FIXTURE = Path(__file__).with_name("0.1.0")
FACTS = json.loads((FIXTURE / "facts.json").read_text())
ANSWERS = [json.loads(line) for line in (FIXTURE / "answers.jsonl").read_text().splitlines()]
SETTINGS = FACTS["settings"]  # other settings would add an event to the routing stream
EXECUTORS = ("aider", "tool:publish")


@pytest.fixture(scope="module")
def stack(own_stack):
    """The tests share it and run in order: those that add to the store come after the recorded answers."""
    own_stack.stop()
    done = own_stack.cli("restore", FIXTURE / "backup.dump", "--data-dir", own_stack.data_dir, "--replace")
    assert done.returncode == 0, done.stderr
    own_stack.start()
    return own_stack


async def routing_as_restored(admin, recorded):
    """The recorded routing, after the emergency stop that a restore adds."""
    stop = (await admin.routing_events(after=recorded["revision"])).events[-1]
    return recorded | {
        "version": recorded["version"] + 1,
        "stopped": True,
        "executionEnabled": False,
        "revision": recorded["revision"] + 2,
        "position": stop.position,
        "updatedAt": msgspec.to_builtins(stop.timestamp),
    }


@pytest.fixture
async def worker(stack):
    async with stack.client("worker") as client:
        await client.heartbeat(Heartbeat("w1", EXECUTORS))
        yield client


def without_new_fields(now, recorded):
    """`now`, with only the fields that `recorded` has, at every depth."""
    if isinstance(now, dict) and isinstance(recorded, dict):
        return {name: without_new_fields(now[name], recorded[name]) for name in now.keys() & recorded.keys()}
    if isinstance(now, list) and isinstance(recorded, list) and len(now) == len(recorded):
        return list(map(without_new_fields, now, recorded))
    return now


def stable_part(body):
    """Leave out what may change: the wording of an error, and the log position at which a list was read."""
    if isinstance(body, dict) and "error" in body:
        return body["error"]["code"]
    if isinstance(body, dict) and "nextCursor" in body:
        return {name: value for name, value in body.items() if name != "position"}
    return body


def assert_verifies(stack):
    """The chain still holds the release's head, and each read model equals a fresh fold of the log."""
    for arguments in (["audit", "verify", "--anchor", FACTS["anchor"]], ["projections", "check"]):
        done = stack.cli(*arguments)
        assert done.returncode == 0, done.stdout + done.stderr


def without_doubt(now, recorded):
    """The halted run is open, so the restore adds one event to it. Leave out that, and the fields that it moves."""

    def strip(value):
        if isinstance(value, list):
            return [strip(each) for each in value if "workflow_run_doubted" not in json.dumps(each)]
        if isinstance(value, dict):
            is_run = "runId" in value and ("revision" in value or "timeline" in value)
            moved = ("position", "revision", "updatedAt") if is_run else ()
            return {name: strip(each) for name, each in value.items() if name not in moved}
        return value

    return strip(now), strip(recorded)


async def assert_answers_are_unchanged(stack, http):
    headers = {"Authorization": f"Bearer {stack.setting('admin_token')}"}
    for answer in ANSWERS:
        reply = await http.get(answer["path"], headers=headers)
        body = await (reply.json() if reply.content_type == "application/json" else reply.text())
        recorded = answer["body"]
        if answer["path"] == "/v1/routing":
            async with stack.client("admin") as admin:
                recorded = await routing_as_restored(admin, recorded)
        elif answer["path"].startswith(("/v1/runs/plan-halted", "/v1/audit/runs/plan-halted")):
            body, recorded = without_doubt(body, recorded)
        now = stable_part(without_new_fields(body, recorded))
        assert (reply.status, now) == (answer["status"], stable_part(recorded)), answer["path"]


async def claim(worker, workspace):
    return (await worker.claim_jobs(ClaimJobs("w1", new_id(), EXECUTORS, workspaces=(workspace,)))).jobs


async def complete(worker, job, **fields):
    await worker.start_job(StartJob(job.job_id, job.lease_token))
    await worker.complete_job(CompleteJob(job.job_id, job.lease_token, "succeeded", **fields))


async def test_the_api_gives_the_recorded_answers(stack, http):
    await assert_answers_are_unchanged(stack, http)


def test_the_chain_verifies_and_the_read_models_equal_a_fresh_fold(stack):
    assert_verifies(stack)


async def test_the_answers_are_the_same_after_a_rebuild(stack, http):
    await asyncio.to_thread(stack.cli, "projections", "rebuild", "all", check=True)
    await assert_answers_are_unchanged(stack, http)


async def test_a_persons_token_still_works(stack):
    async with Client(token=FACTS["reviewerToken"], url=stack.setting("url")) as reviewer:
        assert (await reviewer.get_plan("plan-approved")).digest
        with refused("forbidden"):
            await reviewer.start_run(observing())


async def test_a_repeated_request_is_still_recognised(client):
    assert not (await client.start_run(observing("observed-0"))).created
    assert not (await client.start_run(active("succeeded", workspace="succeeded"))).created
    with refused("run_deleted"):
        await client.start_run(active("erased", workspace="erased"))


async def test_the_open_runs_are_in_doubt_and_go_on_once_an_operator_has_resumed_them(admin, worker):
    queued = ["queued-for-a-week", "queued-briefly"]
    assert {run.run_id for run in (await admin.runs_in_doubt()).runs} == {*queued, "plan-halted"}
    await admin.finish_restore("nothing ran after the backup", keep_in_doubt=True, keep_approvals=True)
    await admin.roll_back_routing(expected_version=5, to_version=4)
    with refused("version_conflict", "in doubt"):
        await admin.resume_run("plan-halted")
    assert await claim(worker, queued[0]) == []
    for run_id in (*queued, "plan-halted"):
        await admin.resolve_doubt(run_id, "resume", "it did not run")
    for run_id in queued:
        await complete(worker, *await claim(worker, run_id))
        assert (await admin.wait_for_run(run_id, timeout=30)).status == "succeeded"


async def test_a_held_workspace_stays_held_until_it_is_released(admin, worker):
    run = await admin.start_run(active(workspace="held"))
    assert await claim(worker, "held") == []
    assert (await admin.release_workspace("held", "held:executor")).released
    await worker.complete_job(CompleteJob(*await claim_and_start(worker, run), "succeeded"))
    assert (await admin.get_run(run.run_id)).status == "succeeded"


async def test_a_halted_plan_run_can_be_resumed(admin, worker):
    await admin.resolve_call(ResolveCall("plan-halted", 1, 1, "skip"))
    await admin.resume_run("plan-halted")
    assert (await admin.wait_for_run("plan-halted", timeout=30)).status == "succeeded"


async def test_a_released_approval_keeps_its_reason_and_never_expires(admin):
    (past,) = [each async for each in admin.plan_reviews("plan-approved")]
    assert (past.reason, past.review.expires_at, past.changes) == ("read it", None, ())
    read = await admin.get_plan("plan-approved")
    assert (read.digest, read.unknown_effects) == (past.review.digest, ("publish",))


async def test_a_plan_that_the_release_froze_can_be_approved_as_the_release_did(admin):
    digest = (await admin.get_plan("plan-approved")).digest
    assert (await admin.withdraw_approval("plan-approved", digest, "read it again")).state == "reviewable"
    again = await admin.send(commands.APPROVE_PLAN, ApprovePlan("plan-approved", digest, ()))
    assert (again.state, again.digest) == ("executable", digest)


async def test_an_approved_plan_can_be_run_by_its_digest(admin, worker):
    (summary,) = (each["body"] for each in ANSWERS if each["path"] == "/v1/plans/plan-approved")
    assert (await admin.get_plan("plan-approved")).digest == summary[
        "digest"
    ]  # computed again from the content
    terms = PlanExecution("plan-approved", summary["digest"], user_id="u1", authorization=Authorization(True))
    run = await admin.start_run(StartRun.of_plan(new_id(), terms))
    (job,) = await claim(worker, "plan-approved")
    await complete(worker, job, result=StepSucceeded("done"))
    assert (await admin.wait_for_run(run.run_id, timeout=30)).status == "succeeded"


async def test_new_work_and_a_deletion_extend_the_old_chain(stack, admin):
    assert (await admin.start_run(observing())).created
    assert (await admin.freeze_plan("plan-draft")).state == "reviewable"
    assert (await admin.delete_run("succeeded")).deleted
    await asyncio.to_thread(assert_verifies, stack)


async def test_a_user_of_the_release_is_found_exported_and_erased(stack, admin):
    user = '"u1"'  # with its quotes, since two characters could be part of anything
    assert {"failed", "declined", "plan-succeeded"} <= {
        run.run_id for run in (await admin.list_user_runs("u1")).runs
    }
    exported = [line async for line in admin.export_user("u1")]
    assert b"log of failed\n" in [line.content for line in exported if hasattr(line, "content")]
    assert "events" in await places_holding(stack, user)

    receipt = (await admin.erase_user("u1", apply=True)).receipt
    assert receipt.erased == exported[-1].exported
    assert receipt.erased.routing_versions == 1
    assert await places_holding(stack, user) == set()
    version = (await admin.get_routing()).version
    rolled_back = await admin.roll_back_routing(expected_version=version, to_version=2)
    assert (rolled_back.mode, rolled_back.user_allowlist) == ("canary", ())
    await asyncio.to_thread(assert_verifies, stack)
