import pytest

from memind_domain import leases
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
from tests.unit.jobs import EXECUTORS, LEASE, Floor


def run_ids(claimed):
    return [job.request.run_id for job in claimed]


def test_a_jobs_end_and_its_runs_are_one_commit():
    floor = Floor(active("r1", "do it", user="ann"))
    claimed = floor.begin()
    assert (claimed.attempt, claimed.request.instruction, claimed.request.subject.user_id) == (
        1,
        "do it",
        "ann",
    )
    floor.complete(claimed)
    assert [event.TYPE for event in floor.events] == [
        "executor_job_succeeded",
        "workflow_run_finalized",
        "handoff_concluded",
    ]
    assert list(floor.world.open) == ["routing/current"]


def test_every_worker_command_is_safe_to_repeat():
    floor = Floor(active(), active())
    claim = ClaimJobs("w1", "c1", EXECUTORS)
    (claimed,) = floor.when(claim).jobs
    assert floor.when(claim).jobs == [claimed]
    lease = claimed.job_id, claimed.lease_token
    for request in (StartJob(*lease), ReportProgress(*lease, 1)):
        assert floor.when(request) == floor.when(request)
        assert floor.events == []
    assert floor.complete(claimed) == floor.complete(claimed, "failed")


def test_an_expired_lease_is_retried_with_backoff_and_fences_its_worker():
    floor = Floor(active("r1", max_attempts=2))
    late = floor.begin()
    floor.wait(LEASE)
    assert (floor.job().status, floor.claim(), floor.beat(late).lost) == ("retryable", [], [late.job_id])
    floor.wait(leases.backoff(1).total_seconds())
    assert floor.begin().attempt == 2
    with refused("lease_lost"):
        floor.complete(late)
    floor.wait(LEASE)
    assert (floor.job().status, floor.outcome()) == ("timed_out", ("failed", "lease_expired"))


def test_a_heartbeat_renews_a_lease_and_is_no_event():
    floor = Floor(active("r1"))
    claimed = floor.begin()
    for _ in range(5):
        floor.wait(LEASE - 1)
        assert (floor.beat(claimed).lost, floor.events) == ([], [])
    assert floor.job().status == "running"


@pytest.mark.parametrize(("claims", "reason"), [(False, "queue_timeout"), (True, "lease_expired")])
def test_a_job_that_times_out_unstarted_declines_its_run(claims, reason):
    floor = Floor(active("r1", queue_timeout_ms=60_000))
    if claims:
        floor.claim()
    floor.wait(LEASE if claims else 60)
    assert floor.outcome() == ("declined", reason)


@pytest.mark.parametrize("obeys", [True, False])
def test_a_timeout_stops_the_agent_before_it_frees_the_workspace(obeys):
    floor = Floor(active("r1", timeout_ms=1000, max_attempts=3, workspace="a"), active(workspace="a"))
    claimed = floor.begin()
    floor.wait(1)
    assert (floor.beat(claimed).cancel, floor.claim()) == ([claimed.job_id], [])
    if obeys:
        floor.complete(claimed, "cancelled")
    else:
        floor.wait(6)
        assert floor.beat(claimed).lost == [claimed.job_id]
        floor.wait(LEASE - 6)
    assert (floor.job().status, floor.outcome()) == ("timed_out", ("failed", "timeout"))
    assert floor.claim()


@pytest.mark.parametrize(
    ("outcome", "status"), [("cancelled", "cancelled"), ("failed", "cancelled"), ("succeeded", "succeeded")]
)
def test_a_cancel_that_races_completion_tells_what_really_happened(outcome, status):
    floor = Floor(active("r1", max_attempts=2))
    claimed = floor.begin()
    assert floor.when(CancelRun("r1")).status == "waiting"
    assert floor.complete(claimed, outcome, retryable=True).status == status
    assert floor.when(CancelRun("r1")).status == status


