"""Plan runs, with real workers."""

import asyncio
import json
import sys
from contextlib import suppress
from pathlib import Path

import psutil
from msgspec.structs import replace

from memind_schemas.execution import Authorization
from memind_schemas.plan.catalogue import UpdateCatalogue
from memind_schemas.plan.requests import ClonePlan, ResolveCall
from memind_schemas.routing import SetRouting
from memind_schemas.workers import ClaimJobs, Heartbeat
from tests.integration.plans.plan_fixture import act, invocation
from tests.scanning import places_holding
from tests.support import active, eventually, new_id, refused
from tests.unit.plan import given

SETTINGS = {"lease_ms": 2000, "cells": "Structured, jexl"}
MCP_SERVER = Path(__file__).parents[1] / "steps" / "mcp_server.py"


async def results(admin, run):
    return {each.node: each async for each in admin.plan_results(run.plan.plan_id)}


async def test_steps_share_the_workspace_and_nothing_else_enters_it_until_the_run_ends(stack, site, admin):
    async with stack.worker(site.file), stack.client("worker") as other:
        first = await site.start(
            act("a", until="go"), act("b", until="go"), act("c"), wiring="start>a start>b b>c"
        )
        await site.called("a", "b")
        second = await site.start(act("d"))
        await other.heartbeat(Heartbeat("other", ("aider",), workspaces=(site.alias,)))
        code = await admin.start_run(active(workspace=site.alias))
        assert not (await other.claim_jobs(ClaimJobs("other", new_id(), ("aider", "tool:act")))).jobs
        assert (await admin.withdraw_run(code.run_id)).status == "declined"
        (site.workspace / "go").touch()
        assert await site.outcome(first) == await site.outcome(second) == ("succeeded", None)
    assert site.calls[2:] == ["c", "d"]


async def test_portal_sees_who_holds_the_workspace_and_reads_its_run_s_results(stack, site, admin):
    async with stack.worker(site.file), stack.client("service") as portal:
        first = await site.start(given.call("a", "leak"))
        assert await site.outcome(first) == ("halted", "node_failed")
        second = await portal.start_run(invocation(await site.approved(act("b"))))
        waiting = await portal.get_execution(second.run_id)
        assert (waiting.nodes["b"], waiting.workspace_held_by.run_id) == ("queued", first.run_id)
        assert (await portal.run_steps(second.run_id)).workspace_held_by == waiting.workspace_held_by
        shown = stack.cli("plans", "results", first.plan.plan_id).stdout
        assert "a (frame 1): Failed: the tool reported an error.\n      ValueError: [secret]" in shown
        await admin.cancel_run(first.run_id)
        assert await site.outcome(second) == ("succeeded", None)
        assert (await results(portal, second))["b"].output.items == ({"value": "b"},)


async def test_a_step_goes_to_the_worker_that_can_do_it(stack, site, admin):
    nodes = act("a"), given.branch("b", "a.value == 'a'", "jexl"), act("c")
    async with stack.worker(site.file):
        plan = await site.approved(*nodes, wiring="start>a a>b b>c:match")
        declined = await admin.start_run(invocation(plan))
        assert declined.decision.closed_gates == ("worker_health",)
        assert "cell:jexl" in declined.gating.explanations[0]
        site.serve(cells=["JEXL"])
        async with stack.worker(site.file):
            refused_user = await admin.start_run(invocation(plan, authorization=Authorization(granted=False)))
            assert refused_user.decision.closed_gates == ("authorization",)
            assert await site.outcome(await admin.start_run(invocation(plan))) == ("succeeded", None)
    assert site.calls == ["a", "c"]


