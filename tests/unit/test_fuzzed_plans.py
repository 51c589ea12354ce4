"""The validator answers for any draft, and a plan that it passes can be shown and run."""

from contextlib import suppress
from itertools import pairwise

from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from memind_domain.plan.views import mermaid, prose
from memind_schemas.codec import encode
from memind_schemas.errors import Refusal
from memind_schemas.plan.definitions import DEFINITIONS
from tests.fuzzing import shaped_like, with_bad_value
from tests.unit.plan import given as a

_SOUND = [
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
    """A few sound nodes in a line. Then one may be spoiled, and edges added anywhere."""
    others = draw(st.lists(st.sampled_from(_SOUND[1:]), min_size=1, max_size=3, unique_by=id))
    nodes = [a.ENTRY, _SOUND[0], *others]
    names = [node.id for node in nodes]
    decides = {node.id for node in nodes if node.kind in ("branch", "select")}
    wiring = [f"{one}>{other}:{'default' * (one in decides)}" for one, other in pairwise(names)]
    ends = st.sampled_from(names)
    wiring += draw(st.lists(st.builds("{}>{}:{}".format, ends, ends, st.sampled_from(_HANDLES)), max_size=2))
    node = nodes[place := draw(st.integers(0, len(nodes) - 1))]
    sound = st.just(node.definition)
    definition = draw(sound | with_bad_value(sound) | shaped_like(DEFINITIONS[node.kind]))
    if isinstance(definition, dict):
        nodes[place] = replace(node, definition=definition)
    return nodes, " ".join(wiring)


@settings(max_examples=250)
@given(drafts())
def test_any_draft_gets_a_verdict_and_one_that_passes_runs_to_an_end(drawn):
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
