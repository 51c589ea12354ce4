import json
from pathlib import Path

import psutil
import pytest

from memind_orchestrator.evaluators import jexl
from memind_orchestrator.evaluators.javascript import to_string, truthy
from memind_schemas.plan.steps import Evaluate, StepSucceeded

RECORDED = json.loads((Path(__file__).parent / "jexl_answers" / "answers.json").read_text())
OUTPUTS = {"a:e1:x": ({"n": 1, "kind": "old"}, {"n": 5, "tags": ["x"]})}


@pytest.mark.parametrize(("source", "text", "truth"), RECORDED["answers"])
def test_jexl_answers_as_the_npm_package_does(source, text, truth):
    answer = jexl.evaluate(source, RECORDED["context"])
    assert (to_string(answer), truthy(answer)) == (text, truth)


@pytest.mark.parametrize(
    ("cell", "source", "cases", "answer"),
    [
        ("jexl", "a.n == 5 && outputs['a:e1:x'].kind == 'old'", None, True),
        ("jexl", "a.n + 1", ("6",), "6"),
        ("lua", "return ctx['a:e1:x'][2].json.tags[1] == 'x' and 0, false", None, True),
        ("lua", "return ctx.a[1].json.kind", ("old",), "old"),
        ("lua", "return 6", ("6",), None),
        ("lua", "return os or io or load or pcall or string or python or debug or _G", None, False),
    ],
)
async def test_a_cell_evaluates_its_predicate(perform, cell, source, cases, answer):
    assert await perform(Evaluate(cell, source, OUTPUTS, cases)) == StepSucceeded(answer)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("return ctx.ghost[1]", "nil value"),
        ("return ('x'):rep(2)", "index a string"),
        ("while true do end", "instructions"),
        ("local s = 'x' while true do s = s .. s end", "Memory"),
    ],
)
async def test_a_lua_error_fails_the_step(perform, source, cause):
    result = await perform(Evaluate("lua", source, OUTPUTS))
    assert (result.code, cause in result.message) == ("predicate_unevaluatable", True)


async def test_a_script_that_times_out_is_killed_and_leaves_no_process(perform):
    before = set(psutil.Process().children())
    slow = "local s = 'x' for i = 1, 23 do s = s .. s end while true do local t = s .. 'y' end"
    assert (await perform(Evaluate("lua", slow, {}), timeout_ms=500)).code == "timeout"
    assert set(psutil.Process().children()) <= before


async def test_a_cell_that_is_off_runs_nothing(perform):
    assert (await perform(Evaluate("lua", "return true", {}), cells=())).code == "unavailable"