async def test_a_killed_worker_halts_an_unsafe_call_until_an_operator_decides(stack, site, admin):
    async with stack.worker(site.file) as worker:
        run = await site.start(act("a"), act("b", until="never"), act("c"))
        await site.called("b")
        worker.kill()
    async with stack.worker(site.file):
        assert await site.outcome(run) == ("halted", "process_death")
        assert (await admin.resume_run(run.run_id)).status == "halted"
        (blocked,) = (await admin.get_execution(run.run_id)).blocked
        assert (blocked.node, blocked.status, len(await site.holds())) == ("b", "indeterminate", 1)
        with refused("run_not_terminal"):
            await admin.delete_plan(run.plan.plan_id)
        assert stack.cli("plans", "resolve", run.run_id, "Skip").returncode == 0
        assert "succeeded" in stack.cli("plans", "resume", run.run_id).stdout
    assert site.calls == ["a", "b", "c"]
    assert "An operator chose to skip it." in await admin.plan_history(run.plan.plan_id)


async def test_a_killed_worker_s_safe_call_is_made_again_under_the_same_key(stack, site, admin):
    async with stack.worker(site.file) as worker:
        run = await site.start(act("a", "look", until="go", replaySafe=True, onIndeterminate="retry"))
        await site.called("a")
        worker.kill()
    (site.workspace / "go").touch()
    async with stack.worker(site.file):
        assert await site.outcome(run) == ("succeeded", None)
    jobs = (await admin.list_jobs(run_id=run.run_id)).jobs
    assert (site.calls, len({job.idempotency_key for job in jobs})) == (["a", "a"], 1)


async def test_a_tool_that_outlives_its_timeout_holds_the_workspace_until_it_returns(stack, site, admin):
    async def released():
        return not await site.holds()

    async with stack.worker(site.file):
        run = await site.start(act("a", "dawdle", until="go"), act("b"), wiring="start>a a>b:error")
        assert await site.outcome(run) == ("succeeded", None)
        assert ((await results(admin, run))["a"].failure, len(await site.holds())) == ("timeout", 1)
        (site.workspace / "go").touch()
        await eventually(released)


async def test_a_cancel_ends_the_run_and_starts_nothing_more(stack, site, admin):
    async with stack.worker(site.file):
        run = await site.start(act("a", until="go"), act("b"))
        await site.called("a")
        with refused("already_started"):
            await admin.withdraw_run(run.run_id)
        await admin.cancel_run(run.run_id)
        assert await site.outcome(run) == ("cancelled", "cancel_requested")
        (site.workspace / "go").touch()
    assert site.calls == ["a"]


async def test_a_run_that_no_worker_claims_halts_and_the_plan_can_run_again_after_a_withdrawal(
    stack, site, admin
):
    async with stack.client("worker") as idle:
        await idle.heartbeat(Heartbeat(new_id(), ("tool:act",), workspaces=(site.alias,)))
    plan = await site.approved(act("a"), act("b"), wiring="start>a start>b")
    run = await admin.start_run(invocation(plan, queue_timeout_ms=50))
    assert await site.outcome(run) == ("halted", "queue_timeout")
    assert (await admin.withdraw_run(run.run_id)).status == "declined"
    async with stack.worker(site.file):
        assert await site.outcome(await admin.start_run(invocation(plan))) == ("succeeded", None)
    assert sorted(site.calls) == ["a", "b"]


async def test_a_changed_tool_halts_the_run_until_it_is_restored(stack, site, admin):
    (tool,) = (each for each in (await admin.get_catalogue()).tools if each.name == "act")
    async with stack.worker(site.file):
        run = await site.start(act("a", until="go"), act("b"))
        await site.called("a")
        await admin.update_catalogue(UpdateCatalogue((replace(tool, untrusted=True),)))
        (site.workspace / "go").touch()
        assert (await site.outcome(run), site.calls) == (("halted", "authority_revoked"), ["a"])
        with refused("version_conflict", "catalogue_changed"):
            await admin.resume_run(run.run_id)
        await admin.update_catalogue(UpdateCatalogue((tool,)))
        await asyncio.gather(admin.resume_run(run.run_id), admin.resume_run(run.run_id))
        assert (await site.outcome(run), site.calls) == (("succeeded", None), ["a", "b"])


