"""Commit, apply and recovery; proposals, caps and feedback; and a run's result."""

import hashlib
from datetime import timedelta

import pytest

from memind_domain import run
from memind_schemas import jobs
from memind_schemas.codec import decode_reply, encode
from memind_schemas.erasure import DeleteRun, Erased
from memind_schemas.fields import MAX_SAFE_INTEGER
from memind_schemas.results import AttemptReport, AttemptUsage, CheckResult, FileChange, Usage
from memind_schemas.routing import StopExecution
from memind_schemas.runs import CancelRun, GetResult, StartRun
from memind_schemas.workers import (
    ClaimJobs,
    FindInput,
    GetAttemptStatus,
    Heartbeat,
    ReleaseWorkspace,
    ReportProgress,
    StartJob,
    UnappliedCommit,
)
from tests.support import active, observing, refused
from tests.unit.job_fixture import EXECUTORS, LEASE_SECONDS, JobFixture

APPLY_SECONDS = 600
REPORT = AttemptReport(
    "Added the hours.",
    (FileChange("contact.html", "modified"),),
    1,
    (CheckResult("pytest", "passed", 12),),
    Usage(100, 20, 0.5),
)


def on_storage(worker_id, storage, entry="site-*"):
    return Heartbeat(worker_id, EXECUTORS, workspaces=(entry,), storages={entry: storage})


def given_a_commit(**terms):
    engine = JobFixture(on_storage("w1", "disk-1"), active("r1", workspace="site-a", max_attempts=3, **terms))
    claimed = engine.start_isolated()
    engine.commit(claimed)
    return engine, claimed


def job_events(engine):
    return [type(each.event) for each in engine.log if each.stream == "job/r1:executor"]


def is_open(engine, claimed):
    return engine.when(GetAttemptStatus(claimed.job_id, claimed.attempt)).open


def test_a_committed_job_keeps_its_workspace_until_it_is_applied():
    engine, claimed = given_a_commit()
    engine.when(active("r2", workspace="site-a"))
    assert (engine.job().status, engine.claim(), is_open(engine, claimed)) == ("running", [], True)
    with refused("run_not_terminal", "committed"):
        engine.when(ReleaseWorkspace("site-a", claimed.job_id))
    with refused("invalid_request", "worker.applied"):
        engine.complete(claimed, "failed")

    assert engine.applied(claimed).status == "succeeded"
    assert (engine.outcome(), is_open(engine, claimed)) == (("succeeded", None), False)
    assert (engine.applied(claimed, "late.html").status, engine.events) == ("succeeded", [])
    assert len(engine.claim()) == 1


@pytest.mark.parametrize("stop", [CancelRun("r1"), StopExecution(cancel_running=True), None])
def test_a_cancel_a_stop_or_a_timeout_loses_after_the_commit(stop):
    engine, claimed = given_a_commit(timeout_ms=10_000)
    if stop:
        engine.when(stop)
    engine.wait(20)
    assert engine.heartbeat(claimed).cancel == []
    engine.applied(claimed)
    assert engine.outcome() == ("succeeded", None)


@pytest.mark.parametrize("stop", [CancelRun("r1"), StopExecution(cancel_running=True), None])
def test_a_cancel_a_stop_or_a_timeout_wins_before_the_commit_even_if_no_timer_has_fired(stop):
    engine = JobFixture(active("r1", timeout_ms=10_000))
    claimed = engine.start_isolated()
    if stop:
        engine.when(stop)
    else:
        engine.now += timedelta(seconds=10)
    with refused("stop_requested"):
        engine.commit(claimed)
    assert engine.heartbeat(claimed).cancel == [claimed.job_id]


def test_a_worker_without_a_lease_cannot_commit_or_apply():
    engine = JobFixture(active("r1", max_attempts=2))
    first = engine.start_isolated()
    engine.wait(LEASE_SECONDS)
    engine.wait(1)
    second = engine.start_isolated()
    assert (is_open(engine, first), is_open(engine, second)) == (False, True)
    engine.commit(second)
    with refused("lease_lost"):
        engine.commit(first)
    with refused("invalid_request", "not committed"):
        engine.applied(first)


@pytest.mark.parametrize(
    ("terms", "start", "cause"),
    [({"apply": False}, {"working_copy": True}, "proposal"), ({}, {}, "workingCopy")],
)
def test_a_proposal_or_an_attempt_in_place_cannot_commit(terms, start, cause):
    engine = JobFixture(active("r1", **terms))
    claimed = engine.claim_and_start(**start)
    with refused("invalid_request", cause):
        engine.commit(claimed)


