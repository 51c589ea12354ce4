"""Loses a worker at every step of commit and apply, on the storm's deployment and with its checker."""

from functools import partial

import pytest

from tests.faults.storm.checks import violations
from tests.faults.storm.commit_steps import COMMITTED, ROOM_FOR_ALL, STEPS, UNCOMMITTED, Case, interrupt_all
from tests.faults.storm.deployment import StormDeployment
from tests.faults.storm.fault_schedule import run_storm
from tests.faults.storm.traffic import NoTraffic

pytestmark = pytest.mark.timeout(3600)  # each wait in a storm has its own timeout

SAME_FILES = [Case(step, same_files=True) for step in STEPS]
OTHER_FILES = [Case(step) for step in STEPS if not step.endswith("save_aside")]
RETRIED = [Case(step, same_files=True, max_attempts=3) for step in UNCOMMITTED]
CASES = {
    "spare": SAME_FILES,
    "freeze": SAME_FILES + OTHER_FILES + RETRIED,
    "kill": SAME_FILES + OTHER_FILES + RETRIED,
}


async def test_a_task_lands_whole_or_not_at_all_wherever_its_worker_is_lost(tmp_path, seed):
    rounds = [{f"{verb} a worker at every step": partial(interrupt_all, verb, CASES[verb])} for verb in CASES]
    history = await run_storm(StormDeployment(tmp_path, **ROOM_FOR_ALL), rounds, seed, NoTraffic)
    assert violations(history) == {}
    tasks = history.interrupted
    assert tasks.keys() == {(verb, case) for verb in CASES for case in CASES[verb]}
    for verb in ("kill", "freeze"):
        assert {tasks[verb, Case(step)].answer for step in UNCOMMITTED} == {"native"}
        assert {tasks[verb, case].answer for case in RETRIED} == {"succeeded"}
        assert {tasks[verb, case].answer for case in OTHER_FILES if case.step in COMMITTED} == {"succeeded"}
        assert any(len(tasks[verb, case].seen) > 1 for case in OTHER_FILES), "Native never looked meanwhile"
    for verb in CASES:
        assert tasks[verb, Case("before exchange", same_files=True)].answer == "apply_incomplete"
    conflict = tasks["spare", Case("before check_conflicts", same_files=True)]
    assert (conflict.answer, conflict.reason) == ("native", "workspace_conflict")
