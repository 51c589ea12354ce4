"""How `gates set`, restarts and takeovers change the gate settings."""

from memind_domain import routing
from memind_domain.handlers.routing import FollowEngines
from memind_domain.routing import gate_settings
from memind_schemas.gates import SetGates
from memind_schemas.stored import decode_event
from tests.support import active, refused
from tests.unit.fake_engine import given
from tests.unit.job_fixture import JobFixture, gates, started_engine


def in_force(engine):
    return gate_settings.snapshot(routing.state_of(engine.stream(routing.STREAM)).gates)


def recorded(engine):
    return engine._replace(start=None)


def stopped(engine):
    return engine._replace(start=None, is_running=False)


def follow(engine, *engines):
    engine.when(FollowEngines(engines), "engine")
    return in_force(engine)


def set_gates(engine, **changes):
    return engine.when(SetGates(in_force(engine).version, "a test", **changes), "admin")


def test_a_change_is_versioned_with_its_reason_and_declines_the_runs_that_wait():
    engine = JobFixture(active("r1"))
    now = set_gates(engine, allowed_tenants=("t3", "t2", "t3"), executors=("Aider",))
    assert (now.version, now.allowed_tenants, now.executors) == (2, ("t2", "t3"), ("aider",))
    assert (engine.events[0].changed, engine.events[0].reason) == (("executors", "allowedTenants"), "a test")
    engine.wait()
    assert engine.outcome() == ("declined", "gate_closed")
    (explanation,) = engine.when(active("r2")).gating.explanations
    assert "gates set --add-tenant" in explanation


def test_a_repeated_change_counts_once_and_a_stale_one_is_refused():
    engine = given(gates(), change := SetGates(1, "a test", max_active_jobs=5))
    assert (engine.when(change).version, engine.events) == (2, [])
    with refused("version_conflict"):
        engine.when(SetGates(1, "another", max_active_jobs=6))


def test_a_restart_applies_only_the_settings_that_have_changed():
    first = started_engine(max_active_jobs=1, lease_ms=1000)
    engine = given(FollowEngines((first,)))
    assert set_gates(engine, max_active_jobs=5, lease_ms=5000).overridden == ("maxActiveJobs", "leaseMs")
    now = follow(engine, started_engine("e2", first, max_active_jobs=1, lease_ms=2000))
    assert (now.max_active_jobs, now.lease_ms, now.overridden) == (5, 2000, ("maxActiveJobs",))


def test_engines_that_disagree_do_not_undo_each_other_by_taking_over_or_restarting():
    a, b = started_engine("a", max_active_jobs=1), started_engine("b", max_active_jobs=2)
    engine = given(FollowEngines((a, b)))
    assert follow(engine, recorded(a), stopped(b)).max_active_jobs == 2
    set_gates(engine, max_active_jobs=3)
    assert follow(engine, started_engine("a2", a, max_active_jobs=1)).max_active_jobs == 3
    assert follow(engine, started_engine("b2", b, max_active_jobs=2)).max_active_jobs == 3
    (disagreement,) = gate_settings.disagreements([a, b, stopped(started_engine("c", lease_ms=100))])
    assert (disagreement.setting, disagreement.groups) == (
        "MEMIND_ORCHESTRATOR_MAX_ACTIVE_JOBS",
        (("a",), ("b",)),
    )


def test_the_kill_switch_holds_while_any_engine_has_it_and_after_that_engine_dies():
    leader, standby = started_engine("leader"), started_engine("standby", kill_switch=True)
    engine = given(FollowEngines((leader, standby)))
    with refused("invalid_request", "standby is running"):
        set_gates(engine, kill_switch="off")
    assert follow(engine, recorded(leader), stopped(standby)).kill_switch_engines == ("standby",)
    assert set_gates(engine, max_active_jobs=5).kill_switch
    assert not set_gates(engine, kill_switch="off").kill_switch
    assert not follow(engine, recorded(leader), stopped(standby)).kill_switch


def test_the_settings_that_the_first_release_recorded_count_as_an_engines():
    body = b'{"killSwitch":true,"executionEnabled":true,"executors":["aider"]}'
    old = decode_event("gates_configured", 1, body, b'{"salt":"s","value":{"ids":["u1"]}}')
    (changed,) = gate_settings.set_gates(old, SetGates(0, "a test", allowed_users=("u2",)), [])
    assert changed.kill_switch
    same = started_engine(
        **{name: getattr(gate_settings.settings_of(old), name) for name in gate_settings.NAMES}
    )
    (restarted,) = gate_settings.follow_engines(changed, [same])
    assert (restarted.private.ids, restarted.changed) == (("u2",), ("killSwitch",))