def test_repeating_a_commit_succeeds_for_ever():
    engine, claimed = given_a_commit()
    for seconds in (0, LEASE_SECONDS, APPLY_SECONDS):
        engine.wait(seconds)
        assert (engine.commit(claimed, report=REPORT).committed, engine.events) == (True, [])
    assert engine.outcome() == ("failed", "apply_incomplete")


def test_only_workers_on_the_same_storage_are_asked_to_recover():
    engine, claimed = given_a_commit()
    assert engine.when(on_storage("w2", "disk-1")).unapplied == ()
    engine.wait(LEASE_SECONDS)
    assert engine.when(on_storage("w2", "disk-1")).unapplied == (
        UnappliedCommit(claimed.job_id, 1, "site-a"),
    )
    for other in (
        on_storage("w3", "disk-1", "blog-*"),
        Heartbeat("w3", EXECUTORS),
        on_storage("w3", "disk-2"),
    ):
        assert engine.when(other).unapplied == ()
    assert engine.when(ClaimJobs("w1", "0", EXECUTORS)).jobs == []  # the claim that leased it
    engine.applied(claimed)
    assert (engine.outcome(), engine.when(on_storage("w2", "disk-1")).unapplied) == (("succeeded", None), ())


def test_recovery_gets_a_full_period_again_after_a_restart_and_then_fails_without_a_retry():
    engine, _ = given_a_commit()
    engine.wait(LEASE_SECONDS)
    engine.wait(APPLY_SECONDS - 1)
    engine.restart()
    engine.wait(APPLY_SECONDS - 1)
    assert engine.when(on_storage("w1", "disk-1")).unapplied
    engine.wait(1)
    assert (engine.outcome(), engine.run().native_may_run) == (("failed", "apply_incomplete"), False)


