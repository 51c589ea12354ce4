from functools import reduce

import pytest

from memind_domain.plan.execution import decide as execution_rules
from memind_domain.plan.execution import state
from memind_domain.plan.execution.effects import ATTEMPTS_BEFORE_HALT, Effects
from memind_schemas.codec import encode
from memind_schemas.plan.graph import Bounds
from memind_schemas.plan.steps import StepSucceeded
from tests.unit.plan.given import (
    ASKS_PATH,
    BROKEN,
    PlanRun,
    branch,
    call,
    draft,
    join,
    public,
    reason,
    ref,
    select,
    transform,
    write,
)

A, B, C, J = call("a"), call("b"), call("c"), join("j")
SAFE = call("a", replaySafe=True, onIndeterminate="retry")
YES, NO = {"all": []}, {"any": []}
DONE = ("succeeded", None)


def test_frames_run_in_parallel_up_to_the_bound():
    run = PlanRun(draft(A, B, C, wiring="start>a start>b start>c", bounds=Bounds(max_concurrent_frames=2)))
    assert run.dispatched == ["a", "b"]
    assert run.answer("b", 1).dispatched == ["a", "b", "c"]


def test_a_join_waits_for_both_arms_and_later_nodes_can_read_both():
    reads = call("c", args={"a": ref("a", "value"), "b": ref("b", "value")})
    run = PlanRun(draft(A, B, J, reads, wiring="start>a start>b a>j b>j j>c")).answer("b", 2)
    assert run.snapshot.nodes["j"] == "waiting"
    assert run.answer("a", 1).step("c").task.args == {"a": 1, "b": 2}
    assert run.snapshot.nodes["j"] == "done"
    assert run.outputs["j:j1:j(e3:a-je3:b-j)"].items[0] == {
        "via": "a-j",
        "from": "a",
        "branch": "e7:start-a",
    }


def test_each_route_runs_a_node_once_under_its_own_key_with_its_own_barrier():
    run = PlanRun(draft(A, B, C, J, call("z"), wiring="start>a start>b a>b b>c b>j c>j j>z")).answer("a", 1)
    assert len({step.idempotency_key for step in run.running_steps}) == 2
    assert (run.finish().dispatched.count("z"), run.status_and_cause) == (2, DONE)


@pytest.mark.parametrize(
    ("node", "wiring", "fired"),
    [
        (branch("f", YES), "f>a:match f>b:default f>c", ["a", "c"]),
        (branch("f", YES), "f>a:no_match f>b:default f>c", ["b", "c"]),
        (branch("f", NO), "f>a:no_match f>b:no_match f>c:error", ["a", "b"]),
        (select("f", y=YES, x=YES), "f>a:case_x f>b:case_y f>c:default", ["b"]),
        (select("f", x=NO), "f>a:case_x f>b f>c:default", ["b", "c"]),
    ],
)
def test_the_edges_that_fit_a_verdict_fire(node, wiring, fired):
    assert PlanRun(draft(node, A, B, C, wiring=f"start>f {wiring}")).dispatched == fired


@pytest.mark.parametrize(
    ("found", "test", "holds"),
    [
        ({"x": True}, ("eq", 1), False),
        ({"x": 1}, ("eq", 1.0), True),
        ({"x": []}, ("eq", []), False),
        ({}, ("ne", None), True),
        ({"x": "a"}, ("lt", "b"), True),
        ({"x": "1"}, ("lte", 2), False),
        ({"x": 2}, ("gte", 2), True),
        ({"x": 1}, ("in", [True]), False),
        ({"x": "abc"}, ("contains", "b"), True),
        ({"x": {}}, ("truthy",), True),
        ({"x": 0}, ("truthy",), False),
        ({"x": None}, ("exists",), True),
        ([{"x": 1}, {"x": 2}], ("gt", 1), True),
    ],
)
def test_structured_operators(found, test, holds):
    leaf = dict(zip(("path", "op", "value"), ("a:e7:start-a.x", *test), strict=False))
    run = PlanRun(draft(A, branch("f", {"not": leaf}), B, wiring="start>a a>f f>b:no_match"))
    assert ("b" in run.answer("a", found).dispatched) == holds


