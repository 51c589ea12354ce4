"""Results that are passed by reference. The test plays the worker's uploads and downloads."""

import hashlib

import pytest

from memind_domain.plan.execution import decide as execution_rules
from memind_domain.plan.execution import unresolved
from memind_domain.plan.execution.results import fits_in_log, shaped
from memind_domain.plan.execution.steps import MAX_HELD_BYTES
from memind_schemas.codec import encode
from memind_schemas.execution import ArtifactRef
from memind_schemas.plan.graph import Bounds
from memind_schemas.plan.outputs import StoredOutput
from memind_schemas.plan.steps import MAX_INLINE_BYTES, NodeFailure, StepSucceeded, Unresolved
from memind_schemas.workers import FindInput
from tests.support import refused
from tests.unit.plan.given import PlanRun, branch, call, draft, reason, ref, stored, transform, write
from tests.unit.plan.test_dispatch import PlanEngine

LARGE = "x" * 500_000


class StoringRun(PlanRun):
    def __init__(self, plan):
        super().__init__(plan)
        self.artifacts = {}

    def answer(self, node, value):
        step = self.step(node)
        if fits_in_log(value, step.max_inline_bytes):
            return super().answer(node, value)
        output = shaped(step.shape, value)
        digest = hashlib.sha256(content := encode(output)).hexdigest()
        self.artifacts[digest] = output
        artifact = ArtifactRef("job", "result", "application/json", len(content), digest)
        return self.report(step, StepSucceeded(None, StoredOutput(artifact, len(output.items))))

    def resolved(self, node):
        task = stored(self.step(node)).task
        assert isinstance(task, Unresolved)
        return unresolved.resolve(
            task, {each.sha256: self.artifacts[each.sha256] for each in unresolved.artifacts_of(task)}
        )


def test_a_call_a_prompt_and_a_transform_read_stored_outputs_beside_small_ones():
    uses = call("c", args={"big": ref("a", "value"), "small": ref("b", "value")})
    run = StoringRun(
        draft(
            call("a"), call("b"), uses, reason("r", ref("a", "value")), call("l", "load"), transform("t", "l")
        )
    )
    assert run.answer("a", LARGE).answer("b", 1).resolved("c").args == {"big": LARGE, "small": 1}
    assert run.answer("c", 1).resolved("r").prompt == LARGE
    source = run.answer("r", {}).answer("l", LARGE).resolved("t")
    assert (source.text, source.format) == (LARGE, "json")
    assert len(encode(run.events)) < 10_000
    assert "args.big was in a stored result" in run.history


def test_arguments_from_a_stored_output_are_checked_against_the_authority():
    run = StoringRun(draft(call("a"), write("w", ref("a", "path")))).answer(
        "a", {"path": "etc/x", "text": LARGE}
    )
    with pytest.raises(NodeFailure, match="outside_authority"):
        run.resolved("w")


@pytest.mark.parametrize(("wanted", "then"), [(1, "b"), (2, "c")])
def test_a_worker_decides_a_structured_predicate_over_a_stored_output(wanted, then):
    test = branch("f", {"path": "a.n", "op": "eq", "value": wanted})
    run = StoringRun(
        draft(call("a"), test, call("b"), call("c"), wiring="start>a a>f f>b:match f>c:no_match")
    )
    run.answer("a", {"n": 1, "text": LARGE})
    assert execution_rules.executor_of(run.state, run.step("f")) == "step:transform"
    assert run.end("f", run.resolved("f")).dispatched[-1] == then


def test_a_loop_goes_through_a_stored_list_and_its_output_mixes_stored_and_small_items():
    each = call("e", args={"x": ref("$item", "value")}, forEach={"in": ref("a", select="all"), "maxItems": 2})
    run = StoringRun(draft(call("a"), each, call("z", args={"all": ref("e", "value", select="all")})))
    run.answer("a", ["small", LARGE])
    assert execution_rules.executor_of(run.state, run.step("e")) == "step:transform"
    run.end("e", "lost_after_start").answer(
        "e", run.resolved("e").value
    )  # listing has no effects, so it is repeated
    for _ in range(2):
        assert execution_rules.executor_of(run.state, run.step("e")) == "tool:echo"
        run.answer("e", run.resolved("e").args["x"])
    assert run.resolved("z").args == {"all": ["small", LARGE]}


def test_a_stored_list_that_would_pass_max_steps_halts_the_run():
    each = call("e", forEach={"in": ref("a", select="all"), "maxItems": 2})
    run = StoringRun(draft(call("a"), each, bounds=Bounds(max_steps=4))).answer("a", ["small", LARGE])
    assert run.answer("e", run.resolved("e").value).status_and_cause == ("halted", "budget_exhausted")


def test_the_outputs_that_the_engine_holds_level_off():
    run = StoringRun(draft(*(call(f"n{number}") for number in range(250))))
    for number in range(250):
        run.answer(f"n{number}", "x" * 60_000)
    assert run.status_and_cause == ("succeeded", None)
    assert run.state.output_bytes < MAX_HELD_BYTES + MAX_INLINE_BYTES


def test_a_result_that_the_log_can_hold_is_not_stored():
    run = StoringRun(draft(call("a"), call("b"))).answer("a", "x" * 250_000).answer("b", [0] * 100_000)
    assert [output.stored is not None for _, output in sorted(run.outputs.items())] == [False, True, False]


def test_a_stored_result_must_have_been_uploaded_and_a_step_downloads_nothing_else():
    engine = PlanEngine()
    engine.start_plan("p1", call("a"))
    claimed = engine.claim_and_start()
    artifact = ArtifactRef("another-job", "result", "application/json", 1, "0" * 64)
    for listed in ((), (artifact,)):
        with refused("invalid_request", "artifacts"):
            engine.complete(claimed, result=StepSucceeded(None, StoredOutput(artifact, 1)), artifacts=listed)
    with refused("not_found"):
        engine.when(FindInput(claimed.job_id, claimed.lease_token, artifact.sha256))
