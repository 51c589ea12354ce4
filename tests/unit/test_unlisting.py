"""Removing an erased user from the allowlists in force."""

from functools import reduce

from msgspec.structs import replace

from memind_domain import routing
from memind_domain.routing import gate_settings
from memind_domain.routing.gate_settings import EngineStart, RegisteredEngine
from memind_schemas.routing import GatesConfigured, SetRouting
from tests.unit.fake_engine import NOW

SETTINGS = replace(gate_settings.settings_of(GatesConfigured()), allowed_users=("u1", "u2"))
ENGINE = RegisteredEngine("e/1", True, True, gate_settings.digests_of(SETTINGS), EngineStart(SETTINGS, {}))


def after(state, events):
    return reduce(lambda state, event: routing.evolve(state, event, NOW), events, state)


def listed_and_stopped():
    state = after(routing.Routing(), gate_settings.follow_engines(GatesConfigured(), [ENGINE]))
    state = after(state, routing.set_routing(state, SetRouting(0, "canary", user_allowlist=("u1", "u2"))))
    return after(state, routing.stop(state, cancel_running=True))


def test_only_the_lists_change_and_a_repeat_changes_nothing():
    before = listed_and_stopped()
    state = after(before, routing.unlist(before, "u1", "erased"))
    assert state.config == replace(before.config, users=frozenset({"u2"}))
    assert (state.allowed_users, state.gates.kill_switch) == ({"u2"}, True)
    assert routing.unlist(state, "u1", "erased") == []


def test_an_engine_that_restarts_with_the_user_in_its_settings_does_not_list_them_again():
    before = listed_and_stopped()
    state = after(before, routing.unlist(before, "u1", "erased"))
    assert gate_settings.follow_engines(state.gates, [ENGINE]) == []
