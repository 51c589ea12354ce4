"""When a run goes back to Native, and how that waits for a committed job in its workspace."""

import pytest

from memind_schemas.results import AttemptReport, Usage
from memind_schemas.routing import StopExecution
from memind_schemas.runs import CancelRun, WithdrawRun
from tests.support import active, refused
from tests.unit.job_fixture import LEASE_SECONDS, JobFixture

ISOLATED = {"working_copy": True, "isolated": True}


@pytest.mark.parametrize(
    ("start", "completion", "native_may_run"),
    [
        (ISOLATED, {"outcome": "failed"}, True),
        (ISOLATED, {"outcome": "timed_out"}, True),
        (ISOLATED, {"outcome": "succeeded"}, False),
        (ISOLATED, {"outcome": "failed", "confirmed_stopped": False}, False),
        ({"working_copy": True}, {"outcome": "failed"}, False),
        ({}, {"outcome": "failed"}, False),
    ],
)
def test_native_may_run_only_after_an_isolated_attempt_failed_and_stopped(start, completion, native_may_run):
    engine = JobFixture(active("r1"))
    engine.complete(engine.claim_and_start(**start), **completion)
    assert engine.run().native_may_run == engine.stream("handoff/r1").state.native_may_run == native_may_run


@pytest.mark.parametrize("fenced", [True, False])
def test_an_expired_lease_confirms_a_stop_only_if_it_was_fenced(fenced):
    engine = JobFixture(active("r1"))
    engine.start_isolated(fenced=fenced)
    engine.wait(LEASE_SECONDS)
    assert (engine.outcome(), engine.run().native_may_run) == (("failed", "lease_expired"), fenced)


def test_one_earlier_attempt_in_place_rules_native_out():
    engine = JobFixture(active("r1", max_attempts=2))
    engine.complete(engine.claim_and_start(), "failed", retryable=True)
    engine.wait(1)
    engine.complete(engine.start_isolated(), "failed")
    assert not engine.run().native_may_run


def test_an_attempt_in_place_cannot_claim_to_be_isolated():
    with refused("invalid_request", "workingCopy"):
        JobFixture(active("r1")).claim_and_start(isolated=True)


@pytest.mark.parametrize(
    ("stops", "native_may_run"),
    [
        ([StopExecution(True)], True),
        ([CancelRun("r1")], False),
        ([StopExecution(True), CancelRun("r1")], False),
    ],
)
def test_native_may_run_after_an_operators_stop_but_never_after_the_users_cancel(stops, native_may_run):
    engine = JobFixture(active("r1"))
    claimed = engine.start_isolated()
    for stop in stops:
        engine.when(stop)
        engine.wait()
    engine.complete(claimed, "cancelled")
    assert (engine.run().status, engine.run().native_may_run) == ("cancelled", native_may_run)


def test_the_evidence_tells_a_proposal_apart_and_keeps_its_usage():
    engine = JobFixture(active("r1", apply=False))
    engine.complete(engine.start_isolated(), report=AttemptReport(usage=Usage(3, 2, 0.1)))
    evidence = engine.stream("handoff/r1").state
    assert (evidence.status, evidence.proposal, evidence.native_may_run) == ("succeeded", True, False)
    assert (evidence.executor, evidence.usage) == ("aider", Usage(3, 2, 0.1))


def given_a_commit_in(workspace, **settings):
    engine = JobFixture(active("r1", workspace=workspace), **settings)
    claimed = engine.start_isolated()
    engine.commit(claimed)
    return engine, claimed


def test_no_run_goes_back_to_native_in_a_workspace_that_is_being_applied():
    engine, claimed = given_a_commit_in("a")
    engine.when(active("timed-out", workspace="a", queue_timeout_ms=1000))
    engine.when(active("withdrawn", workspace="a"))
    engine.when(active("gated", workspace="a", portal_gate_open=False))
    assert engine.when(active("elsewhere", workspace="b", portal_gate_open=False)).native_may_run
    engine.wait(1)
    reasons = {"timed-out": "queue_timeout", "withdrawn": "withdrawn", "gated": "gate_closed"}
    for run_id in reasons:
        with refused("already_started", "wait"):
            engine.when(WithdrawRun(run_id))
        assert (engine.run(run_id).status, engine.run(run_id).native_may_run) == ("waiting", False)

    engine.restart()
    engine.applied(claimed)
    for run_id, reason in reasons.items():
        assert (engine.outcome(run_id), engine.run(run_id).native_may_run) == (("declined", reason), True)
    assert (engine.claim(), engine.state.deferred_runs) == ([], {})


def test_a_deferred_run_takes_no_admission_place_and_can_be_cancelled():
    engine, claimed = given_a_commit_in("a", max_active_jobs=2)
    engine.when(active("r2", workspace="a", portal_gate_open=False))
    assert engine.when(active("r3", workspace="b")).job_id
    cancelled = engine.when(CancelRun("r2"))
    assert (cancelled.status, cancelled.native_may_run) == ("cancelled", False)
    assert engine.when(active("r4", workspace="c")).status == "declined"
    engine.applied(claimed)
    assert engine.run("r2") == cancelled
