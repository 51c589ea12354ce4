"""Makes a release's fixture of plans: what it froze, and the steps that it dispatched for given results.

It is written against the modules of release 0.1.0. Run it once, in a checkout of that release, and commit the file:

    PYTHONPATH=.:schemas:domain:services python PATH/TO/make_plan_fixture.py > FOLDER/plans.json

Each plan uses something that a later release reads differently in newly frozen plans.
"""

import json

from msgspec import to_builtins

from memind_domain.plan import authoring, lifecycle
from memind_schemas.plan.requests import FreezePlan
from memind_schemas.plan.steps import StepSucceeded
from tests.unit.plan import given
from tests.unit.plan.given import branch, call, draft, reason, ref, transform, write

PLANS = {
    "no select reads the first item": (
        draft(call("a"), write("w", ref("a", "path"))),
        {"a": StepSucceeded([{"path": "docs/1"}, {"path": "docs/2"}])},
    ),
    "$text is a literal": (
        draft(call("a"), call("b", args={"x": {"$text": ["n=", ref("a", "n")]}})),
        {"a": StepSucceeded({"n": 1})},
    ),
    "a failed node has no output": (
        draft(
            call("a"),
            call("b", args={"x": ref("a")}, onMissingValue="omit"),
            reason("r", "Why? ", ref("a")),
            wiring="start>a a>b:error b>r",
        ),
        {"a": given.BROKEN, "r": StepSucceeded({})},
    ),
    "an undeclared field is missing": (
        draft(
            call("status", "say"),
            branch("f", {"path": "status.text", "op": "eq", "value": "done"}),
            call("yes"),
            call("no"),
            wiring="start>status status>f f>yes:match f>no:no_match",
        ),
        {},
    ),
    "a transform with no steps gives the text": (
        draft(call("a", "load"), transform("t", "a")),
        {"a": StepSucceeded("[1]"), "t": StepSucceeded("[1]")},
    ),
}


def record(plan, results):
    run = given.Running(plan)
    steps = []
    while run.out:
        step = run.out[0]
        steps.append({"step": step, "result": results.get(step.node, StepSucceeded("done"))})
        run.report(step, steps[-1]["result"])
    (created,) = authoring.create(None, plan.id, plan.origin)
    (frozen,) = lifecycle.freeze(plan, FreezePlan(plan.id), given.inspected(plan))
    return {"created": created, "frozen": frozen, "steps": steps, "ending": run.standing}


if __name__ == "__main__":
    print(
        json.dumps(to_builtins({name: record(*case) for name, case in PLANS.items()}), separators=(",", ":"))
    )
