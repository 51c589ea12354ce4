import hashlib
import re
from pathlib import Path

import pytest
from hypothesis import given as for_any
from hypothesis import strategies

from memind_domain import routing
from memind_domain.routing import RoutingConfig, bucket, nominate, select
from memind_schemas.routing import RollBackRouting, SetRouting, StopExecution
from tests.support import refused
from tests.unit.fake_engine import given

ROOT = Path(__file__).parents[2]
VECTORS = re.findall(
    r"^\| `(.+)` \| `(.+)` \| `(\w{16})` \| (\d+) \|$",
    (ROOT / "docs/routing.md").read_text("utf-8"),
    re.MULTILINE,
)
CANARY = SetRouting(0, "canary", user_allowlist=("u1",), rollout_percent=5, execution_enabled=True)


def test_the_documented_vectors_hold():
    assert len(VECTORS) >= 8
    for workflow, user, prefix, expected in VECTORS:
        assert hashlib.sha256(f"{workflow}:{user}".encode()).hexdigest().startswith(prefix)
        assert bucket(workflow, user) == int(prefix, 16) % 100 == int(expected)


@for_any(strategies.text(min_size=1))
def test_raising_the_percentage_only_adds_users(user):
    chosen = [
        select(RoutingConfig("canary", rollout_percent=p), "code-run-v1", user).selected for p in range(101)
    ]
    assert chosen == sorted(chosen)
    assert (chosen[0], chosen[100]) == (False, True)


def test_the_percentage_is_about_that_share_of_users():
    assert sum(bucket("code-run-v1", f"user-{n}") < 10 for n in range(10_000)) == pytest.approx(1000, abs=90)


def test_the_kill_switch_and_a_stop_override_the_user_allowlist():
    listed = {"mode": "active", "users": frozenset({"u1"}), "rollout_percent": 100}
    assert nominate(RoutingConfig(**listed), True, "code-run-v1", "u1") == (False, "kill_switch")
    assert nominate(RoutingConfig(**listed, stopped=True), False, "code-run-v1", "u1") == (False, "stopped")


def test_a_retry_makes_no_second_version():
    engine = given(CANARY)
    assert (engine.when(CANARY).version, engine.events) == (1, [])


def test_a_change_that_expects_an_old_version_conflicts():
    with refused("version_conflict", "at version 1"):
        given(CANARY).when(SetRouting(0, "active"))


def test_a_late_retry_cannot_undo_an_emergency_stop():
    with refused("version_conflict"):
        given(CANARY, StopExecution()).when(CANARY)


def test_rollback_is_a_new_version_with_the_old_settings():
    engine = given(CANARY, SetRouting(1, "off"))
    restored = engine.when(RollBackRouting(2, 1))
    assert (restored.version, routing.config_of(restored)) == (3, routing.config_of(CANARY))
    assert engine.events[0].rolled_back_to == 1
    assert (engine.when(RollBackRouting(2, 1)).version, engine.events) == (3, [])
    with refused("not_found", "0 to 3"):
        engine.when(RollBackRouting(3, 4))


def test_a_repeated_stop_makes_a_version_only_to_cancel_running_jobs():
    engine = given(CANARY)
    versions = [engine.when(StopExecution(cancel)).version for cancel in (False, False, True, False)]
    assert versions == [2, 2, 3, 3]


def test_rolling_back_to_a_stopped_version_ends_the_stop_but_leaves_execution_off():
    engine = given(CANARY, StopExecution(False), StopExecution(True))
    restored = engine.when(RollBackRouting(3, 2))
    assert (restored.stopped, restored.execution_enabled, restored.mode) == (False, False, "canary")
