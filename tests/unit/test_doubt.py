"""After the log has gone back, no run that may have run is repeated or given to Native without an operator."""

import pytest

from memind_domain.handlers.restore import RecordRestore
from memind_schemas.restore import FinishRestore, ResolveDoubt
from memind_schemas.routing import SetRouting, StopExecution
from memind_schemas.runs import CancelRun, WithdrawRun
from memind_schemas.workers import GetAttemptStatus, ReportApplied, StartJob
from tests.support import active, observing, refused
from tests.unit.job_fixture import LEASE_SECONDS, JobFixture

RESTORE = RecordRestore("restore-1", "restored_backup", None)
A_MONTH = 30 * 86_400


def restore(engine):
    engine.restart()
    engine.when(RESTORE, "engine")
    engine.wait()


def resolve(engine, resolution, run_id="r1"):
    return engine.when(ResolveDoubt(run_id, resolution, "checked"), "admin")


def reopen(engine):
    engine.when(FinishRestore("checked", keep_in_doubt=True))
    version = engine.stream("routing/current").state.version
    engine.when(SetRouting(version, "active", execution_enabled=True))


def at(stage):
    """An engine whose run `r1` has reached this stage, and the run's claimed job if it has one."""
    engine, claimed = (
        JobFixture(active("r1", workspace="site", max_attempts=1 + (stage == "retryable"))),
        None,
    )
    if stage == "leased":
        (claimed,) = engine.claim()
    elif stage != "queued":
        claimed = engine.start_isolated()
    if stage == "retryable":
        engine.complete(claimed, "failed", retryable=True)
    if stage in ("committed", "in recovery"):
        engine.commit(claimed)
    if stage == "in recovery":
        engine.wait(LEASE_SECONDS)
    return engine, claimed


STAGES = ["queued", "leased", "running", "retryable", "committed", "in recovery"]


@pytest.mark.parametrize("stage", STAGES)
def test_nothing_but_an_operator_ends_or_repeats_a_run_in_doubt(stage):
    engine, _ = at(stage)
    restore(engine)
    for request in (
        WithdrawRun("r1"),
        active("r1", workspace="site", max_attempts=1 + (stage == "retryable")),
    ):
        with refused("in_doubt"):
            engine.when(request)
    engine.when(StopExecution(cancel_running=True))
    engine.wait(A_MONTH)
    reopen(engine)
    engine.restart()
    engine.wait(A_MONTH)
    assert (engine.claim(), engine.outcome(), engine.run().in_doubt) == ([], ("waiting", None), True)

    run = resolve(engine, "succeeded")
    assert (run.status, run.reason, run.native_may_run) == ("succeeded", "restored", False)
    assert (engine.job().is_open, engine.state.runs_in_doubt, engine.state.scheduler.committed) == (
        False,
        set(),
        {},
    )
    assert (resolve(engine, "succeeded"), engine.events) == (run, [])


@pytest.mark.parametrize(("stage", "status"), [("queued", "declined"), ("running", "failed")])
def test_an_operator_can_give_a_run_to_native_once_no_agent_can_be_running(stage, status):
    engine, _ = at(stage)
    restore(engine)
    if stage == "running":
        with refused("run_not_terminal"):
            resolve(engine, "native")
        engine.wait(LEASE_SECONDS)
    run = resolve(engine, "native")
    assert (run.status, run.native_may_run) == (status, True)


def test_a_lease_from_before_the_restore_cannot_start_and_the_job_resumes_once_the_gates_are_open():
    engine, claimed = at("leased")
    restore(engine)
    with refused("lease_lost"):
        engine.when(StartJob(claimed.job_id, claimed.lease_token))
    with refused("invalid_request", "gates are open"):
        resolve(engine, "resume")
    engine.wait(3600)
    reopen(engine)
    resolve(engine, "resume")
    engine.wait()
    engine.complete(engine.claim_and_start())
    assert engine.outcome() == ("succeeded", None)


def test_a_failure_that_its_worker_reports_does_not_fall_back_while_the_run_is_in_doubt():
    engine, claimed = at("running")
    restore(engine)
    engine.complete(claimed, "failed", error_code="agent_failed")
    assert (engine.outcome(), engine.run().native_may_run) == (("waiting", None), False)
    run = resolve(engine, "native")
    assert (run.status, run.reason, run.native_may_run) == ("failed", "agent_failed", True)


def test_a_run_in_doubt_does_not_fall_back_when_the_commit_that_it_waited_for_is_applied():
    engine, claimed = at("committed")
    engine.when(active("r2", workspace="site", portal_gate_open=False))
    restore(engine)
    engine.applied(claimed)
    assert (engine.outcome(), engine.outcome("r2")) == (("succeeded", None), ("waiting", None))
    assert resolve(engine, "resume", "r2").status == "declined"


def test_a_missing_journal_is_not_asked_for_since_it_may_have_been_applied():
    engine, claimed = at("in recovery")
    assert engine.heartbeat(claimed).unapplied
    restore(engine)
    assert not engine.heartbeat(claimed).unapplied
    with refused("invalid_request", "had effects"):
        resolve(engine, "native")
    resolve(engine, "resume")
    assert engine.heartbeat(claimed).unapplied


@pytest.mark.parametrize("resolution", ["native", "resume"])
def test_a_commit_that_only_a_worker_remembers_rules_out_running_the_task_again(resolution):
    engine, _ = at("queued")
    restore(engine)
    assert engine.when(GetAttemptStatus("r1:executor", 1)).in_doubt
    engine.when(ReportApplied("w1", "r1:executor", 1, False, ("a.txt",)))
    assert [event.TYPE for event in engine.events] == ["executor_job_lost_commit_reported"]
    reopen(engine)
    with refused("invalid_request", "has applied"):
        resolve(engine, resolution)


@pytest.mark.parametrize("request_", [WithdrawRun("lost"), active("lost")], ids=["withdraw", "start"])
def test_an_unknown_id_is_in_doubt_until_an_operator_decides(request_):
    engine = JobFixture(RESTORE)
    with refused("in_doubt"):
        engine.when(request_)
    with refused("in_doubt", "remain (1)"):
        engine.when(FinishRestore("checked"))
    with refused("invalid_request", "cannot resume"):
        resolve(engine, "resume", "lost")
    reopen(engine)
    engine.restart()
    with refused("in_doubt"):
        engine.when(request_)
    resolve(engine, "succeeded", "lost")
    assert (engine.when(request_).status, engine.run("lost").native_may_run) == ("succeeded", False)
    assert engine.when(WithdrawRun("never-sent")).status == "declined"


def test_routing_cannot_end_the_stop_before_the_restore_is_finished_and_observation_goes_on():
    engine = JobFixture(RESTORE)
    with refused("in_doubt"):
        engine.when(SetRouting(2, "active", execution_enabled=True))
    assert engine.when(observing()).status == "succeeded"
    engine.when(FinishRestore("checked"))
    assert engine.when(active()).decision.closed_gates == ("kill_switch", "admin_switch")
    engine.when(RESTORE)  # as every later takeover does
    assert engine.events == []


def test_a_user_can_cancel_a_run_in_doubt():
    engine = JobFixture(active("r1"), RESTORE)
    with refused("in_doubt"):
        engine.when(WithdrawRun("lost"))
    for run_id in ("r1", "lost"):
        run = engine.when(CancelRun(run_id))
        assert (run.status, run.native_may_run) == ("cancelled", False)
    assert engine.when(FinishRestore("checked")).runs_in_doubt == 0
