"""The gates hold through restarts and takeovers, with real engines."""

import asyncio
import json

import psutil
import pytest

from memind_schemas.errors import SETTING_PREFIX
from memind_schemas.gates import SetGates
from memind_schemas.reads import GET_STATUS
from memind_schemas.status import GetStatus
from tests.support import active, eventually, extra_process, paused, refused

SETTINGS = {"worker_timeout_ms": 600_000}


@pytest.fixture
def stack(open_stack):
    return open_stack


def standby(stack, engine_id, **settings):
    settings = {SETTING_PREFIX + name.upper(): str(value) for name, value in settings.items()}
    return extra_process(
        stack, "engine", env=stack.environment | {f"{SETTING_PREFIX}ENGINE_ID": engine_id} | settings
    )


async def engines(admin):
    return {each.engine for each in (await admin.read(GET_STATUS, GetStatus())).engines}


async def wait_for_gates(admin, **expected):
    async def match():
        gates = await admin.get_gates()
        return all(getattr(gates, name) == value for name, value in expected.items())

    await eventually(match)


async def closed_gates(admin):
    return (await admin.start_run(active())).decision.closed_gates


async def test_gates_set_takes_effect_at_once_and_is_in_the_history_and_the_replay(stack, admin, worker):
    done = stack.cli(
        "gates", "set", "--tenants", "t2, t3", "--add-user", "secret-user", "--reason", "an audit"
    )
    assert "tenants: * -> t2, t3" in done.stdout, done
    run = await admin.start_run(active())
    assert run.decision.closed_gates == ("admission",)
    (rule,) = (
        each
        for each in (await admin.replay_run(run.run_id)).handoff.rules
        if each.actor == "admin" and each.type == "gates_configured"
    )
    assert (rule.data["allowedTenants"], rule.data["reason"]) == (["t2", "t3"], "an audit")
    history = stack.cli("gates", "history").stdout
    assert "an audit" in history and "allowedUsers: 2 listed" in history and "secret-user" not in history

    async with stack.client("admin", nats=False) as over_http, stack.client() as portal:
        request = SetGates((await portal.get_gates()).version, "done", allowed_tenants=("t1",))
        with refused("forbidden"):
            await portal.set_gates(request)
        await over_http.set_gates(request)
    assert await closed_gates(admin) == ()


async def test_a_standbys_kill_switch_holds_through_takeovers_until_it_restarts_without_it(
    stack, admin, worker
):
    with standby(stack, "standby", kill_switch=1, max_active_jobs=7) as holder:
        await wait_for_gates(admin, kill_switch=True, max_active_jobs=7)
        await admin.set_gates(SetGates((await admin.get_gates()).version, "a test", max_active_jobs=50))
        assert "standby/" in stack.cli("gates", "set", "--end-kill-switch", "--reason", "a test").stderr
        findings = json.loads(stack.cli("doctor", "--json").stdout)["findings"]
        disagreements = [each["detail"] for each in findings if each["check"] == "engines"]
        assert [("KILL_SWITCH" in each, "standby/" in each) for each in disagreements] == [
            (True, True),
            (False, True),
        ]

        before, leader = await engines(admin), stack.processes()["engine"]
        with paused(psutil.Process(stack.up.pid)):
            leader.terminate()
            await eventually(lambda: leader.status() == "zombie")
            assert await closed_gates(admin) == ("kill_switch",)  # the standby leads
        holder.kill()

    async def only_a_new_engine_runs():
        now = await engines(admin)
        return now and not now & before

    await eventually(only_a_new_engine_runs)
    assert await closed_gates(admin) == ("kill_switch",)  # the restarted engine leads, without the setting
    assert "held by standby/" in (await asyncio.to_thread(stack.cli, "gates")).stdout

    with standby(stack, "standby", max_active_jobs=7):
        await wait_for_gates(admin, kill_switch=False)
    gates = await admin.get_gates()
    assert (
        gates.max_active_jobs,
        gates.allowed_tenants,
    ) == (50, ("t1",))
    assert await closed_gates(admin) == ()
