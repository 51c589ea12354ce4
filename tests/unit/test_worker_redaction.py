import json

import pytest

from memind_orchestrator.worker.job_log import MAX_TEXT_BYTES, JobLog
from memind_orchestrator.worker.redaction import Redactor


def test_a_secret_is_found_as_written_and_inside_json():
    secret = 'pass"word\\ü123'
    text = f"{secret} {json.dumps(secret)}".encode()
    assert Redactor([secret]).redact(text) == b'[secret] "[secret]"'


def test_a_secret_that_contains_another_goes_whole():
    assert Redactor(["abcdefgh", "abcdefgh-ijkl"]).redact(b"abcdefgh-ijkl") == b"[secret]"


@pytest.mark.parametrize(
    "token", [b"sk-" + b"a" * 30, b"sk-proj-" + b"aB3_x9-Qz" * 9, b"ghp_" + b"a" * 36, b"AKIA" + b"A" * 16]
)
def test_well_known_tokens_go_without_being_listed(token):
    assert Redactor([]).redact(b"+key=" + token + b"\n") == b"+key=[secret]\n"


def test_a_private_key_goes_and_the_diff_keeps_its_lines():
    diff = b"+-----BEGIN PRIVATE KEY-----\n+%s\n+-----END PRIVATE KEY-----\n+AnOrdinaryLongIdentifier\n"
    assert Redactor([]).redact(diff % (b"QUJD" * 16)) == diff % b"[secret]"


@pytest.mark.parametrize(
    "text",
    [
        b"a task-list-with-a-very-long-css-class-name",
        b".sk-circle-bounce-delay-animation {",
        b'<div class="sk-fading-circle-dot-number-12">',
    ],
)
def test_ordinary_text_is_left_alone(text):
    assert Redactor(["a", ""]).redact(text) == text


async def test_cutting_a_log_leaves_no_part_of_a_secret():
    log = JobLog()
    for _ in range(10):
        log.write(b"ZZZZZZZZZ-QQQQQQQQQ" * 60_000)
    text = await log.render(Redactor(["ZZZZZZZZZ-QQQQQQQQQ"]))
    assert len(text) <= MAX_TEXT_BYTES
    assert b"the whole log was 11400000 bytes" in text
    assert b"Z" not in text
    assert b"Q" not in text
