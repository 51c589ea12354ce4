"""A rollout's rules, through the real handlers."""

import random

import pytest

from memind_domain import routing
from memind_domain.canary import guard
from memind_domain.handlers.canary import TripGuard
from memind_domain.handlers.rollout import AdvanceRollout
from memind_domain.rollout import state
from memind_schemas.canary import Comparison, GuardTripped, NativeBaseline, ReopenGuard, RunFigures
from memind_schemas.errors import Refusal
from memind_schemas.rollout import (
    AbortRollout,
    ExecutorStep,
    PauseRollout,
    ResumeRollout,
    RolloutCompleted,
    RolloutPaused,
    RolloutWidened,
    StartRollout,
    StepEvidence,
)
from memind_schemas.routing import RollBackRouting, SetRouting, StopExecution
from tests.unit.fake_engine import given
from tests.unit.job_fixture import gates

HOUR = 3600


def current(engine):
    return routing.snapshot(engine.stream(routing.STREAM))


def rollout(engine):
    return state.snapshot(engine.stream(state.STREAM))


def by_hand(engine, mode="canary", percent=0, users=("u1",), **fields):
    fields = {"execution_enabled": True, "rollout_percent": percent, "user_allowlist": users} | fields
    return engine.when(SetRouting(current(engine).version, mode, **fields))


def ready(mode="shadow", percent=10):
    engine = given(gates())
    by_hand(engine, mode, percent)
    return engine


def start(engine, steps=(1, 5, 100)):
    return engine.when(StartRollout(current(engine).version, steps, HOUR * 1000))


def started(*before, steps=(1, 5, 100)):
    engine = ready(*before)
    start(engine, steps)
    return engine


def evidence(engine, *verdicts, version=None):
    executors = tuple(ExecutorStep(f"e{n}", 100, 1, verdict) for n, verdict in enumerate(verdicts))
    return StepEvidence(version or current(engine).version, len(engine.log), executors, 0.95, 0.1)


def pass_a_step(engine):
    engine.wait(HOUR)
    return engine.when(AdvanceRollout(evidence(engine, "no_worse")))


def guards(engine):
    return guard.state_of(engine.stream(guard.STREAM))


def trip(engine, executor="aider"):
    found = Comparison(
        verdict="worse",
        explanation="",
        counted_runs=5,
        counted_failures=5,
        handoffs=RunFigures(),
        proposals=RunFigures(),
        baseline=NativeBaseline("native", 0.95, None),
        outliers=(),
    )
    engine.when(TripGuard(GuardTripped(executor, guards(engine).of(executor).epoch, found, len(engine.log))))


def reopen(engine):
    engine.when(ReopenGuard("aider", guards(engine).of("aider").epoch, "fixed"))


def test_a_rollout_widens_through_its_steps_and_records_the_evidence_of_each():
    engine = started()
    assert (current(engine).mode, current(engine).rollout_percent) == ("canary", 1)
    found = evidence(engine, "no_worse")
    engine.wait(HOUR)
    engine.when(AdvanceRollout(found))
    assert engine.events[-1] == RolloutWidened(1, 5, 3, 1, HOUR * 1000, found)
    assert pass_a_step(engine).percent == 100
    assert pass_a_step(engine).state == "completed"
    assert [type(event) for event in engine.events] == [RolloutCompleted]
    now = current(engine)
    assert (now.mode, now.rollout_percent, now.user_allowlist) == ("canary", 100, ("u1",))


@pytest.mark.parametrize(
    ("seconds", "verdicts"),
    [
        (HOUR - 1, ["no_worse"]),
        (HOUR, []),
        (HOUR, ["inconclusive"]),
        (HOUR, ["worse"]),
        (HOUR, ["no_worse", "inconclusive"]),
    ],
)
def test_a_step_needs_its_time_and_no_worse_for_every_executor(seconds, verdicts):
    engine = started()
    engine.wait(seconds)
    engine.when(AdvanceRollout(evidence(engine, *verdicts)))
    assert engine.events == []


def test_one_steps_evidence_does_not_carry_the_next():
    engine = started()
    repeated = AdvanceRollout(evidence(engine, "no_worse"))
    for _ in range(3):
        engine.wait(HOUR)
        engine.when(repeated)
    assert current(engine).rollout_percent == 5


def test_each_step_has_its_own_time():
    engine = started()
    engine.wait(10 * HOUR)
    pass_a_step(engine)
    assert engine.when(AdvanceRollout(evidence(engine, "no_worse"))).percent == 5


@pytest.mark.parametrize(
    ("cause", "interrupt"),
    [
        ("admin", lambda engine: engine.when(PauseRollout())),
        ("guard", trip),
        ("emergency_stop", lambda engine: engine.when(StopExecution())),
        ("routing_changed", lambda engine: by_hand(engine, percent=1, users=("u1", "u2"))),
        ("routing_changed", lambda engine: engine.when(RollBackRouting(2, 1))),
    ],
)
def test_an_interruption_pauses_the_rollout_in_the_same_commit(cause, interrupt):
    engine = started()
    interrupt(engine)
    assert [event.cause for event in engine.events if isinstance(event, RolloutPaused)] == [cause]
    assert pass_a_step(engine).state == "paused"
    assert engine.events == []


