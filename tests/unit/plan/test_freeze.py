from pathlib import Path
from typing import get_args

import pytest

from memind_domain.plan.freeze.validation import validate_plan
from memind_orchestrator.evaluators.checks import freeze_checks
from memind_schemas.plan.cells import Cells
from memind_schemas.plan.files import parse_file
from memind_schemas.plan.graph import Bounds, Edge, Node, Target
from memind_schemas.plan.issues import IssueCode
from memind_schemas.plan.ops import AddEdge, RemoveEdge, RemoveNode, SetNodeField
from memind_schemas.plan.requests import CreatePlan
from tests.unit.plan.given import (
    ASKS_PATH,
    CATALOGUE,
    ENTRY,
    branch,
    call,
    created,
    draft,
    edited,
    join,
    reason,
    ref,
    select,
    transform,
    validate,
    validated,
    write,
)

A, B, C, J = call("a"), call("b"), call("c"), join("j")
TRUE = {"all": []}
DIAMOND = "start>a start>b a>j b>j"
CLEAN = call("clean", "clean", {"path": ref("start", "path")}, declassifies=["path"])
LOAD = call("a", "load")
TEXT = [{"path": "x", "type": "string"}]

ERRORS = [
    ("no_entry", edited(draft(A), RemoveNode("start"))),
    ("multiple_entries", draft(ENTRY, Node("again", "entry"), wiring="")),
    ("cycle entry_has_incoming", draft(A, wiring="start>a a>start")),
    ("cycle", draft(A, B, wiring="start>a a>b b>a:error")),
    ("unreachable_node", draft(reason("r", "?"), wiring="")),
    ("unreachable_call", draft(A, wiring="")),
    ("invalid_node_id", draft(call("A"))),
    ("invalid_edge_id", edited(draft(A), AddEdge(Edge("a b", "start", "a")))),
    ("duplicate_edge_id", edited(draft(A, B), AddEdge(Edge("a-b", "start", "b")))),
    ("invalid_handle", draft(A, B, wiring="start>a a>b:match")),
    ("select_missing_default", draft(select("s", x=TRUE), A, wiring="start>s s>a:case_x")),
    ("join_no_fork unreachable_node", draft(J, wiring="")),
    ("join_not_diamond", draft(A, J)),
    ("nested_join", draft(A, B, C, J, join("k"), wiring=f"{DIAMOND} start>c j>k c>k")),
    ("join_reconvergence", draft(A, B, C, J, wiring="start>a start>b a>c b>c c>j start>j")),
    ("bound_exceeded", draft(A, bounds=Bounds(max_nodes=1))),
    ("bound_exceeded", draft(A, bounds=Bounds(max_edges=0))),
    ("bound_exceeded", draft(A, bounds=Bounds(max_encoded_bytes=100))),
    ("invalid_definition invalid_definition", draft(call("a", typo=1, onIndeterminate="maybe"))),
    ("unencodable_value", edited(draft(A), SetNodeField("a", "args" + ".x" * 70, 1))),
    ("scaffold_placeholder", draft(call("a", args={"x": ["lorem ipsum"]}))),
    ("invalid_reference", draft(call("a", args={"x": ref("start", selct="all")}))),
    ("invalid_reference", draft(A, call("b", args=ref("a")))),
    ("missing_reference", draft(call("a", args={"x": ref("ghost")}))),
    ("missing_reference", draft(branch("b", {"path": "ghost.x", "op": "exists"}))),
    ("reference_not_ancestor", draft(A, call("b", args={"x": ref("a")}), wiring="start>a start>b")),
    ("reference_without_output", draft(LOAD, call("b", args={"x": ref("a")}))),
    ("undeclared_field", draft(call("a", output=TEXT), call("b", args={"x": ref("a", "xy")}))),
    ("first_last_across_join", draft(A, B, J, reason("r", ref("j")), wiring=f"{DIAMOND} j>r")),
    ("ambiguous_reference", draft(A, B, reason("r", ref("b")), wiring="start>a start>b a>b b>r")),
    ("invalid_constraint", draft(validate("v", ref("start"), value={}))),
    ("unknown_branch", draft(A, reason("r", ref("a", branchId="e1:x")))),
    (
        "tainted_call_arg tainted_call_arg",
        draft(call("a", args={"x": [{"y": ref("start")}], "z": ref("start")})),
    ),
    ("tainted_call_arg", draft(reason("r", ref("start")), call("a", args={"x": ref("r")}))),
    ("tainted_call_arg", draft(call("a", "browse"), call("b", args={"x": ref("a")}))),
    ("tainted_call_arg", draft(ASKS_PATH, CLEAN, write("w", ref("clean", "raw")))),
    ("tainted_call_arg", draft(ASKS_PATH, CLEAN, call("a", args={"x": ref("clean")}))),
    (
        "declassification_not_granted tainted_call_arg",
        draft(call("a", args={"x": ref("start")}, declassifies=["x"])),
    ),
    ("unknown_tool", draft(call("a", "ghost"))),
    ("invalid_arguments", draft(write("w", 7, scope="7"))),
    ("missing_on_indeterminate missing_replay_safe", draft(Node("a", "call", {"tool": "echo"}))),
    ("retry_unsafe_repeat", draft(call("a", onIndeterminate="retry"))),
    ("replay_safe_not_granted", draft(write("w", "docs/a", replaySafe=True))),
    ("output_not_in_catalogue", draft(call("a", "clean", output=TEXT))),
    ("media_feeds_fields", draft(call("a", "photo", output=TEXT))),
    ("missing_authority", draft(write("w", "etc/a"))),
    ("missing_authority", draft(write("w", "docs/../a"))),
    ("missing_authority", draft(A, call("w", "write", {"path": ref("a", "x")}))),
    ("unneeded_authority", draft(call("a", authority=[{"capability": "db", "scope": "*", "verb": "read"}]))),
    ("missing_model", draft(reason("r", "?"), target=Target("t1", "site-a"))),
    ("invalid_output_schema", draft(reason("r", "?", outputSchema={"type": "object", "required": 1}))),
    ("transform_source_not_call", draft(transform("t", "start"))),
    ("transform_undeclared_tool unknown_tool", draft(call("a", "ghost"), transform("t", "a"))),
    ("transform_source_not_artifact", draft(A, transform("t", "a"))),
    ("transform_unknown_step", draft(LOAD, transform("t", "a", ("md_links", {})))),
    ("transform_step_args", draft(LOAD, transform("t", "a", ("head", {"count": 1})))),
    ("transform_step_args", draft(LOAD, transform("t", "a", ("grep", {"pattern": r"(a)\1"})))),
    ("transform_step_args", draft(LOAD, transform("t", "a", ("json_get", {"path": "$["})))),
    ("unwired_evaluator", draft(branch("b", "x", "python"))),
    ("evaluator_error", draft(branch("b", {"path": "start.x", "op": "exists", "value": 1}))),
    ("evaluator_error", draft(branch("b", {"all": [], "any": []}))),
    *(
        ("evaluator_error", draft(branch("b", bad, "jexl")))
        for bad in ("a === 1", "a; b", "ctx.a", "a|upper", 1)
    ),
    *(("evaluator_error", draft(branch("b", bad, "lua"))) for bad in ("return (", "\x1bLua", " ")),
]
WARNINGS = [
    ("dangling_edge", draft(A, wiring="start>a a>ghost")),
    ("unknown_node", edited(draft(A), SetNodeField("ghost", "tool", "echo"))),
    ("join_starves", draft(branch("f", TRUE), A, B, J, wiring="start>f f>a:match f>b:no_match a>j b>j")),
    ("join_starves", draft(A, B, J, wiring="start>a a>b:error a>j b>j")),
    ("may_exhaust_budget", draft(A, B, bounds=Bounds(max_steps=2))),
]
VALID = [
    draft(A, B, J, wiring=DIAMOND),
    draft(A, B, J, C, join("k"), wiring=f"{DIAMOND} j>c j>k c>k"),
    draft(branch("f", TRUE), A, B, J, wiring="start>f f>a:match f>b a>j b>j"),
    draft(ASKS_PATH, CLEAN, write("w", ref("clean", "path"))),
    draft(ASKS_PATH, branch("b", {"path": "start:.path", "op": "truthy"}), write("w", "docs/a")),
    draft(call("a", args={"x": {"$ref": "#/a"}, "y": {"node": "ghost"}, "z": 'say "lorem ipsum'})),
    draft(A, branch("b", "a.x || a.y", "jexl")),
    edited(
        draft(A), AddEdge(Edge("start-a", "a", "a")), RemoveEdge("start-a"), AddEdge(Edge("x", "start", "a"))
    ),
]


