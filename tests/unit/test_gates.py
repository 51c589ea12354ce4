from typing import get_args

import pytest
from msgspec.structs import replace

from memind_schemas.execution import Authorization, Gate
from memind_schemas.routing import SetRouting, StopExecution
from memind_schemas.runs import CancelRun, WithdrawRun
from memind_schemas.workers import Heartbeat, StartJob
from tests.support import ACTIVE_ROUTING, active, refused
from tests.unit.fake_engine import given
from tests.unit.job_fixture import JobFixture, gates


def routing(**changes):
    return replace(ACTIVE_ROUTING, expected_version=1, **changes)


CONFIG_GATES = [
    ("kill_switch", gates(kill_switch=True)),
    ("routing", routing(mode="off")),
    ("routing", routing(mode="shadow", rollout_percent=100)),
    ("routing", routing(mode="canary")),
    ("routing", routing(workflow_allowlist=())),
    ("admin_switch", routing(execution_enabled=False)),
    ("orchestrator_gate", gates(execution_enabled=False)),
    ("adapter", gates(executors=("openhands",))),
    ("admission", gates(allowed_tenants=("t2",))),
    ("admission", gates(allowed_users=("u2",))),
    ("admission", gates(allowed_workspaces=())),
]


def test_by_default_every_gate_is_closed_and_nothing_starts():
    engine = given()
    run = engine.when(active(portal_gate_open=False, authorization=Authorization(False)))
    assert (run.status, run.job_id, run.decision.engine) == ("declined", None, "native")
    assert run.decision.closed_gates == get_args(Gate)[1:]
    assert "edit the site" not in repr(engine.log)


def test_with_every_gate_open_the_run_waits_on_its_job():
    run = JobFixture().when(active("r1"))
    assert (run.status, run.job_id, run.gating.routing_version) == ("waiting", "r1:executor", 1)
    assert run.decision.engine == "orchestrator"
    assert (run.decision.handoff_allowed, run.decision.dry_run) == (True, False)


@pytest.mark.parametrize(
    ("gate", "change"),
    [
        *CONFIG_GATES,
        ("worker_health", Heartbeat("w1", ())),
        ("worker_health", Heartbeat("w1", ("aider",), (), ("b",))),
    ],
)
def test_any_one_closed_gate_declines_the_run(gate, change):
    run = JobFixture(change).when(active(user="someone"))
    assert (run.status, run.decision.closed_gates) == ("declined", (gate,))
    assert run.gating.explanations[0].startswith(gate)
    assert "someone" not in repr(run)


@pytest.mark.parametrize(("gate", "change"), CONFIG_GATES)
def test_closing_a_gate_declines_waiting_jobs_but_not_running_ones(gate, change):
    engine = JobFixture(active("running"), active("leased"), active("queued"))
    engine.claim_and_start()
    engine.claim()
    engine.when(change)
    engine.wait()
    assert engine.outcome("running") == ("waiting", None)
    for run in map(engine.run, ("leased", "queued")):
        assert (run.status, run.decision.engine, run.decision.closed_gates) == ("declined", "native", (gate,))


def test_a_closed_gate_stops_claims_and_starts_before_the_timer_rechecks_the_jobs():
    engine = JobFixture(active("leased"), active("queued"))
    (claimed,) = engine.claim()
    engine.when(routing(mode="off"))
    with refused("lease_lost", "gate_closed"):
        engine.when(StartJob(claimed.job_id, claimed.lease_token))
    assert engine.claim() == []
    assert engine.outcome("leased") == engine.outcome("queued") == ("declined", "gate_closed")


def test_a_run_that_has_started_once_is_never_declined():
    engine = JobFixture(active("r1", max_attempts=2))
    engine.complete(engine.claim_and_start(), "failed", retryable=True)
    engine.when(routing(mode="off"))
    engine.wait()
    assert engine.outcome() == ("failed", "gate_closed")


def test_a_repeated_completion_records_nothing_even_after_a_gate_has_closed():
    engine = JobFixture(active("r1", max_attempts=2))
    claimed = engine.claim_and_start()
    first = engine.complete(claimed, "failed", retryable=True)
    engine.when(routing(mode="off"))
    assert (engine.complete(claimed, "failed", retryable=True), engine.events) == (first, [])


@pytest.mark.parametrize("cancel_running", [False, True])
def test_an_emergency_stop_declines_waiting_runs_and_can_cancel_running_ones(cancel_running):
    engine = JobFixture(active("running"), active("queued"))
    running = engine.claim_and_start()
    engine.when(StopExecution(cancel_running))
    engine.wait()
    assert engine.outcome("queued") == ("declined", "gate_closed")
    assert "kill_switch" in engine.when(active()).decision.closed_gates
    assert engine.heartbeat(running).cancel == [running.job_id] * cancel_running
    engine.when(SetRouting(2, "active", execution_enabled=True))
    assert engine.when(active()).status == "waiting"


def test_a_worker_without_a_recent_heartbeat_is_not_healthy():
    engine = JobFixture(worker_timeout_ms=1000)
    engine.wait(1)
    assert engine.when(active()).decision.closed_gates == ("worker_health",)


def test_the_limits_count_active_runs_and_the_last_minute():
    engine = JobFixture(max_active_jobs=3, max_active_jobs_per_subject=2, max_jobs_per_minute=4)

    def is_admitted(run_id, user):
        return engine.when(active(run_id, user=user)).status == "waiting"

    assert [is_admitted("a", "u1"), is_admitted("b", "u1"), is_admitted("c", "u1")] == [True, True, False]
    assert [is_admitted("d", "u2"), is_admitted("e", "u3")] == [True, False]
    for run_id in "abd":
        engine.when(CancelRun(run_id))
    assert [is_admitted("f", "u1"), is_admitted("g", "u2")] == [True, False]
    engine.wait(60)
    assert is_admitted("h", "u2")


def test_a_repeated_start_with_another_instruction_or_user_conflicts():
    request = active("r1", workspace="a")
    engine = JobFixture(request)
    assert not engine.when(request).created
    for other in (active("r1", "another task", workspace="a"), active("r1", user="u2", workspace="a")):
        with refused("idempotency_conflict"):
            engine.when(other)


def test_the_instruction_limit_counts_bytes():
    assert JobFixture().when(active(instruction="é" * 128 * 1024)).status == "waiting"
    with refused("too_large", "instruction"):
        JobFixture().when(active(instruction="é" * 128 * 1024 + "x"))


def test_a_run_withdrawn_before_it_arrives_never_starts():
    engine = JobFixture(WithdrawRun("r1"))
    run = engine.when(active("r1"))
    assert (run.status, run.reason, run.created) == ("declined", "withdrawn", False)
    assert engine.claim() == []


def test_a_withdrawal_wins_only_if_it_comes_before_the_job_starts():
    engine = JobFixture(active("started"), active("leased"))
    started, (leased,) = engine.claim_and_start(), engine.claim()
    assert engine.when(WithdrawRun("leased")).status == "declined"
    with refused("lease_lost"):
        engine.when(StartJob(leased.job_id, leased.lease_token))
    engine.complete(started, "failed")
    with refused("already_started"):
        engine.when(WithdrawRun("started"))