def test_resuming_keeps_a_change_made_by_hand():
    engine = started(steps=(1, 5, 25, 100))
    by_hand(engine, percent=7, users=("u2",))
    assert engine.when(ResumeRollout()).percent == 7
    pass_a_step(engine)
    assert (current(engine).rollout_percent, current(engine).user_allowlist) == (25, ("u2",))


@pytest.mark.parametrize(
    ("obstruct", "clear", "message"),
    [
        (trip, reopen, "the guard has closed aider"),
        (lambda engine: engine.when(StopExecution()), by_hand, "emergency stop"),
        (lambda engine: by_hand(engine, execution_enabled=False), by_hand, "execution is disabled"),
    ],
)
def test_neither_resuming_nor_starting_clears_what_keeps_work_on_native(obstruct, clear, message):
    engine = started()
    obstruct(engine)
    with pytest.raises(Refusal, match=message):
        engine.when(ResumeRollout())
    engine.when(AbortRollout())
    with pytest.raises(Refusal, match=message):
        start(engine)
    clear(engine)
    assert start(engine).number == 2


def test_reopening_the_guard_leaves_the_rollout_paused():
    engine = started()
    trip(engine)
    reopen(engine)
    assert pass_a_step(engine).paused_by == "guard"
    assert engine.when(ResumeRollout()).state == "running"


@pytest.mark.parametrize(
    ("before", "hand_made", "after"),
    [
        (("shadow", 10), None, ("shadow", 10)),
        (("canary", 3), None, ("canary", 3)),
        (("canary", 3), ("canary", 2), ("canary", 2)),
        (("canary", 3), ("active", 0), ("canary", 3)),
        (("canary", 3), ("off", 25), ("off", 3)),
        (("canary", 3), ("shadow", 0), ("shadow", 0)),
    ],
)
def test_aborting_returns_to_the_routing_before_but_never_widens(before, hand_made, after):
    engine = started(*before, steps=(5, 25))
    pass_a_step(engine)
    if hand_made:
        by_hand(engine, *hand_made, users=("u2",))
    assert engine.when(AbortRollout()).state == "aborted"
    assert (current(engine).mode, current(engine).rollout_percent) == after
    assert current(engine).user_allowlist == (("u2",) if hand_made else ("u1",))


def test_aborting_keeps_an_emergency_stop():
    engine = started()
    engine.when(StopExecution(cancel_running=True))
    engine.when(AbortRollout())
    config = engine.stream(routing.STREAM).state.config
    assert (config.mode, config.stopped, config.cancel_running) == ("shadow", True, True)
    assert engine.events[-1].routing_version == current(engine).version


def test_every_command_may_be_sent_twice():
    engine = ready()
    for request in (StartRollout(1), PauseRollout("why"), ResumeRollout(), AbortRollout()):
        first = engine.when(request)
        assert engine.events
        assert engine.when(request) == first
        assert engine.events == []
    with pytest.raises(Refusal, match="version_conflict"):
        engine.when(StartRollout(1))


@pytest.mark.parametrize(
    ("before", "steps", "message"),
    [
        (("shadow", 0), (5, 5), "larger than the one before"),
        (("canary", 10), (1, 50), "already at 10%"),
        (("active", 0), (100,), "the mode is active"),
    ],
)
def test_a_rollout_that_would_not_widen_is_refused(before, steps, message):
    with pytest.raises(Refusal, match=message):
        start(ready(*before), steps)


def test_only_one_rollout_goes_on_at_a_time():
    with pytest.raises(Refusal, match="rollout 1 is running"):
        start(started())
    with pytest.raises(Refusal, match="no rollout"):
        ready().when(PauseRollout())


def test_reasons_are_recorded_with_routings_events():
    engine = ready()
    for request in (SetRouting(1, "off", reason="a"), RollBackRouting(2, 1, "b"), StopExecution(reason="c")):
        engine.when(request)
        assert [event.reason for event in engine.events] == [request.reason]


def test_no_order_of_commands_lets_a_rollout_end_a_stop_or_reopen_a_guard():
    chance = random.Random(0)
    own = [
        start,
        pass_a_step,
        *(
            lambda engine, kind=kind: engine.when(kind())
            for kind in (PauseRollout, ResumeRollout, AbortRollout)
        ),
    ]
    others = [trip, reopen, reopen, by_hand, by_hand, lambda engine: engine.when(StopExecution())]
    engine, widened = ready(), 0
    for _ in range(600):
        if chance.random() < 0.25:
            chance.choice(others)(engine)
            continue
        before, tripped = current(engine), guards(engine).tripped
        try:
            chance.choice(own)(engine)
        except Refusal:
            continue
        after = current(engine)
        assert (after.stopped, after.execution_enabled) == (before.stopped, before.execution_enabled)
        assert guards(engine).tripped == tripped
        if any(isinstance(event, RolloutWidened) for event in engine.events):
            widened += 1
            assert not (tripped or before.stopped)
    assert widened > 5
