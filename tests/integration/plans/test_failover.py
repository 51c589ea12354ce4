"""Engine failover during a plan's run. It has its own stack, because test_runs.py's short leases would expire."""

from memind_schemas.plan.graph import Node
from tests.integration.plans.plan_fixture import act
from tests.support import eventually
from tests.unit.plan import given


async def test_a_killed_engine_repeats_nothing(stack, site):
    nodes = [act(f"n{number}", until="go" if number == 10 else None) for number in range(30)]
    async with stack.worker(site.file):
        run = await site.start(*nodes)
        await site.called("n10")
        (site.workspace / "go").touch()
        stack.processes()["engine"].kill()
        assert await site.outcome(run) == ("succeeded", None)
    assert site.calls == [node.id for node in nodes]


async def test_a_retry_and_a_wait_outlast_the_engine_in_the_middle_of_a_loop(stack, site, admin):
    async def is_delayed():
        return (await admin.get_execution(run.run_id)).nodes["each"] == "delayed"

    each = given.call(
        "each",
        "flaky",
        {"name": given.ref("$item")},
        forEach={"in": ["x", "y"], "maxItems": 2},
        retry={"maxAttempts": 20, "delayMs": 1000, "maxDelayMs": 1000},
        replaySafe=True,
    )
    pause = Node("pause", "wait", {"durationMs": 2000})
    async with stack.worker(site.file):
        run = await site.start(
            each, pause, given.join("j"), act("z"), wiring="start>each start>pause each>j pause>j j>z"
        )
        await eventually(is_delayed)
        stack.processes()["engine"].kill()
        (site.workspace / "go").touch()
        assert await site.outcome(run) == ("succeeded", None)
    assert (site.calls[:2], site.calls[-2:]) == (["x", "x"], ["y", "z"])
