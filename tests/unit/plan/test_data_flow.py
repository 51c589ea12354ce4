"""Data passes from node to node: references, texts, transforms of text, validators and errors."""

import pytest
from msgspec import convert

from memind_domain.plan.constraints import valid_rows
from memind_domain.plan.templates import instantiate
from memind_domain.plan.views.prose import prose
from memind_orchestrator.evaluators import patterns, transforms
from memind_schemas.plan.catalogue import Template
from memind_schemas.plan.definitions import Constraint, Field
from memind_schemas.plan.graph import Node
from memind_schemas.plan.steps import CheckRows, NodeFailure
from tests.unit.plan.given import (
    ASKS_PATH,
    BROKEN,
    CATALOGUE,
    ENTRY,
    PlanRun,
    branch,
    call,
    draft,
    edges,
    join,
    reason,
    ref,
    select,
    validate,
    validated,
    write,
)

A, TRUE = call("a"), {"all": []}


def text(*parts):
    return {"$text": list(parts)}


def parse(name, source, text_format, *steps):
    steps = [{"name": f"artifact_{verb}", "args": args} for verb, args in steps]
    return Node(name, "transform", {"source": source, "format": text_format, "steps": steps})


def issues(*nodes, **more):
    return [(issue.code, issue.message) for issue in validated(draft(*nodes, **more)).issues]


def codes(*nodes, **more):
    return [code for code, _ in issues(*nodes, **more)]


def evaluate(run, node):
    """Run a transform's or a validator's step with the worker's own code."""
    task = run.step(node).task
    is_check = isinstance(task, CheckRows)
    return run.answer(node, valid_rows(task, patterns.matches_whole) if is_check else transforms.apply(task))


def failure(run):
    frame = run.state.frames[run.snapshot.blocked[0].frame]
    return frame.failure, frame.error


def check(rows, on_invalid="drop", **fields):
    return valid_rows(
        CheckRows(rows, convert(fields, dict[str, Constraint]), on_invalid), patterns.matches_whole
    )


def test_an_untrusted_listing_becomes_checked_paths_that_a_call_may_take():
    plan = draft(
        call("listing", "browse"),
        parse("names", ref("listing", "value"), "text", ("extract", {"pattern": r"^\[FILE\] (.+)$"})),
        validate("pages", ref("names", select="all"), "drop", value={"under": ".", "pattern": r".+\.md"}),
        call("use", args={"paths": ref("pages", "value", select="all")}),
        write("w", text("docs/", ref("pages", "value", select="last"))),
    )
    run = PlanRun(plan).answer("listing", "[DIR] x.md\n[FILE] a.md\n[FILE] ../b.md\n[FILE] c.py\n[FILE] é.md")
    evaluate(evaluate(run, "names"), "pages")
    assert run.step("use").task.args == {"paths": ["a.md", "é.md"]}
    assert run.answer("use", 1).step("w").task.args == {"path": "docs/é.md"}
    shown = prose(validated(plan), "operator")
    assert (
        r'value must be a path that is written under the folder ".", text that matches ".+\\.md" in full'
        in shown
    )
    assert 'path = (the text "docs/" + (← value of the last item of step pages))' in shown


@pytest.mark.parametrize(
    ("constraint", "good", "bad"),
    [
        ({"enum": ["a", 1, False]}, ["a", 1, 1.0, False], ["A", True, 0, "1", None, ["a"]]),
        ({"pattern": "a|ab"}, ["a", "ab"], ["abc", "ba", "a\n", 1]),
        ({"minLength": 1, "maxLength": 2}, ["é", "😀😀"], ["", "abc", ["a"]]),
        ({"minimum": 0, "maximum": 1.5}, [0, 1.5], [-1, 2, "1", True]),
        ({"integer": True}, [-3, 2.0], [0.5, None]),
        (
            {"under": "docs/"},
            ["docs/a", "docs/a b/..c", "docs/-x"],
            [
                "docs",
                "docs/",
                "docs2/a",
                "docs/../a",
                "docs/%2e%2E/a",
                "docs//a",
                "docs/..\\a",
                "docs/.. ",
                "docs/a\n",
            ],
        ),
        (
            {"under": "."},
            ["a", "a/b"],
            ["", ".", "/etc/a", " /etc/a", "'/etc/a'", "../a", "~/a", "-rf", "file:///a"],
        ),
        ({"under": "/srv/site"}, ["/srv/site/a"], ["/srv/site2/a", "srv/site/a"]),
    ],
)
def test_a_constraint_lets_only_its_values_pass(constraint, good, bad):
    assert check([{"value": value} for value in good + bad], value=constraint) == [
        {"value": value} for value in good
    ]


