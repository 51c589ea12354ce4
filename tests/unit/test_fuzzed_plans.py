"""Validation never crashes on a draft, and a plan that passes it can be shown and run."""

from contextlib import suppress
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from memind_domain.plan.views import mermaid, prose
from memind_schemas.codec import encode
from memind_schemas.errors import Refusal
from memind_schemas.plan.definitions import DEFINITIONS
from tests.fuzzing import shaped_like, with_bad_value
from tests.unit.plan import given as a

pytestmark = pytest.mark.slow

_VALID = [
    a.call("a", "load"),
    a.call("b", args={"x": [a.ref("a", select="all")]}, onMissingValue="omit"),
    a.write("c", "docs/index.md"),
    a.call("d", "clean", {"path": a.ref("b", "value")}, declassifies=["path"]),
    a.reason(
        "r", "Sum up ", a.ref("a"), outputSchema={"type": "object", "properties": {"x": {"pattern": "y"}}}
    ),
    a.transform("t", "a", ("grep", {"pattern": "x"}), ("head", {"n": 1})),
    a.transform("u", "a", ("json_get", {"path": "$.x"})),
    a.branch("p", {"all": [{"not": {"path": "a.value", "op": "in", "value": [1]}}]}),
    a.branch("q", "a.value == 'x' ? [1] : {y: 2}", "jexl"),
    a.branch("l", "return ctx ~= nil", "lua"),
    a.select("s", x={"path": "a.value", "op": "exists"}),
    a.join("j"),
]
_HANDLES = ["always", "always", "error", "match", "default", "case_x"]


@st.composite
def drafts(draw):
    """A chain of a few valid nodes. One definition may then be corrupted, and edges added anywhere."""
    others = draw(st.lists(st.sampled_from(_VALID[1:]), min_size=1, max_size=3, unique_by=id))
    nodes = [a.ENTRY, _VALID[0], *others]
    names = [node.id for node in nodes]
    decides = {node.id for node in nodes if node.kind in ("branch", "select")}
    wiring = [f"{one}>{other}:{'default' * (one in decides)}" for one, other in pairwise(names)]
    ends = st.sampled_from(names)
    wiring += draw(st.lists(st.builds("{}>{}:{}".format, ends, ends, st.sampled_from(_HANDLES)), max_size=2))
    node = nodes[index := draw(st.integers(0, len(nodes) - 1))]
    valid = st.just(node.definition)
    definition = draw(valid | with_bad_value(valid) | shaped_like(DEFINITIONS[node.kind]))
    if isinstance(definition, dict):
        nodes[index] = replace(node, definition=definition)
    return nodes, " ".join(wiring)


@settings(max_examples=250)
@given(drafts())
def test_any_draft_can_be_validated_and_one_that_passes_runs_to_an_end(drawn):
    nodes, wiring = drawn
    plan = None
    with suppress(Refusal):
        plan = a.draft(*nodes, wiring=wiring)
    if plan:
        validation = a.validated(plan)
        encode(
            [
                validation.issues,
                prose.prose(validation, "operator"),
                mermaid.mermaid(validation.content.graph),
            ]
        )
        if validation.passed and not nodes[0].definition.get("input"):
            assert a.PlanRun(plan).finish().state.status in ("succeeded", "halted")
