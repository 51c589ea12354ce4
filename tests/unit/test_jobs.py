import pytest

from memind_domain.job import backoff
from memind_schemas.execution import ArtifactRef
from memind_schemas.runs import CancelRun
from memind_schemas.workers import (
    MAX_PROGRESS_REPORTS,
    AttachArtifact,
    ClaimJobs,
    ReleaseWorkspace,
    ReportProgress,
    StartJob,
)
from tests.support import active, refused
from tests.unit.job_fixture import EXECUTORS, LEASE_SECONDS, JobFixture


def run_ids(claimed):
    return [job.request.run_id for job in claimed]


def test_a_job_and_its_run_end_in_one_commit():
    engine = JobFixture(active("r1", "do it", user="ann"))
    claimed = engine.claim_and_start()
    assert claimed.attempt == 1
    assert (claimed.request.instruction, claimed.request.subject.user_id) == ("do it", "ann")
    engine.complete(claimed)
    assert [event.TYPE for event in engine.events] == [
        "executor_job_succeeded",
        "workflow_run_finalized",
        "handoff_concluded",
    ]
    assert list(engine.state.open) == ["routing/current"]


def test_every_worker_command_is_safe_to_repeat():
    engine = JobFixture(active(), active())
    claim = ClaimJobs("w1", "c1", EXECUTORS)
    (claimed,) = engine.when(claim).jobs
    assert engine.when(claim).jobs == [claimed]
    lease = claimed.job_id, claimed.lease_token
    for request in (StartJob(*lease), ReportProgress(*lease, 1)):
        assert engine.when(request) == engine.when(request)
        assert engine.events == []
    assert engine.complete(claimed) == engine.complete(claimed, "failed")


def test_an_expired_lease_is_retried_with_backoff_and_its_worker_is_refused():
    engine = JobFixture(active("r1", max_attempts=2))
    late = engine.claim_and_start()
    engine.wait(LEASE_SECONDS)
    assert (engine.job().status, engine.claim(), engine.heartbeat(late).lost) == (
        "retryable",
        [],
        [late.job_id],
    )
    engine.wait(backoff(1).total_seconds())
    assert engine.claim_and_start().attempt == 2
    with refused("lease_lost"):
        engine.complete(late)
    engine.wait(LEASE_SECONDS)
    assert (engine.job().status, engine.outcome()) == ("timed_out", ("failed", "lease_expired"))


def test_a_heartbeat_renews_a_lease_without_recording_an_event():
    engine = JobFixture(active("r1"))
    claimed = engine.claim_and_start()
    for _ in range(5):
        engine.wait(LEASE_SECONDS - 1)
        assert (engine.heartbeat(claimed).lost, engine.events) == ([], [])
    assert engine.job().status == "running"


@pytest.mark.parametrize("claims", [False, True])
def test_a_job_that_times_out_unstarted_declines_its_run(claims):
    engine = JobFixture(active("r1", queue_timeout_ms=60_000))
    if claims:
        engine.claim()
    engine.wait(59)
    assert engine.job().status == "queued"
    engine.wait(1)
    assert engine.outcome() == ("declined", "queue_timeout")


@pytest.mark.parametrize("worker_stops", [True, False])
def test_a_timeout_stops_the_agent_before_it_frees_the_workspace(worker_stops):
    engine = JobFixture(active("r1", timeout_ms=1000, max_attempts=3, workspace="a"), active(workspace="a"))
    claimed = engine.claim_and_start()
    engine.wait(1)
    assert (engine.heartbeat(claimed).cancel, engine.claim()) == ([claimed.job_id], [])
    if worker_stops:
        engine.complete(claimed, "cancelled")
    else:
        engine.wait(6)
        assert engine.heartbeat(claimed).lost == [claimed.job_id]
        engine.wait(LEASE_SECONDS - 6)
    assert (engine.job().status, engine.outcome()) == ("timed_out", ("failed", "timeout"))
    assert engine.claim()


@pytest.mark.parametrize(
    ("outcome", "status"), [("cancelled", "cancelled"), ("failed", "cancelled"), ("succeeded", "succeeded")]
)
def test_a_run_that_is_being_cancelled_ends_as_cancelled_unless_its_job_succeeds(outcome, status):
    engine = JobFixture(active("r1", max_attempts=2))
    claimed = engine.claim_and_start()
    assert engine.when(CancelRun("r1")).status == "waiting"
    assert engine.complete(claimed, outcome, retryable=True).status == status
    assert engine.when(CancelRun("r1")).status == status


def test_a_job_cannot_succeed_without_starting():
    engine = JobFixture(active())
    with refused("invalid_request", "worker.start"):
        engine.complete(engine.claim()[0])