def test_a_validator_keeps_only_its_fields_and_names_what_did_not_pass():
    assert check([{"a": {"n": 1, "x": 2}, "b": 3}, {}], **{"a.n": {"maximum": 1}}) == [{"a": {"n": 1}}]
    with pytest.raises(NodeFailure, match="item 1: n is 7; it must be a number, at most 1"):
        check([{"n": 1}, {"n": 7}], "fail", n={"maximum": 1})


@pytest.mark.parametrize(
    "constraint",
    [{"minLength": 1}, {"pattern": "("}, {"pattern": "a", "minimum": 1}, {"minimum": 2, "maximum": 1}],
)
def test_a_constraint_that_passes_anything_or_nothing_is_refused(constraint):
    assert codes(validate("v", ref("start"), value=constraint)) == ["invalid_constraint"]


def test_the_reviewer_is_told_when_any_text_passes():
    plan = draft(validate("v", ref("start"), value={"maxLength": 9}))
    assert "value must be ANY text, at most 9 characters long" in prose(validated(plan), "operator")


def test_taint_follows_texts_and_parsing():
    assert codes(ASKS_PATH, write("w", text("docs/", ref("start", "path")))) == ["tainted_call_arg"]
    parsed = parse("p", ref("start", "path"), "json")
    assert codes(ASKS_PATH, parsed, write("w", ref("p", "x"))) == ["tainted_call_arg"]


def test_a_text_is_checked_against_the_approved_authority_and_is_missing_if_a_part_is():
    run = PlanRun(draft(A, write("w", text("docs/", ref("a", "x"))))).answer("a", {"x": "../x"})
    assert failure(run)[0] == "outside_authority"
    args = {"x": text("n=", ref("a", "n"), [True]), "y": text("a", ref("a", "absent"))}
    run = PlanRun(draft(A, call("b", args=args, onMissingValue="omit"))).answer("a", {"n": 1.0})
    assert run.step("b").task.args == {"x": "n=1[true]"}


@pytest.mark.parametrize(
    ("text_format", "steps", "given", "items"),
    [
        ("json", (), '[{"n": 1}, 2]', [{"n": 1}, {"value": 2}]),
        ("json", (), '{"n": 1}', [{"n": 1}]),
        ("json", (("json_get", {"path": "$..n"}),), '{"a": {"n": 1}}', [{"value": 1}]),
        ("text", (), "a\r\nb\n", [{"value": "a"}, {"value": "b"}]),
        ("text", (), "", []),
        ("text", (("extract", {"pattern": r"(?P<s>\w) (?P<p>.+)"}),), "M a b\n?", [{"s": "M", "p": "a b"}]),
        ("text", (("extract", {"pattern": r"\d+"}),), "a 12", [{"value": "12"}]),
    ],
)
def test_a_transform_reads_the_text_that_a_tool_returned(text_format, steps, given, items):
    nodes = call("a", "say"), parse("p", ref("a", "value"), text_format, *steps)
    run = PlanRun(draft(*nodes, call("b", args={"x": ref("p", select="all")}))).answer("a", given)
    assert evaluate(run, "p").step("b").task.args == {"x": items}


def test_a_reference_with_no_select_fails_on_several_items():
    run = PlanRun(draft(A, call("b", args={"x": ref("a", "value")}))).answer("a", [1, 2, 3, 4])
    code, message = failure(run)
    assert (code, "gave 4 items" in message, "`select`" in message) == ("several_items", True, True)
    assert "args.x was one of several items" in run.history


@pytest.mark.parametrize(
    "reader",
    [
        branch("b", {"path": "status.text", "op": "eq", "value": "ok"}),
        branch("b", {"path": "status.value.text", "op": "exists"}),
        branch("b", "status.text == 'ok'", "jexl"),
        branch("b", "return ctx.status[1].json.text == 'ok'", "lua"),
        call("b", args={"x": ref("status", "text")}),
    ],
)
def test_a_text_tool_has_only_the_field_value(reader):
    ((code, message),) = issues(call("status", "say"), reader)
    assert (code, "value" in message.partition(";")[2]) == ("undeclared_field", True)