async def test_a_failure_hides_the_worker_s_secrets_and_an_operator_can_end_the_run(stack, site, admin):
    async with stack.worker(site.file):
        run = await site.start(given.call("a", "leak"))
        assert await site.outcome(run) == ("halted", "node_failed")
    assert (await results(admin, run))["a"].error == "ValueError: [secret]"
    await admin.resolve_call(ResolveCall(run.run_id, 1, 1, "fail"))
    assert await site.outcome(run) == ("failed", "failed_by_operator")


async def test_results_and_history_larger_than_a_message_are_paged(stack, site, admin):
    sizes = [given.call(f"n{number}", "large", {"size": 60_000 + number}) for number in range(20)]
    uses = [given.call(f"u{n}", "act", {"name": given.ref(f"n{n}", "value")}) for n in range(20)]
    async with stack.worker(site.file):
        run = await site.start(*sizes, *uses, given.call("over", "large", {"size": 9_000_000}))
        assert await site.outcome(run) == ("halted", "node_failed")
    found = await results(admin, run)
    assert ({len(found[f"n{n}"].output.items[0]["value"]) for n in range(20)}, found["over"].failure) == (
        set(range(60_000, 60_020)),
        "too_large",
    )
    assert (await admin.plan_history(run.plan.plan_id)).count("x" * 60_000) == 20


async def test_a_users_large_results_and_loops_are_exported_and_erased(stack, site, admin):
    user = f"user-{new_id()}"
    site.write({"large.md": f"{user}\n" * 10_000})
    claim = [{"capability": "files", "scope": "large.md", "verb": "read"}]
    load = given.call("a", "load", {"path": "large.md"}, authority=claim)
    loop = given.call("b", "large", {"size": given.ref("$item")}, forEach={"in": [1, 300_000], "maxItems": 2})
    async with stack.worker(site.file):
        run = await site.start(load, loop, user_id=user)
        assert await site.outcome(run) == ("succeeded", None)
    assert await places_holding(stack, user) == {"events", "artifacts"}
    assert await places_holding(stack, "x" * 99_999) == {"artifacts"}

    exported = [line async for line in admin.export_user(user)]
    stored = b"".join(line.content for line in exported if hasattr(line, "content"))
    assert stored.count(user.encode()) >= 10_000 and b"x" * 300_000 in stored
    assert (await admin.erase_user(user, apply=True)).receipt.erased == exported[-1].exported
    assert await places_holding(stack, user) == await places_holding(stack, "x" * 99_999) == set()
    with refused("run_deleted"):
        await admin.run_steps(run.run_id)


async def test_a_large_result_reaches_a_later_step_and_its_readers_and_is_erased(stack, site, admin):
    claim = [{"capability": "files", "scope": "out", "verb": "update"}]
    save = given.call("b", "write", {"path": "out", "text": given.ref("a", "value")}, authority=claim)
    async with stack.worker(site.file):
        run = await site.start(given.call("a", "large", {"size": 8_000_000}), save)
        assert await site.outcome(run) == ("succeeded", None)
    assert (site.workspace / "out").read_text() == "x" * 8_000_000
    stored = (await results(admin, run))["a"].output.stored
    async with stack.client("agent") as author:
        assert json.loads(await author.fetch_artifact(stored.artifact)) == {
            "items": [{"value": "x" * 8_000_000}]
        }
    (shown,) = json.loads(stack.cli("plans", "results", run.plan.plan_id, "--node", "a").stdout)
    assert shown["output"] == {"items": [{"value": "x" * 8_000_000}]}
    await admin.delete_run(run.run_id)
    with refused("not_found"):
        await admin.fetch_artifact(stored.artifact)


def mcp_servers_of(worker):
    """The servers themselves, without their sandboxes or the supervisors, of which the worker may keep several."""
    servers = []
    for process in worker.children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if process.cmdline()[1:] == [str(MCP_SERVER)]:
                servers.append(process)
    return servers


