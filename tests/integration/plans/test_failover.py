"""Engine failover during a plan's run. It has its own stack, because test_runs.py's short leases would expire."""

from tests.integration.plans.plan_fixture import act


async def test_a_killed_engine_repeats_nothing(stack, site):
    nodes = [act(f"n{number}", until="go" if number == 10 else None) for number in range(30)]
    async with stack.worker(site.file):
        run = await site.start(*nodes)
        await site.called("n10")
        (site.workspace / "go").touch()
        stack.processes()["engine"].kill()
        assert await site.outcome(run) == ("succeeded", None)
    assert site.calls == [node.id for node in nodes]
