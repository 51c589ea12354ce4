import re

import pytest
from msgspec.structs import replace

from memind_domain.plan.catalogue import Catalogue
from memind_domain.plan.freeze.validation import validate_plan
from memind_domain.plan.quoting import quote
from memind_domain.plan.views import documents, paging
from memind_domain.plan.views.diff import diff
from memind_domain.plan.views.mermaid import mermaid
from memind_domain.plan.views.prose import prose
from memind_domain.plan.views.totals import limits
from memind_schemas.errors import Refusal
from memind_schemas.plan.catalogue import Tool, ToolSandbox
from memind_schemas.plan.graph import Node
from memind_schemas.plan.ops import Edit, RemoveEdge, SetNodeField, SetNodePhase
from memind_schemas.plan.replies import Difference
from tests.unit.plan.given import (
    BROKEN,
    CHECKS,
    PlanRun,
    branch,
    call,
    draft,
    edited,
    join,
    reason,
    ref,
    validated,
    write,
)

PLAN = draft(
    call("a", args={"n": 1}), write("w", ref("a", "path")), call("z"), wiring="start>a a>w w>z:error a>z"
)


def test_the_prose_says_what_is_being_approved():
    text = prose(validated(PLAN), "operator")
    for expected in (
        f"Digest {validated(PLAN).digest}",
        'tenant "t1" in workspace "site-a"',
        'the model "a-model"',
        "4096 steps, 32 at a time",
        "path = (← path of the only item of step a)",
        "MODIFIES data; NOT safe to repeat.",
        "→ z by edge w-z: on failure, the run goes on",
        "Can run more than once: 2 routes",
    ):
        assert expected in text
    assert text.split("\n\n")[-1].splitlines() == [
        "Approving this plan grants:",
        "   UNKNOWN EFFECTS: these tools declare no authority, and may change or delete anything they reach",
        "      echo",
        "   files",
        '      update "docs/*"',
        "Limits:",
        "   WARNING: echo, write: Runs with NO SANDBOX: it may reach whatever its worker or server can.",
        "   step z: Runs up to 2 times, once for each route that reaches it.",
    ]
    assert "Approving" not in prose(validated(PLAN), "model")


def test_the_limits_give_each_confinement_constraint_and_maximum_with_warnings_first():
    boxed, online = ToolSandbox(), ToolSandbox(network=True)
    tools = {name: Tool(name, sandbox=box) for name, box in (("a", boxed), ("b", boxed), ("c", online))}
    check = Node("check", "validate", {"source": ["docs/a"], "fields": {"value": {"under": "docs"}}})
    each = call("each", "a", forEach={"in": ref("check", select="all"), "maxItems": 25})
    plan = draft(check, each, call("x", "b"), call("y", "c"))
    found = limits(validate_plan(plan, Catalogue(tools), CHECKS))
    assert [(limit.warning, limit.node, limit.text) for limit in found] == [
        (True, None, "c: Runs in a sandbox, with this workspace only and ANY HOST; .git is read-only."),
        (False, None, "a, b: Runs in a sandbox, with this workspace only and no network; .git is read-only."),
        (False, "check", 'Passes value on only if it is a path that is written under the folder "docs".'),
        (False, "each", "Makes up to 25 calls, one for each element of a list."),
    ]


def test_the_prose_as_executed_shows_what_was_resolved_and_taken():
    run = PlanRun(PLAN).answer("a", {"path": "docs/a"}).end("w", BROKEN).finish()
    text = run.history
    for expected in (
        'Run "r1": succeeded',
        'args.path was "docs/a"',
        'tool_error: "it broke"',
        "Took edge w-z",
    ):
        assert expected in text


