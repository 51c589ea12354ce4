"""Limits on what a plan's history and its checks may cost."""

import sys

from msgspec.structs import replace

from memind_domain.plan import decide
from memind_domain.plan.freeze.validation import validate_plan
from memind_orchestrator.evaluators import child_process
from memind_orchestrator.evaluators.child_process import Compiler
from memind_schemas.plan.content import Provenance
from memind_schemas.plan.events import Origin, PlanUnfrozen
from memind_schemas.plan.graph import Edge
from memind_schemas.plan.ops import AddEdge, AddNode, Edit, SetNodeField
from memind_schemas.plan.requests import EditPlan, FreezePlan
from tests.support import new_id, refused
from tests.unit.plan import given


def edited(plan, *changes):
    request = EditPlan("p", tuple(Edit(new_id(), change) for change in changes))
    return given.after(plan, decide.edit(plan, request, "agent", given.NOW))


def small_plan():
    plan = given.after(None, decide.create(None, "p", Origin(given.TARGET, Provenance(), ())))
    return edited(plan, AddNode(given.ENTRY), AddNode(given.call("a")), AddEdge(Edge("e", "start", "a")))


def test_a_plan_can_be_frozen_only_so_often():
    plan = small_plan()
    validation = validate_plan(plan, given.CATALOGUE, given.CHECKS)
    for _ in range(decide.MAX_FREEZES):
        (frozen,) = decide.freeze(plan, FreezePlan("p"), validation)
        plan = given.after(plan, [frozen, PlanUnfrozen(frozen.digest)])
    with refused("too_large", "clone it"):
        decide.freeze(plan, FreezePlan("p"), validation)
    assert given.after(plan, [frozen]).state == "reviewable"  # a longer history that is stored still folds


def test_a_plans_ops_are_limited_in_values():
    plan = replace(small_plan(), ops_values=decide.MAX_OPS_VALUES - 100)
    plan = edited(plan, SetNodeField("a", "args.x", [0] * 50))
    with refused("too_large", "JSON values"):
        edited(plan, SetNodeField("a", "args.x", [0] * 50))


def test_a_compile_check_that_is_killed_has_no_verdict(monkeypatch):
    schema = {"pattern": new_id()}
    with monkeypatch.context() as patched, refused("unavailable", "status -9"):
        patched.setattr(
            child_process, "_COMMAND", (sys.executable, "-c", "import os; os.kill(os.getpid(), 9)")
        )
        Compiler(1).problem(schema=schema)
    assert Compiler(1).problem(schema=schema) is None


def test_a_command_that_runs_out_of_compiling_time_gets_further_when_it_is_sent_again():
    first, second = {"pattern": new_id()}, {"pattern": "("}
    compiler = Compiler(1e-9)
    assert compiler.problem(schema=first) is None
    with refused("overloaded"):
        compiler.problem(schema=second)
    retry = Compiler(1e-9)
    assert retry.problem(schema=first) is None
    assert retry.problem(schema=second)
