"""`forEach`, `retry` and `wait`."""

from datetime import timedelta
from functools import reduce

import pytest

from memind_domain.plan.execution import decide as execution_rules
from memind_domain.plan.execution import state
from memind_schemas.codec import encode
from memind_schemas.plan.graph import Bounds, Node
from memind_schemas.plan.steps import StepFailed, StepSucceeded
from memind_schemas.runs import CancelRun
from tests.unit.plan.given import BROKEN, NOW, PlanRun, call, draft, public, ref, validated, write
from tests.unit.plan.test_dispatch import PlanEngine

DONE = ("succeeded", None)
SAFE = {"replaySafe": True, "onIndeterminate": "retry"}
PAUSE = Node("pause", "wait", {"durationMs": 60_000})


def loop(elements, max_items=5, **more):
    return {"in": elements, "maxItems": max_items, **more}


def each(elements=("x", "y", "z"), **more):
    return call("e", args={"n": ref("$item")}, forEach=loop(list(elements), 1000, **more))


def errors(*nodes):
    return [issue.code for issue in validated(draft(*nodes)).issues if issue.severity == "error"]


def later(run, seconds):
    return run.apply(execution_rules.pass_time(run.state, NOW + timedelta(seconds=seconds)))


def test_items_run_one_at_a_time_each_under_its_own_key():
    run, steps = PlanRun(draft(each())), []
    while run.running_steps:
        (step,) = run.running_steps
        steps.append(step)
        run.answer("e", 1)
    assert ([step.task.args["n"] for step in steps], run.status_and_cause) == (["x", "y", "z"], DONE)
    assert len({step.idempotency_key for step in steps}) == 3
    assert 'Item 1: done.\n     args.n was "y"' in run.history


def test_the_output_is_in_the_list_s_order_whichever_item_ends_first():
    run = PlanRun(draft(each(maxConcurrent=2), call("b", args={"all": ref("e", "value", select="all")})))
    assert len(run.running_steps) == 2
    while run.running_steps[-1].node == "e":
        run.report(run.running_steps[-1], StepSucceeded(run.running_steps[-1].task.args["n"]))
    assert run.step("b").task.args == {"all": ["x", "y", "z"]}


@pytest.mark.parametrize(
    ("found", "dispatched", "failure"),
    [([], ["a", "b"], None), (list(range(6)), ["a"], "too_large"), ("abc", ["a"], "invalid_arguments")],
)
def test_an_empty_list_calls_nothing_and_a_list_over_the_maximum_fails_first(found, dispatched, failure):
    run = PlanRun(draft(call("a"), call("e", forEach=loop(ref("a", "list"))), call("b")))
    run.answer("a", {"list": found})
    assert (run.dispatched, run.state.frames[2].failure) == (dispatched, failure)


def test_each_item_is_checked_against_the_approved_authority():
    writes = write("w", ref("$item", "path"), forEach=loop(ref("a", select="all")))
    run = PlanRun(draft(call("a"), writes)).answer("a", [{"path": "docs/a"}, {"path": "etc/b"}]).finish()
    (blocked,) = run.snapshot.blocked
    assert (run.dispatched, blocked.item, blocked.failure) == (["a", "w"], 1, "outside_authority")


def test_a_lost_item_halts_the_run_and_no_earlier_item_is_repeated():
    run = PlanRun(draft(each())).answer("e", 1).end("e", "lost_after_start").resume()
    assert run.status_and_cause == ("halted", "process_death")
    assert run.resolve("skip").resume().step("e").task.args == {"n": "z"}
    assert (run.finish().dispatched, run.status_and_cause) == (["e"] * 3, DONE)
    assert run.snapshot.nodes["e"] == "done"
    assert state.snapshot(reduce(state.evolve, map(public, run.events), None)) == run.snapshot


def test_a_failed_item_ends_a_loop_that_has_an_error_edge():
    run = PlanRun(draft(each(maxConcurrent=2), call("b"), call("c"), wiring="start>e e>b e>c:error"))
    assert run.end("e", BROKEN).dispatched == ["e", "e"]
    assert (run.finish().dispatched, run.status_and_cause) == (["e", "e", "c"], DONE)
    assert run.state.frames[1].error == "item 0: it broke"


