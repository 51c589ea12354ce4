"""The suite objects to a kit that breaks a rule."""

import sys
from inspect import signature
from pathlib import Path

import pytest

from tests.conformance.rules import test_handoff, test_losses, test_observation, test_validation


@pytest.fixture
def command(fault):
    return [sys.executable, Path(__file__).with_name("broken_driver.py"), fault]


FAULTS = {
    "runs_natively_when_in_doubt": (
        test_handoff.test_a_handoff_is_in_doubt_while_the_orchestrator_cannot_be_asked,
        "it answered without knowing",
    ),
    "hides_overflow": (
        test_losses.test_two_observations_run_a_hundred_are_queued_and_the_rest_are_skipped,
        "the overflow was not reported",
    ),
    "forgets_crashes": (
        test_losses.test_a_crash_shows_as_one_gap_and_a_live_or_cleanly_stopped_process_as_none,
        "the crash left no gap",
    ),
    "sends_the_user_id": (test_observation.test_it_sends_no_user_data, "user data left Portal"),
    "clears_unless_failed": (
        test_validation.test_the_gate_stays_closed_when_no_verdict_comes_in_time,
        "wrong clearance for timeout",
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
async def test_a_rule_fails_for_the_fault_that_it_is_about(fault, portal, worker):
    rule, objection = FAULTS[fault]
    arguments = {"portal": portal, "worker": worker, "nats": False}
    with pytest.raises(AssertionError, match=objection):
        await rule(*(arguments[name] for name in signature(rule).parameters))