@pytest.mark.parametrize(
    "mark", ["\n", "\r", "\x1b", "\x7f", "\x85", "\u2028", "\u202e", "\u200b", "\ufe0f", "\U000e0041"]
)
def test_nothing_an_author_writes_can_forge_a_line_or_hide_text(mark):
    forged = f"x{mark}FORGED"
    nodes = [
        replace(write("w", forged, scope=forged, declassifies=[forged]), phase=forged[-6:]),
        call(
            "a", forged, {forged: [{forged: ref(forged, forged, branchId=forged)}, ref("w", **{forged: 1})]}
        ),
        reason("r", forged, outputSchema={"type": "object", "title": forged}),
        branch("b", forged, forged),
        call("m", **{forged: forged}),
    ]
    validation = validated(draft(*nodes))
    for text in (prose(validation, "operator"), mermaid(validation.content.graph)):
        assert "FORGED" in text
        assert f"{mark}FORGED" not in text


@pytest.mark.parametrize(
    "text", ["می\u200cشود", "👩🏽\u200d💻", "❤\ufe0f\u200d🔥", "1\ufe0f\u20e3", "क्\u200dष"]
)
def test_joiners_that_shape_a_script_or_an_emoji_stay_text(text):
    assert quote(text) == f'"{text}"'


@pytest.mark.parametrize(
    "text",
    ["a\u200cb", "می\u200c", "در\u200cب", "می\u200c\u200cخ", "🔥\u200da", "❤\ufe0f\ufe0f", "می\u202eخ"],
)
def test_an_invisible_character_that_shapes_nothing_is_escaped(text):
    assert "\\u" in quote(text)


def test_the_prose_numbers_a_node_after_all_that_lead_to_it():
    nodes = call("oops"), call("last"), join("j"), call("a"), call("a2"), call("b"), call("stray")
    plan = draft(*nodes, wiring="start>a start>b a>oops:error a>a2 a2>j b>j j>last")
    document = documents.document(plan, validated(plan), "operator")
    assert document.running_order == ("start", "a", "a2", "oops", "b", "j", "last", "stray")
    assert tuple(re.findall(r"^\d+\. (\w+)", document.prose, re.MULTILINE)) == document.running_order


@pytest.mark.parametrize("size", [1, 2, 3, 9, 10])
def test_the_pages_of_a_history_make_up_the_whole(monkeypatch, size):
    monkeypatch.setattr(paging, "_PAGE_CHARACTERS", size)
    pages = [paging.history(lines := ["ab", "", "cdef"], 0)]
    while pages[-1].next_cursor:
        pages.append(paging.history(lines, pages[-1].next_cursor))
    assert "".join(page.prose for page in pages) == "ab\n\ncdef\n"
    assert all(0 < len(page.prose) <= size for page in pages)


def test_mermaid_draws_every_node_and_edge():
    plan = draft(call("end"), branch("b", {"all": []}), wiring="start>end end>b:error")
    assert mermaid(validated(plan).content.graph).splitlines() == [
        "flowchart TD",
        '  n0(["start: entry"])',
        '  n1["end: echo"]',
        '  n2{"b: branch"}',
        "  n0 --> n1",
        '  n1 -.->|"error"| n2',
    ]


def test_a_diff_is_the_net_change():
    plan = edited(PLAN, SetNodeField("a", "args.n", 5), SetNodeField("a", "args.n", True), RemoveEdge("a-z"))
    assert diff(plan, PLAN.revision).differences == (
        Difference("removed", ("edges", "a-z"), {"id": "a-z", "from": "a", "to": "z", "handle": "always"}),
        Difference("changed", ("nodes", "a", "definition", "args", "n"), 1, True),
    )


def test_an_agent_reads_by_phase_or_by_node():
    validation = validated(edited(PLAN, SetNodePhase("a", "work"), SetNodePhase("z", "work")))
    assert [entry.node for entry in documents.outline(validation).entries] == ["start", "w", "a", "z"]
    assert [node.id for node in documents.excerpt_by_name(validation, "work").nodes] == ["a", "z"]
    assert documents.excerpt_of_edits(validation, [Edit("o", SetNodePhase("w", None))]).neighbours == (
        "a",
        "z",
    )
    with pytest.raises(Refusal, match="a, start, w, z, and the phases work"):
        documents.excerpt_by_name(validation, "ghost")
