"""`run.settle` says which engine has a task, and the engine counts its own routing decision."""

import json
from functools import reduce

import pytest

from memind_domain.evidence import deltas, run_evidence, streams
from memind_domain.handlers.restore import RecordRestore
from memind_schemas.codec import decode
from memind_schemas.portal import ExecutionPlanned, HandoffConcluded
from memind_schemas.restore import ResolveDoubt
from memind_schemas.routing import SetRouting
from memind_schemas.runs import CancelRun, SettleRun, WithdrawRun
from tests.portals import event_json
from tests.support import active, observing, refused
from tests.unit.fake_engine import NOW
from tests.unit.job_fixture import JobFixture


def settle(engine, run_id="r1", **options):
    settled = engine.when(SettleRun(run_id, **options))
    return settled.decision and (settled.decision.engine, settled.decision.reason, settled.cause)


def test_a_queued_run_is_declined_only_if_it_is_withdrawn():
    engine = JobFixture(active("r1"))
    assert settle(engine, withdraw=False) is None
    assert settle(engine) == settle(engine, withdraw=False) == ("native", "declined", "withdrawn")
    assert not engine.claim()
    assert engine.when(observing(engine.when(SettleRun("r1")).observe_as)).created


def test_an_unknown_run_is_withdrawn_so_that_a_late_start_runs_nothing():
    engine = JobFixture()
    with refused("not_found"):
        settle(engine, withdraw=False)
    assert settle(engine) == ("native", "declined", "withdrawn")
    assert engine.when(active("r1")).status == "declined"


@pytest.mark.parametrize(
    ("isolated", "outcome", "expected"),
    [
        (True, "failed", ("native", "fallback", "boom")),
        (False, "failed", ("orchestrator", "active", None)),
        (False, "succeeded", ("orchestrator", "active", None)),
    ],
)
def test_a_started_run_is_waited_for(isolated, outcome, expected):
    engine = JobFixture(active("r1"))
    claimed = engine.claim_and_start(working_copy=isolated, isolated=isolated)
    assert (settle(engine), engine.events) == (None, [])
    engine.complete(claimed, outcome, error_code="boom" if outcome == "failed" else None)
    assert settle(engine) == expected
    assert engine.when(SettleRun("r1")).observe_as is None


def test_a_run_that_its_user_cancelled_does_not_go_to_native():
    assert settle(JobFixture(active("r1"), CancelRun("r1")))[0] == "orchestrator"


def test_native_waits_while_another_job_is_applied_to_the_workspace():
    engine = JobFixture(active("other", workspace="a"))
    engine.commit(claimed := engine.start_isolated())
    engine.when(active("r1", workspace="a"))
    assert settle(engine) is settle(engine) is None
    engine.applied(claimed)
    assert settle(engine) == ("native", "declined", "withdrawn")


@pytest.mark.parametrize(("run_id", "withdraw"), [("r1", True), ("r1", False), ("lost", True)])
def test_after_a_restore_only_an_operator_settles_a_run(run_id, withdraw):
    engine = JobFixture(active("r1"), RecordRestore("restore-1", "restored_backup", None))
    with refused("in_doubt"):
        settle(engine, run_id, withdraw=withdraw)
    assert run_id in engine.state.runs_in_doubt
    engine.when(ResolveDoubt(run_id, "succeeded", "checked"))
    assert settle(engine, run_id, withdraw=withdraw)[0] == "orchestrator"


def test_a_run_that_was_only_observed_cannot_be_taken_for_work_done():
    engine = JobFixture(observing("r1"))
    withdrawn = engine.when(WithdrawRun("r1"))
    assert (withdrawn.status, withdrawn.reason, withdrawn.native_may_run) == (
        "declined",
        "observe_only",
        True,
    )
    assert engine.when(SettleRun("r1")).run == withdrawn
    assert settle(engine) == ("native", "observe_only", None)
    assert engine.outcome() == ("succeeded", None)


def concluded(engine):
    return engine.stream("handoff/r1").state


def reported(**changes):
    data = {"taskType": "page_data", "mode": "active", "engine": "native", "candidateEngine": "langgraph"}
    data |= {"reason": "other", "dryRun": True, "handoffAllowed": False, "configVersion": 1} | changes
    body = json.dumps(event_json(type="workflow_execution_planned", data=data))
    return streams.record(decode(body.encode(), ExecutionPlanned), NOW)


def counted(*events):
    """The counters and session of each decision that these events of one run add up to."""

    def fold(run, event):
        if isinstance(event, HandoffConcluded):
            return run_evidence.with_handoff(run, event, NOW)
        return run_evidence.evolve(run, event, 1)

    run = reduce(fold, events, run_evidence.RunEvidence())
    assert run.unanswered is None
    return [
        ({*each.counters} & {"candidate", "reason:active", "reason:declined"}, each.session)
        for each in deltas.for_run(run)
    ]


def handed_over(**terms):
    engine = JobFixture(active("r1", **terms))
    engine.complete(engine.claim_and_start())
    return concluded(engine)


def test_a_handoff_is_counted_once_whether_or_not_portal_reports_it():
    own, report = handed_over(session_bucket=0), reported(sessionBucket=0)
    assert (
        counted(own) == counted(own, report) == counted(report, own) == [({"candidate", "reason:active"}, 0)]
    )


def test_portals_report_gives_the_session_that_its_request_left_out():
    assert counted(handed_over(), reported(sessionBucket=7)) == [({"candidate", "reason:active"}, 7)]


def test_a_synthetic_handoff_is_not_counted():
    assert counted(handed_over(synthetic=True)) == counted(handed_over(), reported(synthetic=True)) == []


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("active", [({"candidate", "reason:declined"}, None)]),
        ("shadow", [({"reason:declined"}, None)]),
        ("off", []),
    ],
)
def test_a_declined_run_is_counted_unless_routing_is_off_and_awaits_no_shadow_outcome(mode, expected):
    assert counted(concluded(JobFixture(SetRouting(1, mode), active("r1")))) == expected


def test_langgraph_is_stored_as_the_orchestrator():
    data = reported(engine="langgraph").event.data
    assert (data.engine, data.candidate_engine) == ("orchestrator", "orchestrator")
