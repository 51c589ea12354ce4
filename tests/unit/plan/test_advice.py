"""A freeze message names what to write, and following it causes no other error."""

import json
import re

import pytest

from memind_domain.plan.catalogue import Catalogue
from memind_domain.plan.freeze.validation import validate_plan
from memind_orchestrator.evaluators.checks import freeze_checks
from memind_schemas.plan.cells import Cells
from memind_schemas.plan.graph import Bounds, Edge, Node, Target
from memind_schemas.plan.ops import AddEdge, AddNode, RemoveEdge, SetNodeField
from tests.unit.plan.given import (
    ASKS_PATH,
    CATALOGUE,
    CELLS,
    CHECKS,
    PlanRun,
    branch,
    call,
    draft,
    edited,
    join,
    reason,
    ref,
    transform,
    validated,
    write,
)
from tests.unit.plan.test_data_flow import evaluate
from tests.unit.plan.test_freeze import ERRORS

A, B, SAY = call("a"), call("b"), call("a", "say")
OTHER_CLAIM = {"capability": "db", "scope": "*", "verb": "read"}
IN_DOCS = {"$text": ["docs/", ref("a", "value"), ".md"]}


def json_at(text, start):
    return json.JSONDecoder().raw_decode(text, start)[0]


def settings_in(issue):
    """The edits that a message asks for, as "set `key` to value"."""
    for found in re.finditer(r"set `([^`]+)` to ", issue.message):
        yield SetNodeField(issue.node, found[1], json_at(issue.message, found.end()))


def messages(plan, catalogue=CATALOGUE, checks=CHECKS):
    return " | ".join(issue.message for issue in validate_plan(plan, catalogue, checks).issues)


FIXED_BY_SETTING_KEYS = [
    draft(Node("a", "call", {"tool": "echo"})),
    draft(Node("a", "call", {"tool": "say"})),
    draft(Node("a", "call", {"tool": "say", "onIndeterminate": "retry"})),
    draft(Node("a", "call", {"tool": "say", "replaySafe": True})),
    draft(Node("a", "call", {"tool": "echo", "replaySafe": False})),
    draft(call("a", onIndeterminate="retry")),
    draft(call("a", "say", replaySafe=True, onIndeterminate="retry")),
    draft(call("a", retry={})),
    draft(call("a", "say", replaySafe=True, onIndeterminate="retry", retry={})),
    draft(call("a", forEach={"in": [1, 2], "maxItems": 1})),
    draft(call("a", declassifies=["x"])),
    draft(ASKS_PATH, call("a", "clean", {"path": ref("start", "path")})),
    draft(ASKS_PATH, call("a", "clean", {"path": ref("start", "path")}, declassifies=["raw"])),
    draft(call("a", "photo", output=[{"path": "x", "type": "string"}])),
    draft(call("w", "write", {"path": "docs/a"})),
    draft(call("w", "write", {"path": "docs/a"}, authority=[OTHER_CLAIM])),
    draft(write("w", "docs/../a")),
    draft(SAY, call("w", "write", {"path": ref("a", "value")})),
    draft(SAY, call("w", "write", {"path": IN_DOCS})),
    draft(SAY, write("w", IN_DOCS, scope="src/*")),
    draft(SAY, write("w", ref("a", "value"), scope="{path}")),
    draft(call("a", authority=[OTHER_CLAIM])),
    draft(SAY, call("b", args={"x": [ref("a", "text")]})),
    draft(A, B, join("j"), reason("r", ref("j")), wiring="start>a start>b a>j b>j j>r"),
    draft(A, B, reason("r", ref("b")), wiring="start>a start>b a>b b>r"),
    draft(A, reason("r", ref("a", branchId="e1:x"))),
    draft(reason("r", "?", outputSchema={})),
    draft(SAY, transform("t", "a")),
    draft(SAY, transform("t", "a", ("json_get", {"path": "$.a"}))),
    draft(SAY, transform("t", "a", ("head", {}), ("md_headings", {}))),
    draft(reason("r", "?"), transform("t", "r")),
    draft(call("a", "load"), Node("t", "transform", {"source": ref("a"), "format": "json"})),
    draft(SAY, Node("t", "transform", {"source": ref("a"), "format": "json"})),
]


@pytest.mark.parametrize("plan", FIXED_BY_SETTING_KEYS)
def test_setting_the_keys_that_the_messages_name_leaves_no_issue(plan):
    issues = validated(plan).issues
    assert issues
    assert (
        validated(edited(plan, *(change for issue in issues for change in settings_in(issue)))).issues == ()
    )