def test_the_number_of_progress_reports_is_limited():
    engine = JobFixture(active())
    claimed = engine.claim_and_start()
    for serial in range(MAX_PROGRESS_REPORTS):
        engine.when(ReportProgress(claimed.job_id, claimed.lease_token, serial))
    with refused("too_large"):
        engine.when(ReportProgress(claimed.job_id, claimed.lease_token, 1000))
    assert engine.complete(claimed).status == "succeeded"


def test_a_workspace_has_one_job_at_a_time_whatever_the_executor():
    engine = JobFixture(
        active("a1", workspace="a"), active("a2", workspace="a", executor="goosed"), active("b1")
    )
    first, _ = claimed = engine.claim(10)
    assert (run_ids(claimed), engine.claim()) == (["a1", "b1"], [])
    engine.when(CancelRun(first.request.run_id))
    assert run_ids(engine.claim()) == ["a2"]


def test_a_worker_gets_only_its_own_executors_and_workspaces():
    engine = JobFixture(
        *(active(name, workspace=name) for name in "abc"), active("x", workspace="c", executor="x")
    )
    assert run_ids(engine.claim(10, workspaces=("c", "z"))) == ["c"]
    assert run_ids(engine.claim(10, workspaces=("b", "c", "y", "z"))) == ["b"]


def test_a_tenants_backlog_does_not_delay_another_tenant():
    engine = JobFixture(*(active(f"big{n}", tenant="big") for n in range(9)))
    engine.claim(2)
    for number in range(2):
        engine.when(active(f"small{number}", tenant="small"))
    assert run_ids(engine.claim(5)) == ["big2", "small0", "big3", "small1", "big4"]


def test_a_claim_leases_only_the_jobs_that_fit_in_one_reply():
    engine = JobFixture(*(active(instruction="x" * 200_000) for _ in range(5)))
    assert [len(engine.claim(5)) for _ in range(3)] == [2, 2, 1]


@pytest.mark.parametrize("lease_expires", [True, False])
def test_an_agent_that_may_still_be_running_holds_its_workspace_until_released(lease_expires):
    engine = JobFixture(active("r1", executor="goosed", workspace="a"), active("r2", workspace="a"))
    claimed = engine.claim_and_start()
    if lease_expires:
        engine.wait(LEASE_SECONDS)
    else:
        engine.complete(claimed, "failed", confirmed_stopped=False)
    assert (engine.run().status, engine.claim()) == ("failed", [])
    assert not engine.when(ReleaseWorkspace("a", "another-job")).released
    assert engine.when(ReleaseWorkspace("a", claimed.job_id)).released
    assert run_ids(engine.claim()) == ["r2"]


def test_a_late_release_for_one_attempt_does_not_end_the_hold_of_the_next():
    engine = JobFixture(active("r1", executor="goosed", workspace="a", max_attempts=2))
    late = engine.claim_and_start()
    engine.wait(LEASE_SECONDS)
    engine.when(ReleaseWorkspace("a", late.job_id, late.attempt))
    engine.wait(backoff(1).total_seconds())
    second = engine.claim_and_start()
    engine.wait(LEASE_SECONDS)
    assert not engine.when(ReleaseWorkspace("a", late.job_id, late.attempt)).released
    assert engine.when(ReleaseWorkspace("a", second.job_id, second.attempt)).released


def test_a_late_release_from_a_lease_that_never_started_does_not_end_the_hold_of_the_next():
    engine = JobFixture(active("r1", executor="goosed", workspace="a"))
    (late,) = engine.claim()
    engine.wait(LEASE_SECONDS)
    second = engine.claim_and_start()
    engine.wait(LEASE_SECONDS)
    assert late.attempt == second.attempt
    for token in (None, late.lease_token):
        assert not engine.when(ReleaseWorkspace("a", late.job_id, late.attempt, token)).released
    assert engine.when(ReleaseWorkspace("a", second.job_id, second.attempt, second.lease_token)).released


def test_an_input_must_be_an_artifact_of_the_same_tenant():
    engine = JobFixture(active())
    claimed = engine.claim_and_start()
    diff = ArtifactRef(claimed.job_id, "diff", "text/x-diff", 3, "a" * 64)
    with refused("invalid_request", "artifacts"):
        engine.complete(claimed, artifacts=(diff,))
    engine.when(AttachArtifact(claimed.job_id, claimed.lease_token, diff))
    assert engine.complete(claimed, artifacts=(diff,)).artifacts == (diff,)
    assert engine.when(active(input_artifacts=(diff,))).status == "waiting"
    with refused("invalid_request", "inputArtifacts[0]"):
        engine.when(active(tenant="t2", input_artifacts=(diff,)))
