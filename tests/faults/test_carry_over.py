"""`restore --replace` repeats what the replaced database erased or revoked after the backup."""

from memind_orchestrator.client import Client
from memind_schemas.routing import SetRouting
from memind_schemas.workers import ClaimJobs, CompleteJob, Heartbeat, StartJob
from ops import sample_plans
from tests.support import OPEN_GATES, active, database_of, new_id, observing, refused

SETTINGS = OPEN_GATES | {"allowed_users": "ERASED-USER,kept"}
PRIVATE_BODIES = "select string_agg(private, '') from memind_orchestrator.events"


def restore(stack, backup, data_dir):
    return stack.cli("restore", backup, "--data-dir", data_dir, "--replace", check=True)


async def test_a_restore_brings_back_no_erased_user_revoked_token_or_removed_webhook(new_stack, tmp_path):
    stack, backup = new_stack(**SETTINGS), tmp_path / "backup"
    async with stack.client("admin") as admin, stack.client("worker") as worker:
        await admin.set_routing(
            SetRouting(0, "canary", user_allowlist=("ERASED-USER", "kept"), execution_enabled=True)
        )
        await worker.heartbeat(Heartbeat("w1", ("aider",)))
        await admin.start_run(active("running", user="kept"))
        (job,) = (await worker.claim_jobs(ClaimJobs("w1", new_id(), ("aider",), 1, 0))).jobs
        await worker.start_job(StartJob(job.job_id, job.lease_token))
        await admin.start_run(active("queued", "ERASED-TEXT", user="ERASED-USER"))
        await admin.start_run(active("ended", "ERASED-TEXT", user="ERASED-USER"))
        await admin.cancel_run("ended")
        await admin.start_run(observing("kept"))
        plan = await admin.create_plan(sample_plans.translations(new_id(), 5, 1))
        tokens = {name: await admin.issue_token(name, "auditor") for name in ("gone", "stays")}
        await admin.add_webhook("gone", stack.setting("url"), ["guard.tripped"])
        stack.cli("backup", backup, check=True)

        await worker.complete_job(CompleteJob(job.job_id, job.lease_token, "succeeded"))
        await admin.delete_run("running")
        await admin.delete_plan(plan.plan_id)
        await admin.erase_user("ERASED-USER", apply=True)
        await admin.issue_token("newcomer", "auditor")
        for name in "gone", "newcomer":
            await admin.revoke_token(name)
        await admin.remove_webhook("gone")
    stack.stop()

    elsewhere = restore(stack, backup, tmp_path / "elsewhere")
    assert "erased after the backup are back" in elsewhere.stderr
    done = restore(stack, backup, stack.data_dir)
    assert "runs 2, plans 1, users in allowlists 1, tokens 1, webhooks 1" in done.stdout
    assert "delete each again: run/running" in done.stderr
    stack.settings["allowed_users"] += ",added"
    stack.start()

    async with stack.client("admin") as admin, database_of(stack) as db:
        for run_id in "queued", "ended":
            with refused("run_deleted"):
                await admin.get_run(run_id)
        assert (await admin.get_run("kept")).status == "succeeded"
        assert [each.run_id for each in (await admin.runs_in_doubt()).runs] == ["running"]
        routing = await admin.get_routing()
        assert (routing.user_allowlist, routing.stopped) == (("kept",), True)
        assert (await admin.get_gates()).allowed_users == ("added", "kept")
        assert (await admin.list_webhooks()).webhooks == []
        assert b"ERASED-" not in await db.fetchval(PRIVATE_BODIES)
    async with Client(token=tokens["stays"], url=stack.setting("url")) as person:
        assert (await person.get_run("kept")).status == "succeeded"
    async with Client(token=tokens["gone"], url=stack.setting("url")) as person:
        with refused("unauthorized"):
            await person.get_run("kept")
    assert stack.cli("audit", "verify").returncode == 0