@pytest.mark.parametrize("plan", FIXED_BY_SETTING_KEYS + [plan for _, plan in ERRORS])
def test_following_one_message_alone_causes_no_new_kind_of_error(plan):
    issues = validated(plan).issues
    for issue in issues:
        if changes := list(settings_in(issue)):
            left = validated(edited(plan, *changes)).issues
            assert {each.code for each in left} <= {each.code for each in issues}
            assert issue not in left


def test_the_suggested_claim_is_the_narrowest_and_the_call_then_runs():
    plan = draft(SAY, call("w", "write", {"path": IN_DOCS}))
    (change,) = settings_in(*validated(plan).issues)
    assert [claim["scope"] for claim in change.value] == ["docs/*"]
    assert PlanRun(edited(plan, change)).answer("a", "x").step("w").task.args == {"path": "docs/x.md"}


def test_the_suggested_validate_node_clears_the_taint():
    plan = draft(ASKS_PATH, write("w", ref("start", "path")))
    message = messages(plan)
    definition = json_at(message, message.index("such as ") + len("such as "))
    assert "refer to its `value`" in message
    fixed = edited(
        plan,
        AddNode(Node("v", "validate", definition)),
        RemoveEdge("start-w"),
        AddEdge(Edge("x", "start", "v")),
        AddEdge(Edge("y", "v", "w")),
        SetNodeField("w", "args.path", ref("v", "value")),
    )
    assert validated(fixed).issues == ()


def test_the_suggested_validate_node_clears_the_taint_of_a_loop_which_then_runs():
    def loop(source):
        page = {"$text": ["docs/", ref("$item")]}
        return write("w", page, forEach={"in": ref(source, "value", select="all"), "maxItems": 5})

    listing = call("a", "browse")
    message = messages(draft(listing, loop("a")))
    assert "have `forEach.in` refer to its `value`" in message
    check = Node("v", "validate", json_at(message, message.index("such as ") + len("such as ")))
    run = evaluate(PlanRun(draft(listing, check, loop("v"))).answer("a", ["x", "y"]), "v")
    assert run.step("w").task.args == {"path": "docs/x"}
    assert run.answer("w", "done").step("w").task.args == {"path": "docs/y"}


def test_only_nodes_that_give_items_are_offered_for_a_reference():
    plan = draft(A, call("l", "load"), branch("f", {"all": []}), call("c", args={"x": ref("ghost")}))
    assert messages(plan).endswith("use one of a, start")


@pytest.mark.parametrize("plan", [plan for _, plan in ERRORS])
def test_no_message_offers_an_empty_choice(plan):
    for catalogue, checks in ((CATALOGUE, CHECKS), (Catalogue(), freeze_checks(Cells()))):
        assert "(none)" not in messages(plan, catalogue, checks)


@pytest.mark.parametrize(
    ("plan", "expected"),
    [
        (draft(A, branch("b", "a.x === 1", "jexl")), "write `==` for `===`"),
        (draft(A, branch("b", "a.x !== '==='", "jexl")), "write `!=` for `!==`"),
        (draft(A, branch("b", "a.x and a.y", "jexl")), "write `&&` for `and`"),
        (draft(A, branch("b", "return ctx.a != 1", "lua")), "write `~=` for `!=`"),
        (draft(A, branch("b", "ctx.a == 1", "lua")), "put `return` before"),
        (draft(A, branch("b", {"path": "a.x", "op": "==", "value": 1})), "one of contains, eq,"),
        (draft(call("a", onIndeterminate="maybe")), '"halt" | "retry" | "skip"'),
        (draft(call("a", output=[{"name": "x"}])), "{path: string, type: "),
        (draft(call("a", args={"x": ref("start", field="x")})), "path?: string"),
        (draft(A, bounds=Bounds(max_nodes=1)), "`bounds.maxNodes`"),
    ],
)
def test_a_message_names_the_key_or_the_operator_to_write(plan, expected):
    assert expected in messages(plan)


def test_a_model_that_the_operator_has_not_listed_is_refused_with_the_list():
    checks = freeze_checks(CELLS, models=("big", "small"))
    plan = draft(reason("r", "?"))
    assert messages(plan, checks=checks) == "set the plan's `target.model` to one of big, small"
    assert messages(draft(reason("r", "?"), target=Target("t1", "w", "big")), checks=checks) == ""