def test_a_job_cannot_succeed_without_starting():
    floor = Floor(active())
    with refused("invalid_request", "worker.start"):
        floor.complete(floor.claim()[0])


def test_progress_is_bounded():
    floor = Floor(active())
    claimed = floor.begin()
    for serial in range(MAX_PROGRESS_REPORTS):
        floor.when(ReportProgress(claimed.job_id, claimed.lease_token, serial))
    with refused("too_large"):
        floor.when(ReportProgress(claimed.job_id, claimed.lease_token, 1000))
    assert floor.complete(claimed).status == "succeeded"


def test_a_workspace_has_one_job_at_a_time_whatever_the_executor():
    floor = Floor(active("a1", workspace="a"), active("a2", workspace="a", executor="goosed"), active("b1"))
    first, _ = claimed = floor.claim(10)
    assert (run_ids(claimed), floor.claim()) == (["a1", "b1"], [])
    floor.when(CancelRun(first.request.run_id))
    assert run_ids(floor.claim()) == ["a2"]


def test_a_worker_gets_only_its_own_executors_and_workspaces():
    floor = Floor(*(active(name, workspace=name) for name in "abc"), active("x", workspace="c", executor="x"))
    assert run_ids(floor.claim(10, workspaces=("c", "z"))) == ["c"]
    assert run_ids(floor.claim(10, workspaces=("b", "c", "y", "z"))) == ["b"]


def test_a_tenants_backlog_does_not_delay_another_tenant():
    floor = Floor(*(active(f"big{n}", tenant="big") for n in range(9)))
    floor.claim(2)
    for number in range(2):
        floor.when(active(f"small{number}", tenant="small"))
    assert run_ids(floor.claim(5)) == ["big2", "small0", "big3", "small1", "big4"]


def test_a_claim_is_bounded_in_bytes():
    floor = Floor(*(active(instruction="x" * 200_000) for _ in range(5)))
    assert [len(floor.claim(5)) for _ in range(3)] == [2, 2, 1]


@pytest.mark.parametrize("vanishes", [True, False])
def test_an_agent_that_cannot_be_fenced_holds_its_workspace_until_released(vanishes):
    floor = Floor(active("r1", executor="goosed", workspace="a"), active("r2", workspace="a"))
    claimed = floor.begin()
    if vanishes:
        floor.wait(LEASE)
    else:
        floor.complete(claimed, "failed", confirmed_stopped=False)
    assert (floor.run().status, floor.claim()) == ("failed", [])
    assert not floor.when(ReleaseWorkspace("a", "another-job")).released
    assert floor.when(ReleaseWorkspace("a", claimed.job_id)).released
    assert run_ids(floor.claim()) == ["r2"]


def test_a_late_word_about_one_attempt_does_not_end_the_hold_of_the_next():
    floor = Floor(active("r1", executor="goosed", workspace="a", max_attempts=2))
    (late,) = floor.claim()
    floor.wait(LEASE)
    floor.wait(leases.backoff(1).total_seconds())
    second = floor.begin()
    floor.wait(LEASE)
    assert not floor.when(ReleaseWorkspace("a", late.job_id, late.attempt)).released
    assert floor.when(ReleaseWorkspace("a", second.job_id, second.attempt)).released


def test_an_input_is_an_artifact_that_a_job_of_the_same_tenant_left():
    floor = Floor(active())
    claimed = floor.begin()
    diff = ArtifactRef(claimed.job_id, "diff", "text/x-diff", 3, "a" * 64)
    with refused("invalid_request", "artifacts"):
        floor.complete(claimed, artifacts=(diff,))
    floor.when(AttachArtifact(claimed.job_id, claimed.lease_token, diff))
    assert floor.complete(claimed, artifacts=(diff,)).artifacts == (diff,)
    assert floor.when(active(input_artifacts=(diff,))).status == "waiting"
    with refused("invalid_request", "inputArtifacts[0]"):
        floor.when(active(tenant="t2", input_artifacts=(diff,)))
