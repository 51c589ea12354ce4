"""The limits that keep a large or hostile plan from blocking the engine or exhausting its memory."""

import hashlib
import tracemalloc
from itertools import pairwise

import pytest

from memind_domain.plan.freeze.draft import MAX_ISSUES
from memind_domain.plan.views import paging
from memind_orchestrator.evaluators import json_schema, patterns
from memind_schemas.codec import encode
from memind_schemas.plan.graph import Bounds, Edge
from memind_schemas.plan.replies import MAX_REPLY_BYTES
from memind_schemas.plan.requests import CreatePlan
from memind_schemas.plan.verbs import Pattern
from tests.unit.plan.given import (
    CHECKS,
    ENTRY,
    TARGET,
    PlanRun,
    branch,
    call,
    created,
    draft,
    join,
    reason,
    ref,
    validated,
)

A = call("a")
FIELD = {"path": "x", "type": "string"}
SEARCH = {"path": "a.list", "op": "contains", "value": 7}
LIST = {"list": [1] * 100_000}


def messages(*nodes):
    return [issue.message for issue in validated(draft(*nodes)).issues]


@pytest.mark.slow
def test_a_small_schema_that_would_compile_for_days_is_refused():
    doubling = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(36)}
    schema = {"type": "object", "$ref": "#/$defs/d0", "unevaluatedProperties": False}
    (message,) = messages(reason("r", "?", outputSchema=schema | {"$defs": doubling | {"d36": {}}}))
    assert "takes too long to compile" in message


@pytest.mark.parametrize(("pattern", "valid"), [(r"\p{L}{9}", True), (r"\p{L}{9}(", False)])
def test_a_costly_pattern_is_compiled_in_another_process(monkeypatch, pattern, valid):
    monkeypatch.delattr(patterns, "compile_pattern")
    monkeypatch.delattr(json_schema, "validator")
    schema = {"type": "object", "properties": {"a": {"pattern": pattern}}}
    assert (CHECKS.answer_schema(schema) is None) == valid
    assert (CHECKS.verb_arguments(Pattern(pattern)) is None) == valid


def test_many_bad_arguments_are_each_reported_once():
    schema = {"properties": {"a": {"items": {"type": "string"}}}}
    assert len(list(CHECKS.arguments(schema, {"a": [ref("start"), *[1] * 30_000]}))) == 30_000


def test_issues_stop_at_what_a_reply_can_hold():
    found = messages(call("b", args={"all": [ref("ghost")] * 4000}))
    assert len(found) == MAX_ISSUES + 1 and "fix these to see the rest" in found[-1]


@pytest.mark.parametrize(
    ("node", "said"),
    [
        (call("b", args={"all": [ref("a")] * 4097}), "4097 references"),
        (branch("b", {"any": [SEARCH] * 4097}), "4097 references"),
        (call("b", output=[FIELD, FIELD]), "each field once"),
        (call("b", output=[FIELD | {"path": f"x{n}"} for n in range(257)]), "at most 256"),
        (branch("b", "return " + "a and " * 6000 + "a", "lua"), "over 32768 characters"),
    ],
)
def test_a_plan_past_a_fixed_limit_does_not_freeze(node, said):
    (message,) = messages(A, node)
    assert said in message


def test_a_predicate_that_reads_too_much_fails_its_node():
    run = PlanRun(draft(A, branch("b", {"any": [SEARCH] * 4000}))).answer("a", LIST)
    assert run.snapshot.blocked[0].failure == "too_large"


def test_a_decision_that_reads_too_many_values_halts_the_run_and_resume_finishes_it():
    run = PlanRun(draft(A, *(branch(f"b{n}", SEARCH) for n in range(12)))).answer("a", LIST)
    assert run.status_and_cause == ("halted", "budget_exhausted")
    assert run.resume().status_and_cause == ("succeeded", None)


def test_large_steps_are_dispatched_over_several_decisions():
    readers = [call(f"b{n}", args={"text": ref("a", "value")}) for n in range(12)]
    run = PlanRun(draft(A, *readers, wiring="start>a " + " ".join(f"a>{each.id}" for each in readers)))
    assert 1 < len(run.answer("a", "x" * 250_000).running_steps) < 12
    assert (len(run.finish().dispatched), run.status_and_cause) == (13, ("succeeded", None))
    executed = run.history
    assert (executed.count("x" * 250_000), executed.count("was the same as args.text of step b0")) == (1, 11)


def test_a_result_too_large_for_a_page_fails_its_node():
    run = PlanRun(draft(A)).answer("a", [1] * 100_000)
    assert run.snapshot.blocked[0].failure == "too_large"
    assert len(encode(paging.results(run.state, 1))) < MAX_REPLY_BYTES


def linked(nodes, links, **bounds):
    """A plan with these links as its edges, which may be parallel and have ids of the maximum length."""
    edges = tuple(Edge(f"{number:064}", *link) for number, link in enumerate(links))
    return created(CreatePlan("p1", TARGET, None, (ENTRY, *nodes), edges, Bounds(1024, 2048, **bounds)))


CHAIN = [branch(f"b{n}", {"all": []}) for n in range(300)]
CHAIN_LINKS = list(pairwise(node.id for node in (ENTRY, *CHAIN)))
ROUTE = "".join(f"e64:{number:064}" for number in range(len(CHAIN) + 1))


def test_frames_share_the_beginning_of_their_routes():
    plan = linked([*CHAIN, A], CHAIN_LINKS + [("b299", "a")] * 1000)
    tracemalloc.start()
    run = PlanRun(plan)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 1000 * len(ROUTE) / 4
    key = hashlib.sha256(encode(["r1", run.plan.digest, "a", ROUTE])).hexdigest()
    assert run.step("a").idempotency_key == key


def test_a_long_route_is_whole_in_references_and_results_and_cut_short_in_the_history():
    reader = call("z", args={"x": ref("a", "value", branchId=ROUTE)})
    run = PlanRun(linked([*CHAIN, A, reader], [*CHAIN_LINKS, ("b299", "a"), ("a", "z")])).answer("a", 7)
    assert (run.step("z").task.args, f"a:{ROUTE}" in run.outputs) == ({"x": 7}, True)
    assert f'On a route that ends "{ROUTE[-1000:]}": done.' in run.history


def test_a_join_too_large_for_a_page_fails_its_node():
    run = PlanRun(linked([*CHAIN, join("j")], CHAIN_LINKS + [("b299", "j")] * 60))
    assert run.snapshot.blocked[0].failure == "too_large"
    assert len(encode(paging.results(run.state, len(CHAIN) + 1))) < MAX_REPLY_BYTES


def test_steps_that_end_after_the_budget_is_spent_open_no_frames():
    run = PlanRun(linked([A, call("b")], [("start", "a")] * 20 + [("a", "b")] * 100, max_steps=50)).finish()
    assert (run.status_and_cause, len(run.state.frames)) == (("halted", "budget_exhausted"), 21)
    assert (run.snapshot.nodes["a"], run.resume().status_and_cause) == (
        "done",
        ("halted", "budget_exhausted"),
    )