def codes(validation):
    return " ".join(sorted(issue.code for issue in validation.issues))


@pytest.mark.parametrize(("expected", "plan"), ERRORS)
def test_an_error_is_reported_and_stops_the_freeze(expected, plan):
    assert (codes(validated(plan)), validated(plan).passed) == (expected, False)


@pytest.mark.parametrize(("expected", "plan"), WARNINGS)
def test_a_warning_does_not_stop_the_freeze(expected, plan):
    assert (codes(validated(plan)), validated(plan).passed) == (expected, True)


@pytest.mark.parametrize("plan", VALID)
def test_a_valid_plan_has_no_issue(plan):
    assert validated(plan).issues == ()


def test_every_code_has_a_case():
    assert {code for expected, _ in ERRORS + WARNINGS for code in expected.split()} == set(
        get_args(IssueCode)
    )


def test_a_cycle_hides_no_other_problem():
    plan = draft(call("a", "ghost"), call("b", args={"x": ref("start")}), wiring="start>a a>b b>a")
    assert codes(validated(plan)) == "cycle tainted_call_arg unknown_tool"


def test_no_cell_is_on_by_default():
    assert (
        codes(validate_plan(draft(branch("b", TRUE)), CATALOGUE, freeze_checks(Cells())))
        == "unwired_evaluator"
    )


def test_the_issue_for_an_ambiguous_reference_suggests_a_valid_route():
    plan = draft(A, B, J, C, reason("r", ref("c")), wiring=f"{DIAMOND} j>c start>c c>r")
    route = validated(plan).issues[0].message.split('"')[-2]
    assert route == "j1:j(e3:a-je3:b-j)e3:j-c"
    assert validated(edited(plan, SetNodeField("r", "prompt.0.$ref.branchId", route))).issues == ()


def test_routes_are_counted_and_not_listed():
    names = ["start", *(f"n{number}" for number in range(255))]
    wiring = " ".join(f"{one}>{other}" for at, one in enumerate(names) for other in names[at + 1 : at + 3])
    assert codes(validated(draft(*map(call, names[1:]), wiring=wiring))) == "may_exhaust_budget"


def test_the_documented_example_freezes_and_every_code_is_documented():
    page = (Path(__file__).parents[3] / "docs" / "plan-format.md").read_text()
    example = page.split("```yaml")[1].split("```")[0]
    assert validated(created(parse_file(example.encode(), CreatePlan))).issues == ()
    assert [code for code in get_args(IssueCode) if f"`{code}`" not in page] == []
