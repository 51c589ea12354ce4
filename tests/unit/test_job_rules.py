"""The job rules by themselves: given a job's events, when a rule is applied, then these events follow."""

from datetime import timedelta
from functools import reduce

import pytest

from memind_domain import job
from memind_schemas.jobs import (
    JobCancelled,
    JobFailed,
    JobLeased,
    JobRequeued,
    JobRetryScheduled,
    JobStarted,
    JobStopRequested,
    JobTimedOut,
    PrivateText,
)
from tests.support import active, refused
from tests.unit.fake_engine import NOW

SECOND = timedelta(seconds=1)
STARTED = JobStarted(True)
RETRY = JobRetryScheduled(NOW + SECOND, reason="lease_expired")


def given(*events):
    return reduce(lambda state, event: job.evolve(state, event, NOW), events, None)


def queued(**terms):
    request = active("r1", **terms)
    return job.queue(request, request.execution)[1]


def leased(attempt=1):
    return JobLeased(
        attempt=attempt, worker_id="w1", claim_id="c1", lease_ms=30_000, private=PrivateText("token")
    )


def test_an_expired_lease_is_retried_while_attempts_remain():
    assert job.expire_lease(given(queued(max_attempts=2), leased(), STARTED), NOW) == [RETRY]


def test_the_last_attempt_times_out_when_its_lease_expires():
    state = given(queued(max_attempts=2), leased(), RETRY, JobRequeued(), leased(2), STARTED)
    assert job.expire_lease(state, NOW) == [JobTimedOut(reason="lease_expired")]


def test_a_job_that_was_asked_to_stop_is_not_retried():
    state = given(queued(max_attempts=2), leased(), STARTED, JobStopRequested("cancel_requested"))
    assert job.expire_lease(state, NOW) == [JobCancelled(reason="cancel_requested")]


@pytest.mark.parametrize(
    ("history", "expected"),
    [
        ([], JobTimedOut(reason="queue_timeout")),
        ([leased()], JobTimedOut(reason="queue_timeout")),
        ([leased(), STARTED], JobStopRequested("timeout")),
        ([leased(), RETRY], JobRequeued()),
    ],
)
def test_a_deadline_takes_effect_when_it_is_reached_and_not_before(history, expected):
    state = given(queued(queue_timeout_ms=1000, timeout_ms=1000), *history)
    assert job.pass_time(state, NOW + SECOND * 0.999) == []
    assert job.pass_time(state, NOW + SECOND) == [expected]


def test_cancelling_ends_a_waiting_job_but_only_asks_a_running_one_to_stop():
    cause = "cancel_requested"
    assert job.cancel(given(queued(), leased()), cause) == [JobCancelled(reason=cause)]
    assert job.cancel(given(queued(), leased(), STARTED), cause) == [JobStopRequested(cause)]


def test_a_closed_gate_fails_a_job_that_has_started_before():
    state = given(queued(max_attempts=2), leased(), STARTED, RETRY)
    assert job.close_gates(state, ["routing"]) == [JobFailed(reason="gate_closed", closed_gates=("routing",))]


def test_a_job_that_has_ever_started_cannot_be_withdrawn():
    with refused("already_started"):
        job.withdraw(given(queued(max_attempts=2), leased(), STARTED, RETRY))


def test_a_backoff_ends_when_the_clock_goes_back():
    waiting = given(queued(max_attempts=2), leased(), STARTED, RETRY)
    assert job.pass_time(waiting, NOW) == []
    assert job.pass_time(waiting, NOW - 3600 * SECOND) == [JobRequeued()]
