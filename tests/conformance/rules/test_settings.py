"""A kit does nothing until it is turned on, and refuses settings that are unsafe."""

import pytest

from tests.conformance.driver import KitError, task, work
from tests.portals import set_routing_mode

ALL_GATES = {"handoff_enabled": 1, "page_data_validation_gate_enabled": 1}


async def test_without_the_wiring_gate_it_reads_no_other_setting_and_sends_nothing(portal):
    await set_routing_mode(portal.stack, "active", execution_enabled=True)
    kit = await portal.start(nats=True, shadow_observation_enabled=None, session_secret="short", **ALL_GATES)
    [decision] = await kit.observe(task())
    await kit.finished(task())
    assert (decision["engine"], decision["reason"]) == ("native", "not_wired")
    assert await kit.validate(task()) == "not_enforced"
    assert (await kit.hand_off(task(), work()))["engine"] == "native"
    with pytest.raises(KitError, match=r"^in_doubt"):
        await kit.call("settle", task=task())
    await kit.close()
    assert portal.sent == b""


async def test_its_kill_switch_overrides_routing_and_shows_in_its_wiring_report(portal):
    await set_routing_mode(portal.stack, "active", execution_enabled=True)
    kit = await portal.start(kill_switch=1, **ALL_GATES)
    handoff = await kit.hand_off(task(), work())
    await kit.finished(task())
    assert (handoff["engine"], handoff["decision"]["reason"]) == ("native", "kill_switch")
    assert await kit.validate(task()) == "not_enforced"
    await kit.close()
    assert (await kit.counts()).keys() == {"portal_wiring_reported"}
    assert {event["data"]["shadowWiringEnabled"] for event in await kit.events()} == {False}


async def test_an_unsafe_setting_is_refused_by_name(portal, tmp_path):
    (tmp_path / "file").touch()
    for name, value in [
        ("session_secret", "short"),
        ("session_secret", portal.stack.setting("service_token")),
        ("portal_state_dir", tmp_path / "file"),
    ]:
        with pytest.raises(KitError, match=f"(?s)^setup.*{name.upper()}"):
            await portal.start(**{name: value})
