"""The storm's plan traffic. It acts as a plan's author, its reviewer, and the operator when its run halts."""

import asyncio
import fcntl
from contextlib import suppress
from itertools import count

from memind_schemas.errors import Refusal
from memind_schemas.plan.graph import Target
from memind_schemas.plan.requests import CreatePlan, ResolveCall
from tests.faults.storm.history import PRIVATE, Ack
from tests.integration.plans.plan_fixture import invocation
from tests.unit.plan import given


async def run_to_success(traffic, plan_id, workspace, lines):
    """Create, approve and run a plan of three calls in a row. Only the second is safe to repeat."""
    history = traffic.history
    plan = await _approved(traffic, plan_id, workspace, lines)
    history.launches_allowed |= {f"{plan_id}.first": 1, f"{plan_id}.last": 1}
    for attempt in count():
        run_id = f"{plan_id}.{attempt}"
        history.users[run_id] = "planner"
        run = await traffic.nats.start_run(invocation(plan, run_id, user_id=f"{PRIVATE}-planner"))
        history.acks.append(Ack(f"run/{run_id}", "workflow_run_validated", run.position))
        if run.status != "declined":
            break
        await asyncio.sleep(0.2)
    while (run := await traffic.nats.wait_for_run(run_id)).status == "halted":
        await _resume_or_resolve(traffic.admin, run_id)
    assert run.status == "succeeded", run
    nodes = (await traffic.admin.get_execution(run_id)).nodes
    history.succeeded |= {f"{plan_id}.{node}" for node in nodes if node != "start" and nodes[node] == "done"}


async def _approved(traffic, plan_id, workspace, lines):
    def call(node, tool, lines, **terms):
        return given.call(
            node, tool, {"task": f"{plan_id}.{node}", "lines": lines, "secret": PRIVATE}, **terms
        )

    safe = {"replaySafe": True, "onIndeterminate": "retry"}
    nodes = (
        given.ENTRY,
        call("first", "once", lines),
        call("safe", "again", 3, **safe),
        call("last", "once", 2),
    )
    edges = tuple(given.edges("start>first first>safe safe>last"))
    await traffic.author.create_plan(CreatePlan(plan_id, Target("t1", workspace), PRIVATE, nodes, edges))
    await traffic.author.freeze_plan(plan_id)
    plan = await traffic.reviewer.approve_plan(await traffic.reviewer.get_plan(plan_id), PRIVATE)
    events = "plan_created", "plan_frozen", "plan_approved"
    traffic.history.acks += [Ack(f"plan/{plan_id}", event) for event in events]
    return plan


async def _resume_or_resolve(admin, run_id):
    """Resume before resolving anything, to test that a resume alone never repeats a call."""
    try:
        run = await admin.resume_run(run_id)
    except Refusal as refusal:
        if not refusal.message.startswith("gate_closed"):  # no heartbeat yet since the outage
            raise
        return await asyncio.sleep(0.5)
    if run.status == "halted":
        for blocked in (await admin.get_execution(run_id)).blocked:
            await admin.resolve_call(ResolveCall(run_id, blocked.frame, blocked.attempt, "skip", PRIVATE))
    return None


async def release_workspaces(traffic):
    """Release each held workspace whose tool has exited. A lease deadline cannot stop a tool, hence the hold."""
    for hold in (await traffic.admin.get_fleet()).held_workspaces:
        with traffic.deployment.writes(hold.workspace).open() as writes, suppress(BlockingIOError):
            fcntl.flock(writes, fcntl.LOCK_EX | fcntl.LOCK_NB)
            fcntl.flock(writes, fcntl.LOCK_UN)
            await traffic.admin.release_workspace(hold.workspace, hold.job_id)
