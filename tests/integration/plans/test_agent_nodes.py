"""Agent nodes on a real worker, with a shell script as the adapter."""

from tests.integration.plans.plan_fixture import TOOLS
from tests.integration.test_deletion import MARKER, marker_is_stored
from tests.unit.plan import given


def serve(site, script, **table):
    site.top = {"plans": {"tool_files": [TOOLS]}}
    site.shell_config(script, **table)


async def test_it_is_given_a_stored_result_and_deleting_the_plan_erases_all_that_it_said(stack, site, admin):
    serve(site, 'task=$MEMIND_JOB_INSTRUCTION_FILE; head -n 1 "$task"; cat "$task" > "$(head -n 1 "$task")"')
    instruction = {"$text": [f"{MARKER}\n", given.ref("a", "value")]}
    async with stack.worker(site.file):
        large = given.call("a", "large", {"size": 300_000})
        run = await site.start(large, given.agent("mend", instruction, executor="command"))
        assert await site.outcome(run) == ("succeeded", None)
    assert (site.workspace / MARKER).read_text() == f"{MARKER}\n" + "x" * 300_000
    assert f'"path":"{MARKER}"' in (await admin.run_steps(run.run_id)).steps[-1].result
    assert marker_is_stored(stack)
    await admin.delete_plan(run.plan.plan_id)
    assert not marker_is_stored(stack)


async def test_it_has_only_the_network_and_the_right_to_change_tests_that_were_approved(stack, site, admin):
    site.rules = {"verify": [["test", "-e", "test_new"]]}
    serve(site, "touch test_new", network=["example.com"])

    async def run_with(**keys):
        run = await site.start(given.agent("mend", executor="command", **keys))
        status, _ = await site.outcome(run)
        step = str((await admin.run_steps(run.run_id)).steps[-1])
        if status == "halted":  # It keeps the workspace.
            await admin.cancel_run(run.run_id)
        return status, step

    async with stack.worker(site.file):
        status, step = await run_with(allowTestChanges=True)
        assert (status, "outside_authority" in step) == ("halted", True)
        status, step = await run_with(network=["example.com"])
        assert (status, "verify_failed" in step) == ("halted", True)
        assert list(site.workspace.iterdir()) == []
        assert (await run_with(network=["example.com"], allowTestChanges=True))[0] == "succeeded"


async def test_a_cancel_leaves_the_workspace_untouched(stack, site, admin):
    serve(site, "touch half-done; sleep 600")
    async with stack.worker(site.file):
        run = await site.start(given.agent("mend", executor="command"))
        await site.appeared("half-done")
        await admin.cancel_run(run.run_id)
        assert (await site.outcome(run))[0] == "cancelled"
    assert (list(site.workspace.iterdir()), await site.holds()) == ([], [])
