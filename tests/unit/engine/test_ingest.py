"""When ingest counts as caught up, judged from the last message of a batch."""

import time

import pytest
from nats.aio.msg import Msg

from memind_orchestrator.engine.ingest import _is_current


def delivered(pending, seconds_ago):
    stored_ns = time.time_ns() - seconds_ago * 10**9
    return Msg(None, reply=f"$JS.ACK.MEMIND_INGEST.engine.1.7.7.{stored_ns}.{pending}")


@pytest.mark.parametrize(
    ("pending", "seconds_ago", "is_current"),
    [
        pytest.param(0, 3600, True, id="the last of an old backlog"),
        pytest.param(500, 3600, False, id="an old message with more behind it"),
        pytest.param(500, -1, True, id="a new message, whatever the broker counts as pending"),
        pytest.param(500, -3600, False, id="a time from before the clock went back"),
    ],
)
def test_ingest_is_current_if_nothing_waits_or_the_message_is_new(pending, seconds_ago, is_current):
    assert _is_current(delivered(pending, seconds_ago)) is is_current
