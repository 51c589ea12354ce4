import pytest

from memind_domain.run.decide import MAX_OBSERVATIONS, verdict
from memind_schemas.validation import Check, ObserveValidation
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
    assert engine.events == []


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
