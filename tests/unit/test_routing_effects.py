"""What routing is said to do, and which changes of it an admin is asked about."""

import pytest
from msgspec.structs import replace

from memind_domain import routing
from memind_domain.routing import effects


def config(mode, percent=0, users=(), execution=True, **fields):
    fields |= {"rollout_percent": percent, "user_allowlist": users, "execution_enabled": execution}
    return routing.config_of(replace(routing.snapshot(None), mode=mode, **fields))


@pytest.mark.parametrize(
    ("before", "after", "asked_if_worse", "asked_if_inconclusive"),
    [
        (config("shadow", 5), config("shadow", 50), False, False),
        (config("shadow", 5), config("canary", 5), True, False),
        (config("shadow"), config("active"), True, True),
        (config("shadow"), config("active", execution=False), False, False),
        (config("canary", 5), config("canary", 6), True, True),
        (config("canary", 5), config("canary", 4), False, False),
        (config("canary", 5), config("canary", 4, ("u1",)), True, False),
        (config("canary", 5, execution=False), config("canary", 5), True, False),
        (config("canary", 5), config("canary", 5, workflow_allowlist=("other",)), True, False),
        (config("active"), config("canary", 50, ("u1",)), False, False),
    ],
)
def test_only_widening_is_questioned(before, after, asked_if_worse, asked_if_inconclusive):
    assert bool(effects.objection(before, after, "worse", "")) == asked_if_worse
    assert bool(effects.objection(before, after, "inconclusive", "")) == asked_if_inconclusive
    assert not effects.objection(before, after, "no_worse", "")


@pytest.mark.parametrize(
    ("described", "words"),
    [
        (config("active"), "all users are handed over in code-run-v1"),
        (config("canary", 5, ("u1",)), "of 5% of users and 1 named user are"),
        (config("canary", 0, ("u1", "u2")), "of 2 named users are"),
        (config("canary"), "selects no user"),
        (config("active", workflow_allowlist=()), "no workflow"),
        (config("active", workflow_allowlist=("plan-run-v1",)), "no workflow"),
        (config("shadow", workflow_allowlist=()), "no workflow"),
        (config("active", execution=False), "execution is off"),
        (config("active", execution=False, stopped=True), "emergency stop"),
    ],
)
def test_routing_is_said_to_hand_over_only_what_it_selects(described, words):
    assert words in effects.describe(described, kill_switch=False)
    assert "kill switch" in effects.describe(described, kill_switch=True)