def test_heartbeats_cannot_keep_a_committed_job_open_for_ever():
    engine, claimed = given_a_commit()
    for _ in range((2 * APPLY_SECONDS + 2 * LEASE_SECONDS) // 10):
        engine.heartbeat(claimed)
        engine.wait(10)
    assert engine.outcome() == ("failed", "apply_incomplete")


@pytest.mark.parametrize("lease_expires", [True, False])
def test_an_attempt_on_a_copy_leaves_no_hold(lease_expires):
    engine = JobFixture(active("r1", workspace="a", executor="goosed"), active("r2", workspace="a"))
    claimed = engine.start_isolated()
    if lease_expires:
        engine.wait(LEASE_SECONDS)
    else:
        engine.complete(claimed, "failed", confirmed_stopped=False)
    assert jobs.ChangesDiscarded in job_events(engine)
    assert len(engine.claim()) == 1


def test_a_lease_that_expires_unstarted_does_not_spend_the_attempt():
    engine = JobFixture(active("r1", max_attempts=1))
    (lost,) = engine.claim()
    engine.wait(LEASE_SECONDS)
    claimed = engine.claim_and_start()
    with refused("lease_lost"):
        engine.when(StartJob(lost.job_id, lost.lease_token))
    assert (engine.complete(claimed).attempt, engine.outcome()) == (1, ("succeeded", None))


def test_a_copy_that_cannot_be_made_declines_the_run_with_its_cause_and_log():
    engine = JobFixture(active("r1"))
    (claimed,) = engine.claim()
    engine.complete(claimed, "failed", error_code="disk_full", artifacts=(engine.upload(claimed, "log"),))
    assert engine.outcome() == ("declined", "disk_full")
    assert [(each.name, each.attempt) for each in engine.job().artifacts] == [("log", 1)]


@pytest.mark.parametrize(
    ("terms", "reason"),
    [
        ({"apply": False}, "proposal_unsupported"),
        ({"max_tokens": 10}, "budget_unsupported"),
        ({"max_cost_usd": 0.1}, "budget_unsupported"),
    ],
)
def test_a_worker_that_cannot_keep_the_terms_does_not_start(terms, reason):
    engine = JobFixture(active("r1", max_attempts=2, **terms))
    with refused("lease_lost", reason):
        engine.claim_and_start()
    assert engine.outcome() == ("declined", reason)
    engine.when(active("r2", **terms))
    request = engine.start_isolated(metered=True).request
    assert {name: getattr(request, name) for name in terms} == terms


def test_a_retry_gets_the_failed_checks_and_the_usage_so_far():
    engine = JobFixture(active("r1", max_attempts=3))
    first = engine.start_isolated()
    checks = engine.upload(first, "checks")
    engine.complete(
        first, "failed", retryable=True, error_code="verify_failed", artifacts=(checks,), report=REPORT
    )
    engine.wait(1)
    second = engine.start_isolated()
    assert (second.request.feedback, second.request.usage) == (checks, REPORT.usage)
    assert engine.when(FindInput(second.job_id, second.lease_token, checks.sha256)) == checks

    for serial, tokens in enumerate((5, 7)):
        engine.when(ReportProgress(second.job_id, second.lease_token, serial, usage=Usage(tokens, 1, None)))
    engine.wait(LEASE_SECONDS)
    engine.wait(2)
    (third,) = engine.claim()
    assert (third.request.feedback, third.request.usage) == (None, Usage(107, 21, None))
    result = engine.when(GetResult("r1"))
    assert result.attempt_usage == (AttemptUsage(1, REPORT.usage), AttemptUsage(2, Usage(7, 1, None)))
    assert (result.attempt, result.summary, result.checks) == (None, None, ())


def test_a_sum_of_usage_can_always_be_decoded():
    most = Usage(MAX_SAFE_INTEGER, MAX_SAFE_INTEGER, 1e9)
    assert decode_reply(encode(most + most), Usage) == most


def test_an_input_is_the_same_with_or_without_its_attempt():
    engine = JobFixture(active("r1"))
    claimed = engine.claim_and_start()
    diff = engine.upload(claimed, "diff")
    assert engine.complete(claimed, artifacts=(diff,)).artifacts == (diff,)
    assert engine.when(active("r2", workspace="a", input_artifacts=engine.job().artifacts)).created
    assert not engine.when(active("r2", workspace="a", input_artifacts=(diff,))).created
    assert engine.claim()[0].request.input_artifacts == (diff,)


def test_a_request_keeps_the_fingerprint_that_version_0_1_stored():
    stored = (
        b'{"version":"orchestrator-run-v1","runId":"r1","requestId":"r1",'
        b'"workflow":{"name":"code-run-v1","version":1},"taskType":"page_data","configVersion":0,'
        b'"instruction":"edit the site","policy":{"sideEffectsAllowed":true},'
        b'"execution":{"version":"workflow-execution-request-v1","executor":"aider","portalGateOpen":true,'
        b'"subject":{"tenantId":"t1","userId":"u1"},"workspace":"a","authorization":{"granted":true},'
        b'"timeoutMs":900000,"maxAttempts":1,"fallback":"native","inputArtifacts":[],"cancelGraceMs":5000,'
        b'"queueTimeoutMs":300000}}'
    )
    request = decode_reply(stored, StartRun)
    assert run.validate(request).private.fingerprint == hashlib.sha256(stored).hexdigest()
    engine = JobFixture(request)
    for terms in (
        {"apply": False},
        {"allow_no_changes": True},
        {"allow_test_changes": True},
        {"max_tokens": 1},
        {"max_cost_usd": 1.0},
    ):
        with refused("idempotency_conflict"):
            engine.when(active("r1", workspace="a", **terms))


def test_conflicts_fail_the_job_and_the_result_names_them():
    engine = JobFixture(active("r1"))
    claimed = engine.start_isolated()
    engine.commit(claimed, report=REPORT)
    engine.applied(claimed, "contact.html")
    assert job_events(engine)[3:] == [
        jobs.AttemptReported,
        jobs.ChangesChecked,
        jobs.JobCommitted,
        jobs.ChangesApplied,
        jobs.JobFailed,
    ]
    result = engine.when(GetResult("r1"))
    assert (result.reason, result.committed, result.applied) == ("apply_incomplete", True, False)
    assert (result.summary, result.files_changed) == (REPORT.summary, REPORT.files_changed)
    assert (result.checks, result.usage, result.conflicts) == (REPORT.checks, REPORT.usage, ("contact.html",))

    engine.when(DeleteRun("r1"))
    names = {each.stream for each in engine.log if each.stream.startswith("result/")}
    assert [type(engine.stream(name).state) for name in names] == [Erased, Erased]


def test_a_result_fits_in_one_reply_however_long_its_paths_are():
    engine = JobFixture(active("r1"))
    claimed = engine.start_isolated()
    paths = [f"{n:04000}" for n in range(125)]
    engine.commit(
        claimed, report=AttemptReport(files_changed=tuple(FileChange(path, "added") for path in paths))
    )
    engine.applied(claimed, *paths)
    result = engine.when(GetResult("r1"))
    assert result.conflicts[0] == paths[0]
    assert len(encode(result)) < 800 * 1024


def test_a_run_without_an_agent_has_an_empty_result():
    result = JobFixture(observing("r1")).when(GetResult("r1"))
    assert (result.status, result.summary, result.usage, result.applied) == ("succeeded", None, None, False)
