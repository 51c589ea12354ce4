from typing import get_args

import pytest
from msgspec.structs import replace

from memind_schemas.execution import Authorization, Gate
from memind_schemas.routing import SetRouting, StopExecution, Users
from memind_schemas.runs import CancelRun, WithdrawRun
from memind_schemas.workers import Heartbeat, StartJob
from tests.support import ACTIVE_ROUTING, active, refused
from tests.unit.given import given
from tests.unit.jobs import Floor, gates


def routing(**changes):
    return replace(ACTIVE_ROUTING, expected_version=1, **changes)


STANDING = [
    ("kill_switch", gates(kill_switch=True)),
    ("routing", routing(mode="off")),
    ("routing", routing(mode="shadow", rollout_percent=100)),
    ("routing", routing(mode="canary")),
    ("routing", routing(workflow_allowlist=())),
    ("admin_switch", routing(execution_enabled=False)),
    ("orchestrator_gate", gates(execution_enabled=False)),
    ("adapter", gates(executors=("openhands",))),
    ("admission", gates(allowed_tenants=("t2",))),
    ("admission", gates(private=Users(("u2",)))),
    ("admission", gates(allowed_workspaces=())),
]


def test_by_default_every_gate_is_closed_and_nothing_starts():
    scene = given()
    run = scene.when(active(portal_gate_open=False, authorization=Authorization(False)))
    assert (run.status, run.job_id, run.decision.engine) == ("declined", None, "native")
    assert run.decision.closed_gates == get_args(Gate)[1:]
    assert "edit the site" not in repr(scene.log)


def test_with_every_gate_open_the_run_waits_on_its_job():
    run = Floor().when(active("r1"))
    assert (run.status, run.job_id, run.gating.routing_version) == ("waiting", "r1:executor", 1)
    assert (run.decision.engine, run.decision.handoff_allowed, run.decision.dry_run) == (
        "orchestrator",
        True,
        False,
    )


@pytest.mark.parametrize(
    ("gate", "change"),
    [
        *STANDING,
        ("worker_health", Heartbeat("w1", ())),
        ("worker_health", Heartbeat("w1", ("aider",), (), ("b",))),
    ],
)
def test_one_closed_gate_declines(gate, change):
    run = Floor(change).when(active(user="someone"))
    assert (run.status, run.decision.closed_gates) == ("declined", (gate,))
    assert run.gating.explanations[0].startswith(gate)
    assert "someone" not in repr(run)


@pytest.mark.parametrize(("gate", "change"), STANDING)
def test_a_gate_that_closes_declines_what_waits_and_spares_what_runs(gate, change):
    floor = Floor(active("running"), active("leased"), active("queued"))
    floor.begin()
    floor.claim()
    floor.when(change)
    floor.wait()
    assert floor.outcome("running") == ("waiting", None)
    for run in map(floor.run, ("leased", "queued")):
        assert (run.status, run.decision.engine, run.decision.closed_gates) == ("declined", "native", (gate,))


def test_nothing_slips_through_before_the_sweep():
    floor = Floor(active("leased"), active("queued"))
    (claimed,) = floor.claim()
    floor.when(routing(mode="off"))
    with refused("lease_lost", "gate_closed"):
        floor.when(StartJob(claimed.job_id, claimed.lease_token))
    assert floor.claim() == []
    assert floor.outcome("leased") == floor.outcome("queued") == ("declined", "gate_closed")


def test_a_run_that_has_started_once_is_never_declined():
    floor = Floor(active("r1", max_attempts=2))
    floor.complete(floor.begin(), "failed", retryable=True)
    floor.when(routing(mode="off"))
    floor.wait()
    assert floor.outcome() == ("failed", "gate_closed")


@pytest.mark.parametrize("cancel_running", [False, True])
def test_an_emergency_stop(cancel_running):
    floor = Floor(active("running"), active("queued"))
    running = floor.begin()
    floor.when(StopExecution(cancel_running))
    floor.wait()
    assert floor.outcome("queued") == ("declined", "gate_closed")
    assert "kill_switch" in floor.when(active()).decision.closed_gates
    assert floor.beat(running).cancel == [running.job_id] * cancel_running
    floor.when(SetRouting(2, "active", execution_enabled=True))
    assert floor.when(active()).status == "waiting"


def test_a_silent_worker_is_not_healthy():
    floor = Floor(worker_timeout_ms=1000)
    floor.wait(1)
    assert floor.when(active()).decision.closed_gates == ("worker_health",)


def test_the_limits_count_active_runs_and_the_last_minute():
    floor = Floor(max_active_jobs=3, max_active_jobs_per_subject=2, max_jobs_per_minute=4)

    def admitted(run_id, user):
        return floor.when(active(run_id, user=user)).status == "waiting"

    assert [admitted("a", "u1"), admitted("b", "u1"), admitted("c", "u1")] == [True, True, False]
    assert [admitted("d", "u2"), admitted("e", "u3")] == [True, False]
    for run_id in "abd":
        floor.when(CancelRun(run_id))
    assert [admitted("f", "u1"), admitted("g", "u2")] == [True, False]
    floor.wait(60)
    assert admitted("h", "u2")


def test_a_repeat_is_equal_in_its_private_parts_too():
    request = active("r1", workspace="a")
    floor = Floor(request)
    assert not floor.when(request).created
    for other in (active("r1", "another task", workspace="a"), active("r1", user="u2", workspace="a")):
        with refused("idempotency_conflict"):
            floor.when(other)


def test_an_instruction_is_bounded_in_bytes():
    assert Floor().when(active(instruction="é" * 128 * 1024)).status == "waiting"
    with refused("too_large", "instruction"):
        Floor().when(active(instruction="é" * 128 * 1024 + "x"))


def test_a_run_withdrawn_before_it_arrives_never_starts():
    floor = Floor(WithdrawRun("r1"))
    run = floor.when(active("r1"))
    assert (run.status, run.reason, run.created) == ("declined", "withdrawn", False)
    assert floor.claim() == []


def test_of_a_withdrawal_and_a_start_only_the_first_wins():
    floor = Floor(active("started"), active("leased"))
    started, (leased,) = floor.begin(), floor.claim()
    assert floor.when(WithdrawRun("leased")).status == "declined"
    with refused("lease_lost"):
        floor.when(StartJob(leased.job_id, leased.lease_token))
    floor.complete(started, "failed")
    with refused("already_started"):
        floor.when(WithdrawRun("started"))
