"""Simulated canaries, for the tests of the verdict and for its benchmark."""

import random
from collections.abc import Iterator
from typing import NamedTuple

from memind_domain.canary import baseline
from memind_domain.canary.monitor import Monitor
from memind_domain.canary.state import MARGIN, SUCCESS_FLOOR

NATIVE_RUNS_PER_HANDOFF = 9
BAD_USER = "user:bad"


class Scenario(NamedTuple):
    native_fails: float
    handoff_fails: float
    good_runs: int = 0
    """Handoffs first fail as often as Native for this many runs."""
    runs: int = 10_000
    bad_user_share: float = 0
    """The share of handoffs that come from one user, and all fail. The other runs have distinct users."""


class Step(NamedTuple):
    native_failed: list[bool]
    failed: bool
    user: str


class Trial(NamedTuple):
    stopped_after: int | None
    """Counted from the end of the good runs."""
    no_worse_after: int | None
    named: set[str]


def steps(scenario: Scenario, seed: int) -> Iterator[Step]:
    draw = random.Random(seed).random
    for number in range(scenario.good_runs + scenario.runs):
        native = [draw() < scenario.native_fails for _ in range(NATIVE_RUNS_PER_HANDOFF)]
        if draw() < scenario.bad_user_share:
            yield Step(native, True, BAD_USER)
        else:
            rate = scenario.native_fails if number < scenario.good_runs else scenario.handoff_fails
            yield Step(native, draw() < rate, f"user:{number}")


def trial(scenario: Scenario, seed: int) -> Trial:
    monitor, rate, no_worse_after, named = Monitor(), baseline.NativeRate(), None, set()
    for number, step in enumerate(steps(scenario, seed), 1 - scenario.good_runs):
        for failed in step.native_failed:
            rate = baseline.observe(rate, failed=failed)
        native = baseline.baseline(rate, SUCCESS_FLOOR)
        monitor.observe(step.failed, (step.user,), native)
        named.update(monitor.outliers)
        if monitor.is_worse:
            return Trial(number, no_worse_after, named)
        if no_worse_after is None and monitor.verdict(native, MARGIN) == "no_worse":
            no_worse_after = number
    return Trial(None, no_worse_after, named)