def test_a_scripts_strings_and_comments_are_not_reads():
    source = "return ctx.a[1].json.value == 'ctx.a[1].json.x' -- ctx.a[1].json.y"
    assert codes(call("a", "say"), branch("b", source, "lua")) == []
    source = "a.value.length > 1 && outputs['a:x'].y && [{k: 1}][.k == 1] && 'a.x'"
    assert codes(call("a", "say"), branch("b", source, "jexl")) == []


@pytest.mark.parametrize(
    ("nodes", "wiring"),
    [
        ((A, call("b"), join("j")), "start>a start>b a>j b>j j>c"),
        ((branch("f", TRUE), A, call("b")), "start>f f>a:match f>b:no_match a>c b>c"),
        ((select("f", x=TRUE), A), "start>f f>a:case_x f>c:default a>c"),
        ((A, call("b")), "start>a a>b:error a>c b>c"),
    ],
)
def test_a_node_that_runs_once_needs_no_route(nodes, wiring):
    run = PlanRun(draft(*nodes, call("c"), call("d", args={"x": ref("c", "value")}), wiring=f"{wiring} c>d"))
    while run.running_steps[0].node != "d":
        run.answer(run.running_steps[0].node, run.running_steps[0].node)
    assert run.step("d").task.args == {"x": "c"}


def test_each_run_of_a_node_that_runs_twice_is_read_on_its_own_route():
    nodes, wiring = (branch("f", TRUE), A, call("c")), "start>f f>a:match f>c a>c c>d"
    assert codes(*nodes, call("d", args={"x": ref("c")}), wiring=wiring) == ["ambiguous_reference"]
    run = PlanRun(draft(*nodes, call("d", args={"x": ref("c", "value", branchId="own")}), wiring=wiring))
    run.answer("a", 0).answer("c", 1).answer("c", 2)
    assert [step.task.args for step in run.running_steps] == [{"x": 1}, {"x": 2}]


def test_the_nodes_after_an_error_edge_read_the_error():
    plan = draft(
        call("a", "load"),
        branch("f", {"path": "a.error.code", "op": "eq", "value": "tool_error"}),
        call("b", args={"x": ref("a")}),
        reason("r", "Why: ", ref("a", "error.message")),
        branch("s", "a.error.code == 'timeout'", "jexl"),
        wiring="start>a a>f:error f>b:match f>r:match f>s",
    )
    run, error = PlanRun(plan).end("a", BROKEN), {"error": {"code": "tool_error", "message": "it broke"}}
    assert (run.step("b").task.args, run.step("r").task.prompt) == ({"x": error}, "Why: it broke")
    assert list(run.step("s").task.outputs.values()) == [(error,)]


def test_a_failed_node_has_no_other_field():
    ((code, message),) = issues(A, call("b", args={"x": ref("a", "value")}), wiring="start>a a>b:error")
    assert (code, message.endswith("error.code, error.message")) == ("undeclared_field", True)


@pytest.mark.parametrize(
    "failing",
    [
        call("a", "browse"),
        validate("a", ref("start"), path={"under": "docs"}),
        branch("a", "start.path", "jexl"),
    ],
)
def test_an_error_that_may_quote_untrusted_data_is_tainted_but_its_code_is_not(failing):
    def reading(path):
        return codes(ASKS_PATH, failing, call("b", args={"x": ref("a", path)}), wiring="start>a a>b:error")

    assert [reading(path) for path in (None, "error", "error.message")] == [["tainted_call_arg"]] * 3
    assert reading("error.code") == []


def test_an_untrusted_result_cannot_pass_for_an_error_code():
    reader = call("c", args={"x": ref("a", "error.code")})
    assert codes(call("a", "browse"), call("b"), reader, wiring="start>a a>b:error a>c b>c") == [
        "tainted_call_arg"
    ]


def test_a_templates_parameter_reaches_a_call_through_a_validator():
    hole = {"$param": "path"}
    nodes = ENTRY, validate("v", {"path": hole}, path={"under": "docs"}), write("w", hole)
    template = Template("t", "", nodes, tuple(edges("start>v v>w")), (Field("path", "string"),))
    run = PlanRun(draft(*instantiate(template, {"path": "docs/a"}, CATALOGUE.tools)))
    assert evaluate(run, "v").step("w").task.args == {"path": "docs/a"}
