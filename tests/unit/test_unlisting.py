"""Removing an erased user from the allowlists in force."""

from functools import reduce

import pytest
from msgspec.structs import replace

from memind_domain import routing
from memind_domain.routing import gate_settings
from memind_domain.routing.gate_settings import EngineStart, RegisteredEngine
from memind_schemas.routing import GatesConfigured, RestoreDetected, SetRouting
from tests.unit.fake_engine import NOW


def started(*users, predecessor=None):
    settings = replace(gate_settings.settings_of(GatesConfigured()), allowed_users=users)
    earlier = (predecessor.digests, predecessor.user_digests) if predecessor else ({},)
    digests, user_digests = gate_settings.digests_of(settings), gate_settings.user_digests_of(settings)
    return RegisteredEngine("e/1", True, True, digests, EngineStart(settings, *earlier), user_digests)


ENGINE = started("u1", "u2")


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


@pytest.mark.parametrize(
    "engines",
    [
        pytest.param([started("u1", "u3", predecessor=ENGINE)], id="under the same id"),
        pytest.param(
            [ENGINE._replace(start=None, is_running=False), started("u1", "u3")], id="under a new id"
        ),
    ],
)
def test_an_edit_of_the_setting_applies_but_lists_the_user_again_only_once_it_has_dropped_them(engines):
    before = listed_and_stopped()
    state = after(before, routing.unlist(before, "u1", "erased"))
    state = after(state, gate_settings.follow_engines(state.gates, engines))
    assert state.allowed_users == {"u3"}
    engine = engines[-1]
    for setting, listed in (("u1", "u4"), {"u4"}), (("u4",), {"u4"}), (("u1", "u4"), {"u1", "u4"}):
        engine = started(*setting, predecessor=engine)
        state = after(state, gate_settings.follow_engines(state.gates, [engine]))
        assert state.allowed_users == listed


def test_a_user_is_unlisted_during_a_restore_and_execution_stays_stopped():
    before = after(listed_and_stopped(), [RestoreDetected("r1", "restored_backup", NOW)])
    state = after(before, routing.unlist(before, "u1", "erased"))
    assert (state.config.users, state.config.stopped, state.is_restoring) == ({"u2"}, True, True)