async def test_an_mcp_server_that_died_is_launched_again(stack, site, admin):
    site.serve(mcp={"ex": {"program": sys.executable, "args": [MCP_SERVER]}})
    assert "ex.shell" in stack.cli("catalogue", "import", "-c", site.file).stdout
    die, where = given.call("a", "ex.die"), given.call("b", "ex.shell", {"script": "pwd"})
    async with stack.worker(site.file) as worker:
        run = await site.start(die, where, wiring="start>a a>b:error")
        assert await site.outcome(run) == ("succeeded", None)
        assert (await results(admin, run))["b"].output.items == ({"value": f"{site.workspace}\n"},)
        (server,) = mcp_servers_of(worker)
        sandbox = server.parent().parent()  # bwrap, above its init process
        server.kill()
        await eventually(lambda: not sandbox.is_running())
        assert await site.outcome(await site.start(where)) == ("succeeded", None)
        assert not await site.holds()


async def test_a_worker_less_confined_than_the_catalogue_refuses_until_that_is_approved(stack, site, admin):
    async def imported(*options, **keys):
        site.serve(mcp={"loose": {"program": sys.executable, "args": [MCP_SERVER], **keys}})
        assert stack.cli("catalogue", "import", "-c", site.file, *options).returncode == 0
        return {tool.name: tool for tool in (await admin.get_catalogue()).tools if "loose." in tool.name}

    tools = await imported("--exclude", "loose.[acr]*", network=["example.com"])
    assert tools.keys() == {"loose.shell", "loose.die"}
    assert (await imported(tools={"shell": {"replay_safe": True}})).keys() == {"loose.shell"}
    touch = given.call("a", "loose.shell", {"script": f"touch {site.workspace}/ran"})
    site.serve(mcp={"loose": {"program": sys.executable, "args": [MCP_SERVER], "sandbox": False}})
    async with stack.worker(site.file):
        run = await site.start(touch)
        assert await site.outcome(run) == ("halted", "node_failed")
        assert not (site.workspace / "ran").exists()
        await admin.cancel_run(run.run_id)
        assert (await imported(sandbox=False))["loose.shell"].replay_safe
        assert await site.outcome(await site.start(touch)) == ("succeeded", None)
        assert (site.workspace / "ran").exists()


async def test_a_run_is_replayed_and_erased_with_all_its_steps(stack, site, admin, db):
    async with stack.worker(site.file):
        run = await site.start(act("a"), act("b"))
        assert await site.outcome(run) == ("succeeded", None)
    clone = await admin.clone_plan(ClonePlan(new_id(), run.plan.plan_id))
    assert clone.lineage.completed_at_clone == ("a", "b")
    replay = json.loads(stack.cli("audit", "replay", run.run_id, "--json").stdout)
    assert [job["status"] for job in replay["jobs"]] == ["succeeded"] * 2
    assert "plan_approved" in [moment["type"] for moment in replay["timeline"]]
    assert stack.cli("audit", "replay", run.run_id).returncode == 0
    events = (await admin.execution_events(run.run_id)).events
    assert [event.sequence for event in events] == list(range(1, 9))

    await admin.delete_plan(run.plan.plan_id)
    left = """select split_part(stream, '/', 1), type from memind_orchestrator.events
              where stream ~ $1 and body is not null"""
    kinds = ["admission", "execution", "job", "job", "run"]
    assert sorted(map(tuple, await db.fetch(left, run.run_id))) == [(kind, "stream_erased") for kind in kinds]
    assert not (await admin.list_jobs(run_id=run.run_id)).jobs
    assert stack.cli("audit", "verify").returncode == 0


async def test_an_emergency_stop_halts_the_run_until_routing_is_set_again(stack, site, admin):
    async with stack.worker(site.file):
        run = await site.start(act("a", until="go"), act("b"))
        await site.called("a")
        stopped = await admin.stop_execution()
        (site.workspace / "go").touch()
        assert (await site.outcome(run), site.calls) == (("halted", "gate_closed"), ["a"])
        with refused("version_conflict", "emergency stop"):
            await admin.resume_run(run.run_id)
        await admin.set_routing(
            SetRouting(expected_version=stopped.version, mode="off", execution_enabled=True)
        )
        await admin.resume_run(run.run_id)
        assert (await site.outcome(run), site.calls) == (("succeeded", None), ["a", "b"])