def test_select_all_reads_the_path_of_every_item_and_does_not_resolve_references_in_them():
    run = PlanRun(draft(A, call("b", args={"xs": ref("a", "x", select="all")})))
    assert run.answer("a", [{"x": 1}, {"x": ref("start")}]).step("b").task.args == {"xs": [1, ref("start")]}


def test_a_missing_value_fails_a_call_or_is_omitted_or_is_marked_in_a_prompt():
    args = {"x": ref("a", "constructor"), "y": 1}
    nodes = (
        A,
        call("b", args=args, onMissingValue="omit"),
        reason("r", "see ", ref("a", "x")),
        call("c", args=args),
    )
    run = PlanRun(draft(*nodes, wiring="start>a a>b a>r a>c")).answer("a", {"constructor": 1})
    assert (run.step("b").task.args, run.step("r").task.prompt) == ({"y": 1}, "see [unresolved: a]")
    assert run.snapshot.blocked[0].failure == "missing_value"


@pytest.mark.parametrize("path", ["etc/passwd", "docs/../a", "docs/%2e%2e/a", ["docs/a", "etc/b"]])
def test_resolved_arguments_outside_the_approved_authority_are_never_dispatched(path):
    run = PlanRun(draft(A, write("w", ref("a", "path")))).answer("a", {"path": path})
    assert (run.dispatched, run.snapshot.blocked[0].failure) == (["a"], "outside_authority")


@pytest.mark.parametrize(
    ("value", "failure"),
    [
        ({"x": "1"}, "output_schema_violation"),
        ({"x": 1, "y": "\0"}, "output_schema_violation"),
        ("x" * 300_000, "too_large"),
    ],
    ids=["ill-typed", "unstorable", "oversized"],
)
def test_a_bad_result_fails_its_node(value, failure):
    run = PlanRun(draft(call("a", output=[{"path": "x", "type": "number"}]))).answer("a", value)
    assert run.snapshot.blocked[0].failure == failure


def test_a_transform_whose_result_is_not_a_list_gives_one_item():
    count = transform("t", "a", ("line_count", {}))
    run = PlanRun(draft(call("a", "load"), count, call("b", args={"x": ref("t", "value")})))
    assert run.answer("a", "[1]").answer("t", 1).step("b").task.args == {"x": 1}


def test_an_artifact_survives_storage_and_feeds_a_transform():
    run = PlanRun(
        draft(call("a", "load"), transform("t", "a", emit="value"), call("b", args={"x": ref("t", "value")}))
    )
    assert run.answer("a", "[1]").step("t").task.text == "[1]"
    assert run.answer("t", ["x", 2]).step("b").task.args == {"x": "x\n2"}


def test_a_script_is_sent_the_outputs_it_names_and_takes_no_branch_if_it_fails():
    run = PlanRun(draft(A, B, branch("f", "a.value", "jexl"), C, wiring="start>a a>b b>f f>c:no_match"))
    assert run.answer("a", 1).answer("b", 2).step("f").task.outputs == {"a:e7:start-a": ({"value": 1},)}
    assert run.end("f", BROKEN).status_and_cause == ("halted", "node_failed")


def test_a_failure_takes_only_its_error_edges_and_the_run_completes():
    run = PlanRun(draft(A, B, C, wiring="start>a a>b a>c:error")).end("a", BROKEN).finish()
    assert (run.dispatched, run.status_and_cause) == (["a", "c"], DONE)


def test_an_unhandled_failure_halts_once_running_steps_end_and_resume_retries_it():
    run = PlanRun(draft(SAFE, B, C, wiring="start>a start>b b>c")).end("a", BROKEN)
    assert run.status_and_cause == ("waiting", None)
    assert run.answer("b", 1).status_and_cause == ("halted", "node_failed")
    assert execution_rules.resume(run.resume().state) == Effects()
    assert (sorted(run.finish().dispatched), run.status_and_cause) == (["a", "a", "b", "c"], DONE)


@pytest.mark.parametrize(
    ("outcome", "cause"), [("lost_after_start", "process_death"), (BROKEN, "node_failed")]
)
def test_resume_never_repeats_a_call_that_is_not_replay_safe(outcome, cause):
    run = PlanRun(draft(A, B)).end("a", outcome).resume()
    assert (run.status_and_cause, run.dispatched) == (("halted", cause), ["a"])


