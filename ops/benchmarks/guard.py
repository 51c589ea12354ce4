"""How soon the canary's verdict stops a bad agent, and how rarely a good one, beside GrowthBook's sequential test."""

import statistics
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from ops.benchmarks.bench import Bench, report
from ops.canary_simulation import BAD_USER, NATIVE_RUNS_PER_HANDOFF, Scenario, steps, trial

TRIALS = 200
SCENARIOS = {
    "5%, as Native does": Scenario(0.05, 0.05),
    "20%, as Native does": Scenario(0.2, 0.2),
    "40%, as Native does": Scenario(0.4, 0.4),
    "30%, from the start": Scenario(0.05, 0.3),
    "30%, after 5,000 good runs": Scenario(0.05, 0.3, good_runs=5000),
    "100%, from the start": Scenario(0.05, 1),
    "100%, after 5,000 good runs": Scenario(0.05, 1, good_runs=5000),
    "15%, from the start": Scenario(0.05, 0.15),
    "5%, and 100% for a user with 30% of 2,000 runs": Scenario(0.05, 0.05, runs=2000, bad_user_share=0.3),
}


def gbstats_stop(scenario: Scenario, seed: int) -> int | None:
    """Its sequential test of the absolute difference in success rates, looked at after every failure."""
    from gbstats.frequentist.tests import SequentialConfig, SequentialTwoSidedTTest
    from gbstats.models.statistics import ProportionStatistic

    config, native_successes, successes = SequentialConfig(difference_type="absolute"), 0, 0
    for runs, step in enumerate(steps(scenario, seed), 1):
        native_successes += step.native_failed.count(False)
        successes += not step.failed
        if step.failed and runs > 1:
            native = ProportionStatistic(n=runs * NATIVE_RUNS_PER_HANDOFF, sum=native_successes)
            test = SequentialTwoSidedTTest(native, ProportionStatistic(n=runs, sum=successes), config)
            if native.mean and test.variance and test.confidence_interval[1] < 0:
                return runs - scenario.good_runs
    return None


def _stops(stopped_after: Sequence[int | None]) -> list[str]:
    """The median leaves out trials that were stopped before the agent went bad."""
    stops = [runs for runs in stopped_after if runs is not None]
    in_time = [runs for runs in stops if runs > 0]
    mostly = len(in_time) > len(stopped_after) / 2
    return [f"{len(stops) / len(stopped_after):.1%}", f"{statistics.median(in_time):g}" if mostly else ""]


async def suite(bench: Bench) -> None:
    rows = []
    with ProcessPoolExecutor() as pool:
        for name, scenario in SCENARIOS.items():
            ours = list(pool.map(partial(trial, scenario), range(TRIALS)))
            peer = list(pool.map(partial(gbstats_stop, scenario), range(TRIALS))) if bench.with_peers else []
            no_worse = sum(each.no_worse_after is not None for each in ours) / TRIALS
            named = sum(BAD_USER in each.named for each in ours) / TRIALS
            shares = [f"{no_worse:.1%}", f"{named:.1%}" if scenario.bad_user_share else ""]
            rows.append(
                [name, *_stops([each.stopped_after for each in ours]), *shares, *(peer and _stops(peer))]
            )
    headers = ["Handoffs fail", "stopped", "median runs", "ever no_worse", "user named"]
    report(f"The guard, in {TRIALS} trials", [*headers, "gbstats: stopped", "median runs"], rows)
