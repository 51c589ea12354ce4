import math

import pytest

from memind_domain.handlers.handler import LongPoll
from memind_orchestrator.engine import long_polls as limits
from memind_orchestrator.engine.backlog import QueuedCommand
from memind_orchestrator.engine.long_polls import LongPolls
from memind_schemas.base import Record


@pytest.fixture
def polls():
    return LongPolls()


def park(polls, name, key="run/r1", wait_ms=1000, identity=None, size=1):
    return polls.park(QueuedCommand(name, "service", size), LongPoll(Record(), key, wait_ms, identity), 100)


def names(commands):
    return [command.request for command in commands]


def test_a_key_wakes_only_its_own_commands_once_and_in_order(polls):
    park(polls, "a")
    park(polls, "other", key="run/r2")
    park(polls, "b")
    assert names(polls.wake(["run/r1", "run/unknown"], 100)) == ["a", "b"]
    assert polls.wake(["run/r1"], 100) == []
    assert names(polls.wake_all()) == ["other"]
    assert polls.next_deadline == math.inf


def test_a_command_is_woken_at_its_deadline(polls):
    park(polls, "long", wait_ms=5000)
    park(polls, "short")
    assert polls.next_deadline == 101
    assert polls.wake([], 100.9) == []
    assert names(polls.wake([], 101)) == ["short"]
    assert polls.next_deadline == 105


def test_a_command_that_is_both_woken_and_timed_out_is_returned_once(polls):
    park(polls, "a")
    assert names(polls.wake(["run/r1"], 200)) == ["a"]


def test_parking_again_keeps_the_first_deadline(polls):
    park(polls, "a")
    poll = LongPoll(Record(), "run/r1", 1000)
    (woken,) = polls.wake(["run/r1"], 100.5)
    assert polls.park(woken, poll, 100.5)
    (timed_out,) = polls.wake([], 101)
    assert not polls.park(timed_out, poll, 101)


def test_a_command_that_asks_for_no_wait_is_not_parked(polls):
    assert not park(polls, "a", wait_ms=0)
    assert polls.wake_all() == []


def test_a_command_can_be_removed_by_its_identity(polls):
    park(polls, "anonymous")
    park(polls, "claim", identity=("w1", "c1"))
    assert polls.remove_by_identity(None) is None
    assert polls.remove_by_identity(("w1", "c1")).request == "claim"
    assert polls.remove_by_identity(("w1", "c1")) is None
    assert names(polls.wake(["run/r1"], 200)) == ["anonymous"]


@pytest.mark.parametrize(("count", "size"), [(limits.CAPACITY, 0), (1, limits.MAX_BYTES)])
def test_parked_commands_are_bounded_in_number_and_in_bytes(polls, count, size):
    assert all(park(polls, number, size=size) for number in range(count))
    assert not park(polls, "one too many")
    polls.wake(["run/r1"], 100)
    assert park(polls, "fits again")
