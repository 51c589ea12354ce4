"""The verdict's tests on seeded series. `ops/bench guard` runs longer ones."""

import random
import statistics
from itertools import cycle, islice

import msgspec
import pytest

from memind_domain.canary import baseline
from memind_domain.canary.baseline import NativeRate
from memind_domain.canary.monitor import RECENT_RUNS, RECOVERY_RUNS, Monitor
from ops.canary_simulation import BAD_USER, MARGIN, Scenario, trial

NATIVE = baseline.baseline(NativeRate(failures=50, runs=1000), success_floor=0.8)
NO_NATIVE_SAMPLES = baseline.baseline(NativeRate(), success_floor=0.8)


def trials(scenario, count):
    return [trial(scenario, seed) for seed in range(count)]


def after(runs, monitor=None, native=NATIVE):
    """Each run is (failed, user, workspace)."""
    monitor = monitor or Monitor()
    for failed, user, workspace in runs:
        monitor.observe(failed, (f"user:{user}", f"workspace:{workspace}"), native)
    return monitor


def healthy(count):
    return [(False, number, number) for number in range(count)]


@pytest.mark.parametrize("rate", [0.05, 0.2, 0.4])
def test_an_agent_as_good_as_native_is_rarely_stopped(rate):
    assert sum(each.stopped_after is not None for each in trials(Scenario(rate, rate, runs=200), 40)) <= 2


@pytest.mark.parametrize(
    ("scenario", "count", "within"),
    [
        (Scenario(0.05, 0.3), 200, 20),
        (Scenario(0.05, 0.3, good_runs=1000), 15, 50),
        (Scenario(0.05, 1), 50, 6),
        (Scenario(0.05, 1, good_runs=1000), 5, 6),
    ],
)
def test_a_bad_agent_is_stopped_soon_however_good_its_record(scenario, count, within):
    assert 0 < statistics.median(each.stopped_after for each in trials(scenario, count)) <= within


def test_an_agent_that_fails_three_times_as_often_is_not_called_no_worse():
    assert sum(each.no_worse_after is not None for each in trials(Scenario(0.05, 0.15), 100)) <= 5


def test_a_good_agent_is_called_no_worse_only_with_enough_evidence():
    assert after(healthy(10)).verdict(NATIVE, MARGIN) == "inconclusive"
    assert after(healthy(100)).verdict(NATIVE, MARGIN) == "no_worse"


def test_without_native_samples_the_floor_can_stop_an_agent_but_never_clear_it():
    failing = [(True, number, number) for number in range(6)]
    assert after(failing, native=NO_NATIVE_SAMPLES).verdict(NO_NATIVE_SAMPLES, MARGIN) == "worse"
    assert after(healthy(1000), native=NO_NATIVE_SAMPLES).verdict(NO_NATIVE_SAMPLES, MARGIN) == "inconclusive"


def test_a_burst_of_failures_withdraws_no_worse_before_it_is_worse():
    monitor = after([*healthy(500), *((True, f"late-{n}", f"late-{n}") for n in range(3))])
    assert monitor.verdict(NATIVE, MARGIN) == "inconclusive"


def test_one_failing_user_is_named_and_the_rollout_goes_on():
    results = trials(Scenario(0.05, 0.05, runs=300, bad_user_share=0.3), 20)
    assert sum(each.stopped_after is None and BAD_USER in each.named for each in results) >= 19


def test_one_failing_workspace_is_named_until_it_recovers():
    monitor = after(run for good in healthy(100) for run in (good, (True, f"u{good[1]}", "broken")))
    assert (monitor.verdict(NATIVE, MARGIN), list(monitor.outliers)) == ("no_worse", ["workspace:broken"])
    assert after([(False, f"v{n}", "broken") for n in range(RECOVERY_RUNS)], monitor).outliers == {}


@pytest.mark.parametrize("users", [1, 2, 5])
def test_a_few_users_who_are_the_whole_canary_can_stop_it(users):
    assert after((True, user, user) for user in islice(cycle(range(users)), 8)).is_worse


def test_a_failing_user_who_becomes_the_whole_canary_stops_it():
    monitor = after([*healthy(50), *[(True, "bad", "bad")] * 10])
    assert not monitor.is_worse
    assert after([(True, "bad", "bad")] * RECENT_RUNS, monitor).is_worse


def test_a_busy_healthy_user_cannot_hide_everyone_elses_failures():
    runs = [run for n in range(12) for run in (*[(False, "busy", "busy")] * 30, (True, n, n))]
    assert after(runs).is_worse


def test_a_stored_monitor_carries_on_as_if_it_had_not_been():
    runs = [run for good in healthy(150) for run in (good, (True, "bad", "bad"), (False, "busy", "busy"))]
    stored = msgspec.json.decode(msgspec.json.encode(after(runs[:250])), type=Monitor)
    assert after(runs[250:], stored) == after(runs)


def test_two_failing_users_who_become_the_whole_canary_stop_it():
    both = [(True, "ann", "site"), (True, "bob", "site")]
    monitor = after([*((False, number, "site") for number in range(100)), *[both[0]] * 6, *[both[1]] * 6])
    assert set(monitor.outliers) == {"user:ann", "user:bob"}
    assert after(both * (RECENT_RUNS // 2), monitor).is_worse


def test_two_failing_workspaces_of_three_are_not_both_set_aside():
    good = [(False, number, number % 3) for number in range(90)]
    first = [(True, f"a{number}", 0) for number in range(6)]
    second = [(number % 2 == 0, f"b{number}", 1 + number % 2) for number in range(20)]
    assert after([*good, *first, *second]).is_worse


def test_counting_goes_on_when_every_run_has_the_busiest_user_or_the_busiest_workspace():
    pairs = ("busy", "main"), ("busy", "side"), ("other", "main")
    assert after((False, *pair) for pair in pairs * 50).runs >= 90


def test_a_few_failures_of_native_do_not_excuse_an_agent():
    native = baseline.baseline(NativeRate(failures=2, runs=2), success_floor=0.8)
    monitor = after([(number % 4 == 0, number, number) for number in range(200)], native=native)
    assert monitor.verdict(native, MARGIN) == "inconclusive"


def test_a_poor_agent_is_not_excused_by_blaming_one_of_its_few_users():
    def runs(draw):
        return [(draw.random() < 0.15, draw.randrange(3), "site") for _ in range(300)]

    assert sum(after(runs(random.Random(seed))).is_worse for seed in range(20)) >= 14


def test_one_early_failure_of_another_user_does_not_keep_a_failing_user_from_being_named():
    bad = (True, "bad", "site")
    monitor = after([bad, (True, 1, "site"), bad, (False, 2, "site"), bad])
    assert (monitor.is_worse, list(monitor.outliers)) == (False, ["user:bad"])
