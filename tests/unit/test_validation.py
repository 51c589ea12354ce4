import pytest
from msgspec.structs import replace

from memind_domain.run.decide import MAX_OBSERVATIONS, verdict
from memind_schemas.codec import decode
from memind_schemas.validation import Check, ObservedRun, ObserveValidation
from tests.support import observing, refused
from tests.unit.fake_engine import given

PASSED, FAILED, SKIPPED = Check("a", "passed"), Check("b", "failed"), Check("c", "skipped")


def observation(observation_id, *checks):
    return ObserveValidation("page-data-validation-observation-v1", "r1", observation_id, checks)


@pytest.mark.parametrize(
    ("checks", "expected"),
    [
        ([PASSED], "passed"),
        ([PASSED, Check("c", "skipped", required=False)], "passed"),
        ([PASSED, FAILED, SKIPPED], "failed"),
        ([PASSED, Check("b", "failed", required=False)], "failed"),
        ([PASSED, SKIPPED], "inconclusive"),
        ([Check("c", "skipped", required=False)], "inconclusive"),
        ([], "inconclusive"),
    ],
)
def test_the_verdict_follows_from_the_checks(checks, expected):
    assert verdict(checks) == expected


def test_the_run_shows_the_latest_observation_even_when_an_older_one_is_repeated():
    engine = given(observing("r1"), observation("o1", PASSED), observation("o2", FAILED))
    run = engine.when(observation("o1", PASSED))
    assert run.status == "succeeded"
    assert (run.validation.observation_id, run.validation.verdict) == ("o2", "failed")
    assert (run.verdict, engine.events) == ("passed", [])


def test_an_observation_can_start_its_run_and_the_late_start_is_a_repeat():
    engine, start = given(), observing("r1")
    with refused("not_found"):
        engine.when(observation("o1", PASSED))
    run = ObservedRun(start.request_id, start.workflow.name, start.task_type, start.config_version)
    with refused("invalid_request"):
        engine.when(replace(observation("o1", PASSED, PASSED), start_if_missing=run))
    assert engine.log == []
    assert engine.when(replace(observation("o1", PASSED), start_if_missing=run)).verdict == "passed"
    assert not engine.when(start).created
    other = replace(run, config_version=99)
    assert engine.when(replace(observation("o2", FAILED), start_if_missing=other)).verdict == "failed"


def test_pass_and_fail_mean_passed_and_failed():
    checks = decode(b'[{"id": "a", "status": "pass"}, {"id": "b", "status": "fail"}]', list[Check])
    assert checks == [PASSED, FAILED]


def test_an_observation_id_cannot_be_given_other_content():
    with refused("idempotency_conflict", "observationId"):
        given(observing("r1"), observation("o1", FAILED)).when(observation("o1", PASSED))


def test_a_check_that_is_listed_twice_is_refused():
    with refused("invalid_request", '"a"'):
        given(observing("r1")).when(observation("o1", PASSED, Check("a", "failed")))


def test_the_number_of_observations_is_limited():
    engine = given(observing("r1"), *(observation(f"o{n}", PASSED) for n in range(MAX_OBSERVATIONS)))
    with refused("too_large", str(MAX_OBSERVATIONS)):
        engine.when(observation("one-more", PASSED))
