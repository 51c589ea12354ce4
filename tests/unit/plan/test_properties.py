import msgspec
import rfc8785
from hypothesis import given, settings
from hypothesis import strategies as st

from memind_domain.plan.digest import canonical
from memind_domain.plan.oplog import fold_ops
from memind_schemas.plan import ops
from memind_schemas.plan.graph import Bounds, Edge
from memind_schemas.plan.steps import StepSucceeded
from tests.unit.plan.given import BROKEN, NOW, TARGET, PlanRun, call, draft, join, ref

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)
names = st.sampled_from("abc")
values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(1 - 2**53, 2**53 - 1)
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text("aB\x7f\n\ue000\U0001f600"), inner, max_size=3)
    ),
)
changes = st.one_of(
    st.builds(ops.AddNode, names.map(call)),
    st.builds(ops.RemoveNode, names),
    st.builds(
        ops.SetNodeField, names, st.sampled_from(["args", "args.x", "args.x.0"]), st.sampled_from([1, [2]])
    ),
    st.builds(ops.SetNodePhase, names, names),
    st.builds(ops.AddEdge, st.builds(Edge, names, names, names)),
    st.builds(ops.RemoveEdge, names),
)


@seeded
@given(values)
def test_the_fast_canonical_form_is_the_librarys(value):
    assert canonical(value) == rfc8785.dumps(value)


@seeded
@given(st.lists(st.tuples(names, st.integers(0, 3), changes), min_size=5, max_size=20), st.data())
def test_ops_converge_in_any_order_and_with_repeats_and_are_left_untouched(drawn, data):
    log = [ops.Op(f"o{n}", actor, lamport, NOW, change) for n, (actor, lamport, change) in enumerate(drawn)]
    before = msgspec.json.encode(log)
    assert fold_ops(TARGET, data.draw(st.permutations(log + log[:3]))) == fold_ops(TARGET, log)
    assert msgspec.json.encode(log) == before


@st.composite
def plans(draw):
    """Diamonds in a row, some left without a join so that what follows runs once for each arm."""
    nodes, wiring, fork = [], [], "start"
    for stage in range(draw(st.integers(1, 3))):
        arms = [f"a{stage}_{arm}" for arm in range(draw(st.integers(2, 3)))]
        meet = f"m{stage}"
        nodes += [*map(call, arms), join(meet) if draw(st.booleans()) else call(meet)]
        for arm in arms:
            nodes.append(
                call(f"{arm}_next", args={"x": ref("a0_0", "value", select="first")}, onMissingValue="omit")
                if arm == "a0_0"
                else call(f"{arm}_next")
            )
            handle = "error" if arm.endswith("_2") else "always"
            wiring += [f"{fork}>{arm}", f"{arm}>{arm}_next:{handle}", f"{arm}_next>{meet}"]
        fork = meet
    return draft(
        *nodes, wiring=" ".join(wiring), bounds=Bounds(max_concurrent_frames=draw(st.integers(1, 8)))
    )


def results(plan, choose):
    run = PlanRun(plan)
    while run.running_steps:
        step = choose(run.running_steps)
        run.report(
            step,
            BROKEN if step.node.endswith("_2") else StepSucceeded([step.idempotency_key, step.task.args]),
        )
    return run.status_and_cause, run.state.steps, run.outputs, run.history


@seeded
@given(plans(), st.randoms(use_true_random=False))
def test_a_completed_runs_results_do_not_depend_on_completion_order(plan, random):
    in_order = results(plan, lambda steps: steps[0])
    assert in_order[0] == ("succeeded", None)
    assert results(plan, random.choice) == in_order
