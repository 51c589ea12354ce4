"""Changes to routing, through the client and the CLI."""

import asyncio
import json

import pytest

from memind_schemas import feeds
from memind_schemas.routing import SetRouting
from tests.portals import event_data_by_type, kit_for, set_routing_mode, task
from tests.support import eventually, new_id, refused, take


@pytest.fixture(scope="module")
def stack(own_stack):
    return own_stack


def shown(stack):
    return json.loads(stack.cli("routing", "show", "--json").stdout)


async def test_each_version_appears_on_the_stream_as_the_read_gives_it(stack, client):
    await set_routing_mode(stack, "off")
    async with client.subscribe(feeds.ROUTING, from_current=True) as updates:
        [first] = await take(updates, 1)
        for step, mode in enumerate(["shadow", "canary"], 1):
            reply = await set_routing_mode(stack, mode, user_allowlist=("u2", "u1", "u2"))
            [update] = await take(updates, 1)
            assert update.state == reply == await client.get_routing()
            assert (reply.version, reply.user_allowlist) == (first.state.version + step, ("u1", "u2"))


async def test_of_concurrent_changes_one_wins(admin):
    version = (await admin.get_routing()).version
    changes = [admin.set_routing(SetRouting(version, "canary", rollout_percent=n)) for n in range(1, 9)]
    replies = await asyncio.gather(*changes, return_exceptions=True)
    assert sorted(getattr(reply, "code", "won") for reply in replies) == ["version_conflict"] * 7 + ["won"]


async def test_portal_cannot_change_routing(stack):
    async with stack.client(nats=False) as portal:
        with refused("forbidden"):
            await portal.set_routing(SetRouting(0, "active"))


async def test_history_says_who_changed_what_and_names_no_user(stack, admin, db):
    user = new_id()
    listed = await set_routing_mode(stack, "canary", user_allowlist=(user,))
    await set_routing_mode(stack, "off")
    await admin.roll_back_routing(expected_version=listed.version + 1, to_version=listed.version)
    events = (await admin.routing_events(limit=1000)).events[-3:]
    assert [(e.actor, e.data["mode"], e.data["userCount"], e.data["rolledBackTo"]) for e in events] == [
        ("admin", "canary", 1, None),
        ("admin", "off", 0, None),
        ("admin", "canary", 1, listed.version),
    ]
    assert (await admin.get_routing()).user_allowlist == (user,)
    public = b"".join(row["body"] for row in await db.fetch("select body from memind_orchestrator.events"))
    history = stack.cli("routing", "history", "--limit", 1000).stdout
    assert f"rolledBackTo={listed.version}" in history
    assert user not in history + public.decode() + stack.log_file.read_text()


async def test_set_changes_only_what_is_given_and_shows_the_change(stack):
    before = await set_routing_mode(
        stack, "shadow", user_allowlist=("u1", "u2"), rollout_percent=5, execution_enabled=True
    )
    change = "routing", "set", "--mode", "Canary", "--add-user", " u3 ", "--remove-user", "u1"
    assert stack.cli(*change, "--dry-run").stdout.splitlines() == [
        "mode: shadow -> canary",
        "users: 2 listed -> 2 listed (+1 -1)",
        f"Nothing was changed: routing is at version {before.version}.",
    ]
    after = json.loads(stack.cli(*change, "--json").stdout)
    assert (after["version"], after["mode"], after["userAllowlist"]) == (
        before.version + 1,
        "canary",
        ["u2", "u3"],
    )
    assert (after["rolloutPercent"], after["executionEnabled"]) == (5, True)
    assert "Nothing was changed" in stack.cli("routing", "set", "--percent", 5).stdout
    assert "version_conflict" in stack.cli("routing", "set", "--percent", 0, "--expected-version", 0).stderr
    assert "may contain only" in stack.cli("routing", "set", "--workflow", "a b", "--dry-run").stderr
    assert shown(stack) == after
    assert "mode: canary -> shadow" in stack.cli("routing", "rollback", before.version).stdout


async def test_the_emergency_stop_holds_until_routing_is_set(stack):
    await set_routing_mode(stack, "active", execution_enabled=True)
    assert "are being cancelled" in stack.cli("stop", "--cancel-running").stdout
    assert shown(stack).items() >= {"stopped": True, "executionEnabled": False}.items()
    assert "emergency stop: yes -> no" in stack.cli("routing", "set", "--execution").stdout
    assert shown(stack).items() >= {"stopped": False, "executionEnabled": True, "mode": "active"}.items()


async def test_a_saved_mode_is_not_mistaken_for_effective_wiring(stack):
    def wiring():
        requested, effective = stack.cli("routing").stdout.split("Effective")
        assert requested.splitlines()[1].split() == ["mode", "shadow"]
        return " ".join(effective.split())

    await set_routing_mode(stack, "shadow")
    assert "shadow wiring no No Portal has reported" in wiring()
    async with kit_for(stack, nats_url="", portal_id="portal-a"):
        pass
    assert "shadow wiring yes" in (reported := wiring())
    assert "portal-a" in reported


async def test_the_engines_kill_switch_reaches_portal_and_routing_outlives_the_restart(new_stack):
    stack = new_stack()
    before = await set_routing_mode(stack, "active", user_allowlist=("u1",))
    async with kit_for(stack) as kit:
        await asyncio.to_thread(stack.stop)
        stack.settings["kill_switch"] = 1
        await asyncio.to_thread(stack.start)
        await eventually(lambda: shown(stack)["killSwitch"])
        await eventually(lambda: kit.observe(task()).reason == "kill_switch")
        kit.observe(run := task())
    assert await event_data_by_type(stack, run) == {}
    assert shown(stack).items() >= {"version": before.version, "userAllowlist": ["u1"]}.items()
    assert "kill switch is on" in stack.cli("routing", "set", "--percent", 1).stderr
