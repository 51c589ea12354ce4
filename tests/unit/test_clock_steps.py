"""The per-minute limit when the clock goes back."""

from datetime import timedelta
from types import SimpleNamespace

from memind_domain.routing.gates import AdmissionCounters
from tests.unit.fake_engine import NOW


def test_the_window_drains_as_if_no_time_had_passed():
    counters, run = AdmissionCounters(), SimpleNamespace(tenant_id="t1", user_id="u1")
    for seconds_ago in (50, 20, 0):
        counters.add_admission(NOW - timedelta(seconds=seconds_ago))
    later = (NOW - timedelta(hours=1, seconds=-seconds) for seconds in (0, 11, 41, 61))
    assert [counters.load(run, now)[-1] for now in later] == [3, 2, 1, 0]
