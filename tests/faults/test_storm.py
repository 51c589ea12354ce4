"""The storm: a chaos test that runs every kind of work under every kind of fault. See docs/testing.md."""

from datetime import timedelta
from functools import partial
from itertools import pairwise

import pytest

from tests.faults.storm import faults, machine_faults
from tests.faults.storm.checks import violations
from tests.faults.storm.commit_steps import ROOM_FOR_ALL, Case, interrupt_all
from tests.faults.storm.deployment import StormDeployment
from tests.faults.storm.fault_schedule import make_rounds, run_storm

pytestmark = pytest.mark.timeout(3600)  # each wait in a storm has its own timeout


def three_faults_a_round(seed):
    return make_rounds(seed, faults.KILLS, faults.FREEZES, faults.WORK_FAULTS)


def two_faults_a_round(seed):
    """Needs more rounds than three at a time, but one fault masks another less often."""
    return make_rounds(seed, faults.KILLS | faults.FREEZES, faults.WORK_FAULTS)


async def test_nothing_is_lost_or_done_twice(tmp_path, seed, long):
    more = [each for again in range(4 if long else 0) for each in two_faults_a_round(f"{seed} {again}")]
    history = await run_storm(StormDeployment(tmp_path), three_faults_a_round(seed) + more, seed)
    assert violations(history) == {}
    assert history.native and history.succeeded and history.declined_by_admission
    ends = {(task.answer, task.reason) for tasks in history.site_tasks.values() for task in tasks}
    assert history.interrupted and {("succeeded", None), ("native", "command_failed")} <= ends
    assert "job command" in history.public["the traces"]


async def test_nothing_is_lost_or_done_twice_when_a_cluster_loses_a_node(tmp_path, seed, long):
    rounds = make_rounds(seed, faults.CLUSTER_FAULTS)
    rounds = rounds + two_faults_a_round(seed) if long else rounds[:1]
    assert violations(await run_storm(StormDeployment(tmp_path, brokers=3), rounds, seed)) == {}


async def test_nothing_is_lost_to_a_full_disk_a_clock_step_or_a_failover(tmp_path, seed):
    history = await run_storm(machine_faults.ReplicatedDeployment(tmp_path), machine_faults.ROUNDS, seed)
    assert violations(history) == {}
    assert any(before.time - after.time > timedelta(minutes=59) for before, after in pairwise(history.log))
    assert not any("log_went_back" in text for text in history.public.values())


@pytest.mark.skipif("not config.getoption('long')", reason="needs --long")
async def test_nothing_is_lost_or_done_twice_at_any_step_of_commit_and_apply(tmp_path, seed):
    rounds = make_rounds(seed, faults.KILLS | faults.FREEZES, faults.COMMIT_FAULTS)
    history = await run_storm(StormDeployment(tmp_path), rounds, seed)
    assert violations(history) == {}
    assert {
        f"{verb} a worker {case.step}" for verb, case in history.interrupted
    } == faults.COMMIT_FAULTS.keys()


@pytest.mark.skipif("not config.getoption('long')", reason="needs --long")
@pytest.mark.parametrize("outage", faults.LONG_OUTAGES)
async def test_every_process_recovers_from_a_long_outage(tmp_path, seed, outage):
    assert (
        violations(await run_storm(StormDeployment(tmp_path), [{outage: faults.LONG_OUTAGES[outage]}], seed))
        == {}
    )


async def test_the_checker_notices_a_broken_lease_deadline_deduplication_and_journal(tmp_path, seed):
    fault = "freeze a worker during an agent's job"
    checks = {
        Case("before commit_job"): "effects_made_once",
        Case("before apply", same_files=True): "no_edit_lost",
        Case("before replace_file"): "wholly_before_or_after",
    }
    rounds = [
        {fault: faults.WORK_FAULTS[fault]},
        {"kill a worker at three steps": partial(interrupt_all, "kill", checks)},
    ]
    history = await run_storm(StormDeployment(tmp_path, sabotaged=True, **ROOM_FOR_ALL), rounds, seed)
    expected = {"one_writer_at_a_time", "acknowledged_once", "answer_matches_the_files", *checks.values()}
    assert expected <= violations(history).keys()
