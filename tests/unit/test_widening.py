"""Which changes of routing `routing set` asks about."""

import pytest
from msgspec.structs import replace

from memind_domain import routing
from memind_orchestrator.cli.widening import needs_evidence, widens


def snapshot(mode, percent=0, users=(), execution=True, **fields):
    fields |= {"rollout_percent": percent, "user_allowlist": users, "execution_enabled": execution}
    return replace(routing.snapshot(None), mode=mode, **fields)


@pytest.mark.parametrize(
    ("before", "after", "asked_if_worse", "asked_if_inconclusive"),
    [
        (snapshot("shadow", 5), snapshot("shadow", 50), False, False),
        (snapshot("shadow", 5), snapshot("canary", 5), True, False),
        (snapshot("shadow"), snapshot("active"), True, True),
        (snapshot("shadow"), snapshot("active", execution=False), False, False),
        (snapshot("canary", 5), snapshot("canary", 6), True, True),
        (snapshot("canary", 5), snapshot("canary", 4), False, False),
        (snapshot("canary", 5), snapshot("canary", 4, ("u1",)), True, False),
        (snapshot("canary", 5, execution=False), snapshot("canary", 5), True, False),
        (snapshot("canary", 5), snapshot("canary", 5, workflow_allowlist=("other",)), True, False),
        (snapshot("active"), snapshot("canary", 50, ("u1",)), False, False),
    ],
)
def test_only_widening_is_questioned(before, after, asked_if_worse, asked_if_inconclusive):
    assert widens(before, after) == asked_if_worse
    assert (widens(before, after) and needs_evidence(before, after)) == asked_if_inconclusive
