"""The storm: a chaos test that runs every kind of work under every kind of fault. See docs/testing.md."""

from pathlib import Path

import pytest

from tests.faults.storm import faults
from tests.faults.storm.checks import violations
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
    assert "job command" in history.public["the traces"]


async def test_nothing_is_lost_or_done_twice_when_a_cluster_loses_a_node(tmp_path, seed, long):
    rounds = make_rounds(seed, faults.CLUSTER_FAULTS)
    rounds = rounds + two_faults_a_round(seed) if long else rounds[:1]
    assert violations(await run_storm(StormDeployment(tmp_path, brokers=3), rounds, seed)) == {}


@pytest.mark.skipif("not config.getoption('long')", reason="needs --long")
@pytest.mark.parametrize("outage", faults.LONG_OUTAGES)
async def test_every_process_recovers_from_a_long_outage(tmp_path, seed, outage):
    assert (
        violations(await run_storm(StormDeployment(tmp_path), [{outage: faults.LONG_OUTAGES[outage]}], seed))
        == {}
    )


async def test_the_checker_notices_a_broken_lease_deadline_and_broken_deduplication(tmp_path, seed):
    deployment = StormDeployment(tmp_path, PYTHONPATH=str(Path(faults.__file__).with_name("sabotage")))
    fault = "freeze a worker during an agent's job"
    history = await run_storm(deployment, [{fault: faults.WORK_FAULTS[fault]}], seed)
    assert {"one_writer_at_a_time", "acknowledged_once"} <= violations(history).keys()