@pytest.mark.parametrize(
    ("source", "item", "expected"),
    [
        (call("a", "browse"), ref("$item"), ["tainted_call_arg"]),
        (call("a", "browse"), "a literal", []),
        (call("a", "clean", declassifies=["path"]), ref("$item", "path"), []),
        (call("a", "clean", declassifies=["path"]), ref("$item", "raw"), ["tainted_call_arg"]),
        (call("a", "clean", declassifies=["path"]), ref("$item"), ["tainted_call_arg"]),
    ],
)
def test_an_element_is_as_tainted_as_the_same_field_of_its_list(source, item, expected):
    nodes = call("b", "browse"), source, call("e", args={"x": item}, forEach=loop(ref("a", select="all")))
    if source.definition["tool"] == "clean":
        source.definition["args"] = {"x": ref("b")}
    assert errors(*nodes) == expected


@pytest.mark.parametrize(
    ("node", "code"),
    [
        (call("e", args={"x": ref("$item")}), "missing_reference"),
        (call("e", forEach=loop(ref("$item"))), "missing_reference"),
        (call("e", forEach=loop(ref("nowhere"))), "missing_reference"),
        (call("e", forEach=loop([ref("start")])), "invalid_definition"),
        (call("e", forEach=loop("abc")), "invalid_definition"),
        (call("e", forEach={"in": []}), "invalid_definition"),
        (call("e", forEach=loop([1, 2], 1)), "bound_exceeded"),
        (call("e", args={"x": ref("$item", select="all")}, forEach=loop([1])), "invalid_reference"),
        (call("e", "load", forEach=loop([1])), "invalid_definition"),
        (call("e", retry={}), "retry_unsafe_repeat"),
    ],
)
def test_a_freeze_refuses(node, code):
    assert errors(node) == [code]


def test_the_reviewer_sees_the_maximum_the_retries_and_the_wait():
    prose = PlanRun(draft(each(), call("r", retry={"maxAttempts": 4}, **SAFE), PAUSE)).history
    for phrase in ("REPEATS up to 1000 times, one at a time", "up to 4 times in all", "Waits for 1 minute"):
        assert phrase in prose


def test_a_loop_grows_the_log_linearly():
    short, long = (PlanRun(draft(each(["x"] * size))).finish() for size in (100, 1000))
    assert len(encode(long.events)) < 10.5 * len(encode(short.events))


def test_a_call_that_is_skipped_after_failing_gives_no_output():
    run = PlanRun(draft(call("a"), call("b", args={"x": ref("a")}, onMissingValue="omit")))
    assert run.end("a", BROKEN).resolve("skip").resume().step("b").task.args == {}


@pytest.mark.parametrize("nodes", [[call(name) for name in "abc"], [call("a"), each()]])
def test_a_run_never_passes_max_steps(nodes):
    run = PlanRun(draft(*nodes, bounds=Bounds(max_steps=3))).finish().resume()
    assert (run.status_and_cause, run.snapshot.steps) == (("halted", "budget_exhausted"), 3)


def test_a_retry_backs_off_keeps_its_key_and_gives_up():
    run = PlanRun(draft(call("a", retry={"maxAttempts": 4, "maxDelayMs": 3000}, **SAFE)))
    key = run.step("a").idempotency_key
    for seconds in (1, 2, 3):
        run.end("a", BROKEN)
        assert (later(run, seconds - 0.001).running_steps, run.snapshot.nodes["a"]) == ([], "delayed")
        assert later(run, seconds).step("a").idempotency_key == key
    assert run.end("a", BROKEN).status_and_cause == ("halted", "node_failed")
    assert run.resume().end("a", BROKEN).snapshot.nodes["a"] == "delayed"


def test_a_failure_that_would_only_happen_again_is_not_retried():
    run = PlanRun(draft(call("a", retry={}, **SAFE))).end("a", StepFailed("invalid_arguments", "no"))
    assert run.status_and_cause == ("halted", "node_failed")


def test_a_wait_takes_no_job_and_ends_on_time_after_a_takeover():
    engine = PlanEngine()
    engine.start_plan("p1", PAUSE, call("a"))
    engine.wait(59)
    engine.restart()
    engine.wait()
    assert (engine.claim(), engine.outcome("p1")) == ([], ("waiting", None))
    engine.wait(1)
    engine.succeed(engine.claim_and_start())
    assert engine.outcome("p1") == DONE


def test_a_cancel_does_not_wait_for_a_delay():
    engine = PlanEngine()
    engine.start_plan("p1", PAUSE, call("a"))
    assert engine.when(CancelRun("p1")).status == "cancelled"
    engine.wait(60)
    assert engine.claim() == []
