import hashlib

import pytest
from hypothesis import given as for_all
from hypothesis import strategies
from msgspec.structs import replace

from memind_domain import job, run
from memind_schemas.jobs import JobBlocked
from memind_schemas.runs import CancelRun, PlanBuilt, Policy, ResumeRun, RunFinalized, RunValidated, Workflow
from memind_schemas.subjects import is_safe_token
from tests.support import observing, refused
from tests.unit.fake_engine import given

R1 = observing("r1")


def test_an_observe_only_run_succeeds_at_once_with_a_blocked_job():
    engine = given()
    reply = engine.when(R1)
    assert engine.events == [
        RunValidated("r1", Workflow("code-run-v1", 1), "page_data", 0),
        JobBlocked("r1", "r1:build_plan:v1", "executor_dispatch_not_implemented"),
        PlanBuilt(run.OBSERVE_ONLY, "r1:executor-preview"),
        RunFinalized("succeeded"),
    ]
    assert (reply.created, reply.status, reply.position) == (True, "succeeded", 4)
    assert reply.decision.engine == "native"


def test_a_repeated_start_returns_the_original_run():
    engine = given()
    original = engine.when(R1)
    engine.when(observing("r2"))
    assert engine.when(R1) == replace(original, created=False)
    assert engine.events == []


@pytest.mark.parametrize(
    "change",
    [{"request_id": "q"}, {"task_type": "t"}, {"config_version": 9}, {"workflow": Workflow("other", 1)}],
)
def test_a_different_request_with_the_same_run_id_conflicts(change):
    with refused("idempotency_conflict", "runId"):
        given(R1).when(replace(R1, **change))


def test_user_content_is_refused():
    with refused("invalid_request", "instruction"):
        given().when(replace(R1, instruction="fix my site"))


def test_side_effects_need_an_execution():
    with refused("invalid_request", "sideEffectsAllowed"):
        given().when(replace(R1, policy=Policy(side_effects_allowed=True)))


@pytest.mark.parametrize("command", [CancelRun, ResumeRun])
def test_a_run_that_has_ended_keeps_its_outcome(command):
    engine = given(R1)
    assert engine.when(command("r1")).status == "succeeded"
    assert engine.events == []
    with refused("not_found"):
        engine.when(command("r2"))


@pytest.mark.parametrize("run_id", ["a.b", "*", "a b", "é", "x" * 112])
def test_an_unsafe_or_overlong_id_gets_a_derived_prefix(run_id):
    prefix = "sha256-" + hashlib.sha256(run_id.encode()).hexdigest()
    job_id, blocked = job.preview_job(run_id)
    assert (job_id, blocked.idempotency_key) == (f"{prefix}:executor-preview", f"{prefix}:build_plan:v1")


def test_the_longest_id_that_fits_is_kept():
    assert job.preview_job("x" * 111)[0] == "x" * 111 + ":executor-preview"


@for_all(strategies.text(min_size=1, max_size=200))
def test_a_job_id_is_safe_and_no_other_run_can_take_it(run_id):
    job_id, _ = job.preview_job(run_id)
    lookalike = job_id.removesuffix(":executor-preview")
    assert is_safe_token(job_id)
    assert lookalike == run_id or job.preview_job(lookalike)[0] != job_id