@pytest.mark.parametrize(
    ("node", "loss", "dispatched"),
    [
        (A, "lost_before_start", ["a", "a"]),
        (SAFE, "lost_after_start", ["a", "a"]),
        (reason("a", "?"), "lost_after_start", ["a", "a"]),
        (call("a", onIndeterminate="skip"), "lost_after_start", ["a", "b"]),
    ],
)
def test_a_lost_step_follows_its_policy(node, loss, dispatched):
    assert PlanRun(draft(node, B)).end("a", loss).dispatched == dispatched


def test_a_retry_keeps_its_key_and_a_late_result_of_the_lost_attempt_is_ignored():
    run = PlanRun(draft(SAFE))
    first = run.step("a")
    second = run.end("a", "lost_after_start").step("a")
    assert (second.idempotency_key, execution_rules.running_step(run.state, second.frame)) == (
        first.idempotency_key,
        second,
    )
    assert execution_rules.report(run.state, first.frame, first.attempt, StepSucceeded(1)) == Effects()


def test_a_step_that_keeps_killing_workers_halts_the_run():
    run = PlanRun(draft(SAFE))
    for _ in range(ATTEMPTS_BEFORE_HALT):
        run.end("a", "lost_after_start")
    assert (run.status_and_cause, run.resume().finish().status_and_cause) == (
        ("halted", "process_death"),
        DONE,
    )


@pytest.mark.parametrize(("resolution", "then"), [("retry", ["a", "b"]), ("skip", ["b"]), ("fail", ["c"])])
def test_an_operator_resolves_a_halted_call(resolution, then):
    run = PlanRun(draft(A, B, C, wiring="start>a a>b a>c:error")).end("a", "lost_after_start")
    assert (run.resolve(resolution).resume().finish().dispatched[1:], run.status_and_cause) == (then, DONE)


def test_failing_a_call_that_has_no_error_edge_ends_the_run():
    assert PlanRun(draft(A)).end("a", "lost_after_start").resolve("fail").status_and_cause == ("failed", None)


def test_a_join_of_mutually_exclusive_arms_halts_the_run():
    run = PlanRun(draft(branch("f", YES), A, B, J, wiring="start>f f>a:match f>b:no_match a>j b>j"))
    assert run.finish().status_and_cause == ("halted", "join_unsatisfiable")


def test_resume_does_not_reset_the_step_budget():
    run = PlanRun(draft(A, B, bounds=Bounds(max_steps=2))).finish().resume()
    assert (run.status_and_cause, run.dispatched) == (("halted", "budget_exhausted"), ["a"])


def test_a_closed_gate_halts_the_run_until_it_is_resumed():
    run = PlanRun(draft(A, B))
    assert run.apply(execution_rules.halt(run.state, "gate_closed")).finish().status_and_cause == (
        "halted",
        "gate_closed",
    )
    assert (run.resume().finish().dispatched, run.status_and_cause) == (["a", "b"], DONE)


def test_a_cancelled_run_records_what_was_running_and_starts_nothing():
    run = PlanRun(draft(A, B))
    run.apply(execution_rules.cancel(run.state)).finish()
    assert (run.status_and_cause, run.snapshot.nodes["a"], run.dispatched) == (
        ("cancelled", None),
        "done",
        ["a"],
    )


def test_an_ended_run_is_neither_cancelled_nor_resumed():
    run = PlanRun(draft(A)).finish()
    assert execution_rules.cancel(run.state) == execution_rules.resume(run.state) == Effects()


def test_the_public_parts_of_events_give_every_status_and_no_content():
    run = PlanRun(draft(ASKS_PATH, A, B, J, wiring="start>a start>b a>j b>j"), path="secret")
    events = list(map(public, run.answer("a", "secret").end("b", BROKEN).events))
    assert state.snapshot(reduce(state.evolve, events, None)) == run.snapshot
    assert b"secret" not in encode(events)
    assert b"broke" not in encode(events)


def test_the_log_grows_linearly():
    short, long = (PlanRun(draft(*(call(f"n{n:03}") for n in range(size)))).finish() for size in (25, 250))
    assert len(encode(long.events)) < 10.5 * len(encode(short.events))
