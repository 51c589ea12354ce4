"""Plans that release 0.1.0 froze keep their digests and their meaning. make_plan_fixture.py says what is in them."""

import json
from pathlib import Path

import msgspec
import pytest

from memind_domain.plan.digest import digest_of
from memind_domain.plan.execution import decide
from memind_domain.plan.execution.state import evolve
from memind_domain.plan.views.prose import prose
from memind_schemas.codec import encode
from memind_schemas.execution import PlanInvocation
from memind_schemas.plan.events import PlanCreated, PlanFrozen
from memind_schemas.plan.steps import StepResult
from tests.unit.plan import given
from tests.upgrade.test_upgrade import without_new_fields

RECORDED = json.loads((Path(__file__).with_name("0.1.0") / "plans.json").read_text())


def released(name):
    case = RECORDED[name]
    return given.after(
        None, [msgspec.convert(case["created"], PlanCreated), msgspec.convert(case["frozen"], PlanFrozen)]
    )


@pytest.mark.parametrize("name", RECORDED)
def test_it_keeps_its_digest_and_has_no_error(name):
    validation = given.validated(released(name))
    assert (validation.digest, validation.passed) == (RECORDED[name]["frozen"]["digest"], True)
    assert digest_of(released(name).frozen.content) == validation.digest


@pytest.mark.parametrize("name", RECORDED)
def test_it_dispatches_the_same_steps_and_ends_the_same_way(name):
    plan, state, steps = released(name), None, []

    def apply(effects):
        nonlocal state
        for event in effects.events:
            state = evolve(state, given.stored(event), given.NOW)
        steps.extend(effects.steps)

    apply(decide.start("r1", PlanInvocation(plan.id, plan.digest, {}), plan.frozen.content))
    for recorded in RECORDED[name]["steps"]:
        step = steps.pop(0)
        sent = json.loads(encode(step))
        assert without_new_fields(sent, recorded["step"]) == recorded["step"]
        assert sent["task"].get("args") == recorded["step"]["task"].get("args")
        apply(decide.report(state, step.frame, step.attempt, msgspec.convert(recorded["result"], StepResult)))
    assert (steps, [state.status, state.cause]) == ([], RECORDED[name]["ending"])


def test_its_prose_says_what_it_meant_and_warns_of_what_is_now_refused():
    def text(name):
        return prose(given.validated(released(name)), "operator")

    assert "path of the first item of step a" in text("no select reads the first item")
    assert 'x = {"$text": ["n=", (←' in text("$text is a literal")
    assert "warning undeclared_field at node f" in text("an undeclared field is missing")
