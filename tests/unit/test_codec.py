import codecs
import json

import pytest

from memind_schemas.audit import GetHead
from memind_schemas.codec import decode, decode_parameters, encode
from memind_schemas.pages import ListJobs, ListRuns
from memind_schemas.portal import ShadowOutcome
from tests.support import refused


def nested(depth):
    return b'{"a":[' * (depth // 2) + (b"[]" if depth % 2 else b"") + b"]}" * (depth // 2)


def test_the_nesting_limit_is_exact():
    assert decode(nested(64), object)
    with refused("invalid_request", "nested more than 64"):
        decode(nested(65), object)


@pytest.mark.parametrize("value", ["[" * 100, ['\\"' + "{" * 100, "\\"], [[]] * 100], ids=range(3))
def test_brackets_in_text_or_side_by_side_are_not_nesting(value):
    assert decode(json.dumps(value).encode(), object) == value


def test_a_body_may_begin_with_a_byte_order_mark():
    assert decode(codecs.BOM_UTF8 + b'{"a": 1}', dict) == {"a": 1}


@pytest.mark.parametrize("number", ["417.0", "4.17e2", "41700E-2"])
def test_a_whole_number_is_an_integer_however_it_is_written(number):
    body = f'{{"taskType": "417.0", "latencyMs": 0.1, "sessionBucket": {number}}}'
    outcome = decode(body.encode(), ShadowOutcome)
    assert encode(outcome) == b'{"taskType":"417.0","latencyMs":0.1,"sessionBucket":417}'


@pytest.mark.parametrize("number", ["417.5", "1024.0", "1e300", "1e999"])
def test_a_number_that_does_not_fit_an_integer_field_is_still_refused(number):
    with refused("invalid_request", "sessionBucket"):
        decode(f'{{"taskType": "t", "sessionBucket": {number}}}'.encode(), ShadowOutcome)


def test_null_in_a_url_is_kept_as_text_or_refused():
    assert decode_parameters({"runId": "null"}, ListJobs).run_id == "null"
    with refused("invalid_request", "after: leave it out"):
        decode_parameters({"after": "null"}, ListJobs)


def test_a_number_in_a_url_is_not_taken_for_a_time():
    assert decode_parameters({"time": "2027-01-01T10:00:00Z"}, GetHead).time.year == 2027
    with refused("invalid_request", "time: write it as"):
        decode_parameters({"time": "20270101"}, GetHead)


def test_a_time_in_a_url_may_be_epoch_milliseconds():
    spellings = "1798797600123", "2027-01-01T12:00:00.123+02:00"
    assert len({decode_parameters({"time": time}, GetHead).time for time in spellings}) == 1


@pytest.mark.parametrize("since", ["2027-01-31", "2027-01-31T09:30:00 01:00"])  # a URL turns + into a space
def test_a_time_that_cannot_be_read_gets_an_example(since):
    with refused("invalid_request", "write + as %2B"):
        decode_parameters({"since": since}, ListRuns)
