from contextlib import contextmanager

import pytest
from msgspec.structs import replace

from memind_domain.plan import catalogue, origins, review
from memind_domain.plan import decide as plan_rules
from memind_domain.plan.freeze.validation import validate_plan
from memind_schemas.codec import encode
from memind_schemas.errors import Refusal
from memind_schemas.execution import PlanInvocation
from memind_schemas.plan.authority import Claim
from memind_schemas.plan.catalogue import Template, Tool, UpdateCatalogue
from memind_schemas.plan.definitions import Field
from memind_schemas.plan.files import parse_file
from memind_schemas.plan.graph import Edge, Node
from memind_schemas.plan.ops import AddEdge, Edit, RemoveEdge, RemoveNode, SetNodeField, SetTarget
from memind_schemas.plan.requests import (
    ClonePlan,
    CreatePlan,
    EditPlan,
    FreezePlan,
    InstantiatePlan,
    RejectPlan,
    UnfreezePlan,
)
from tests.unit.plan.given import (
    ASKS_PATH,
    CATALOGUE,
    CHECKS,
    ENTRY,
    NOW,
    TARGET,
    PlanRun,
    after,
    approval,
    approve,
    approved,
    call,
    created,
    draft,
    edges,
    edited,
    frozen,
    public,
    reason,
    ref,
    validated,
    write,
)

PLAN = draft(write("w", "docs/a"))
CHANGE = SetNodeField("w", "args.path", "docs/b")
EDIT = EditPlan("p1", (Edit("o1", CHANGE),))
REDEFINED = replace(
    CATALOGUE, tools={**CATALOGUE.tools, "write": replace(CATALOGUE.tools["write"], timeout_ms=1)}
)


@contextmanager
def refused(reason, saying=""):
    with pytest.raises(Refusal, match=f"{reason}: .*{saying}"):
        yield


def unfrozen(plan):
    return after(plan, plan_rules.unfreeze(plan, UnfreezePlan(plan.id, plan.digest)))


def reserve(plan, run_id="r1", digest=None, **values):
    return plan_rules.reserve_run(
        plan, run_id, PlanInvocation(plan.id, digest or plan.digest, values), CATALOGUE, NOW
    )


def test_a_new_plan_is_editable_and_empty_and_has_a_digest():
    plan = created(CreatePlan("p1", TARGET))
    assert (plan.state, plan.revision, plan.ops, len(validated(plan).digest)) == ("editable", 0, (), 64)


def test_an_id_is_used_once_but_a_retry_is_harmless():
    assert plan_rules.create(PLAN, "p1", PLAN.origin) == []
    with refused("duplicate_id"):
        plan_rules.create(PLAN, "p1", draft(call("a")).origin)


@pytest.mark.parametrize("plan", [frozen(PLAN), approved(PLAN)])
def test_a_frozen_plan_takes_no_edit(plan):
    with refused("not_editable", plan.state):
        plan_rules.edit(plan, EDIT, "agent", NOW)


def test_a_stale_revision_is_refused():
    with refused("revision_moved"):
        plan_rules.edit(PLAN, replace(EDIT, expected_revision=0), "agent", NOW)


def test_a_redelivered_op_records_nothing_and_a_reused_op_id_is_refused():
    plan = after(PLAN, plan_rules.edit(PLAN, EDIT, "agent", NOW))
    assert plan_rules.edit(plan, EDIT, "agent", NOW) == []
    with refused("duplicate_op"):
        plan_rules.edit(plan, EditPlan("p1", (Edit("o1", replace(CHANGE, value="x")),)), "agent", NOW)


@pytest.mark.parametrize("value", ["\0", "\ud800", {"\0": 1}, float("nan"), 2**53, [[float("inf")]]])
def test_a_value_that_is_not_portable_json_is_refused(value):
    with refused("invalid_request", "holds"):
        edited(PLAN, replace(CHANGE, value=value))


def test_a_plan_with_an_error_stays_editable():
    plan = draft(call("a", "ghost"))
    assert plan_rules.freeze(plan, FreezePlan("p1"), validated(plan)) == []


def test_the_digest_covers_the_target_the_revision_and_the_tools_used():
    digest = validated(PLAN).digest
    assert validated(draft(write("w", "docs/a"), target=replace(TARGET, workspace="b"))).digest != digest
    assert validated(edited(PLAN, SetTarget(TARGET))).digest != digest
    assert validate_plan(PLAN, REDEFINED, CHECKS).digest != digest
    assert (
        validate_plan(PLAN, catalogue.Catalogue({"write": CATALOGUE.tools["write"]}), CHECKS).digest == digest
    )


def test_one_changed_argument_voids_an_approval():
    plan = approved(PLAN)
    assert (plan.state, plan.review.decided_by, unfrozen(plan).review) == ("executable", "ada", None)
    with refused("digest_mismatch"):
        approve(frozen(edited(unfrozen(plan), CHANGE)), approval(plan), "ada", CATALOGUE)


@pytest.mark.parametrize("claims", [(), (Claim("files", "docs/*", "update"), Claim("files", "*", "read"))])
def test_an_approval_names_exactly_the_authority_set(claims):
    plan = frozen(PLAN)
    with refused("digest_mismatch", "authoritySet"):
        approve(plan, replace(approval(plan), authority_set=claims), "ada", CATALOGUE)


def test_a_tool_redefined_since_the_freeze_stops_approval_and_run():
    plan = approved(PLAN)
    with refused("catalogue_changed"):
        approve(frozen(PLAN), approval(plan), "ada", REDEFINED)
    with refused("catalogue_changed"):
        plan_rules.reserve_run(plan, "r1", PlanInvocation("p1", plan.digest, {}), REDEFINED, NOW)


def test_a_rejection_is_public_and_its_reason_and_the_plan_are_not():
    events = plan_rules.create(None, "p1", PLAN.origin) + plan_rules.edit(PLAN, EDIT, "agent", NOW)
    plan = after(None, events)
    events += plan_rules.freeze(plan, FreezePlan("p1"), validated(plan))
    plan = after(None, events)
    events += review.reject(plan, RejectPlan("p1", plan.digest, "not docs/b"), "ada")
    whole, seen = after(None, events), after(None, map(public, events))
    assert (whole.state, whole.review.disposition, whole.review_reason) == (
        "editable",
        "rejected",
        "not docs/b",
    )
    assert (seen.state, seen.revision, seen.review) == (whole.state, whole.revision, whole.review)
    assert b"docs/" not in encode(list(map(public, events)))


def test_a_transition_with_the_wrong_digest_is_refused():
    with refused("digest_mismatch"):
        plan_rules.unfreeze(frozen(PLAN), UnfreezePlan("p1", "0" * 64))


def test_a_plan_has_one_run_and_is_final_from_then_on():
    plan = PlanRun(PLAN).plan
    assert reserve(plan, "r1") == []
    with refused("run_already_claimed", "r1"):
        reserve(plan, "r2")
    with refused("illegal_transition"):
        unfrozen(plan)


def test_only_the_approved_digest_runs():
    with refused("not_executable"):
        reserve(frozen(PLAN))
    with refused("digest_mismatch"):
        reserve(approved(PLAN), digest="0" * 64)


@pytest.mark.parametrize("values", [{}, {"path": 1}, {"path": "a", "more": 1}])
def test_bad_input_does_not_use_up_the_run(values):
    with refused("invalid_input"):
        reserve(approved(draft(ASKS_PATH)), **values)


def test_input_with_thousands_of_undeclared_fields_gets_a_short_error():
    with pytest.raises(Refusal, match="k0 is not declared") as raised:
        reserve(approved(draft(ASKS_PATH)), **{f"k{n}": 1 for n in range(40_000)})
    assert len(raised.value.message) < 1000


def test_undeclared_input_fields_are_refused_at_every_depth():
    plan = approved(draft(Node("start", "entry", {"input": [{"path": "a.b.c", "type": "json"}]})))
    assert reserve(plan, a={"b": {"c": {"any": 1}}})
    with refused("invalid_input", "a.b.d is not declared$"):
        reserve(plan, a={"b": {"c": 1, "d": 1}})


def test_removing_a_node_keeps_an_edge_that_reuses_the_id_of_one_of_its_old_edges():
    moved = Edge("a-b", "start", "b")
    plan = edited(draft(call("a"), call("b")), RemoveEdge("a-b"), AddEdge(moved), RemoveNode("a"))
    assert (validated(plan).content.graph.edges, validated(plan).issues) == ((moved,), ())


def test_an_earlier_revision_keeps_its_digest_after_an_edit():
    plan = edited(PLAN, CHANGE)
    assert validate_plan(plan, CATALOGUE, CHECKS, PLAN.revision).digest == validated(PLAN).digest
    with refused("unknown_revision"):
        validate_plan(plan, CATALOGUE, CHECKS, plan.revision + 1)


def test_a_clone_starts_afresh_and_remembers_its_parent():
    parent = PlanRun(PLAN).plan
    origin = origins.origin_of_clone(ClonePlan("p2", "p1"), parent, CATALOGUE, {"w"})
    clone = after(None, plan_rules.create(None, "p2", origin))
    assert (clone.state, clone.review, clone.run_id) == ("editable", None, None)
    assert (clone.lineage.digest, clone.lineage.completed_at_clone) == (parent.digest, ("w",))
    assert frozen(clone).digest != parent.digest
    with refused("source_missing"):
        origins.origin_of_clone(ClonePlan("p2", "p0"), None, CATALOGUE)


def test_a_plan_file_is_yaml_or_json():
    text = b"planId: p1\ntarget: {tenantId: no, workspace: w}\nnodes: [{id: start, kind: entry}]"
    request = parse_file(text, CreatePlan)
    assert (request.target.tenant_id, request.nodes) == ("no", (ENTRY,))
    assert parse_file(encode(request), CreatePlan) == request


@pytest.mark.parametrize("text", [b"a: &a [*a]", b"a: .nan", b"a: 2027-01-01", b"a: [", b"\xff", b"[" * 3000])
def test_a_bad_file_is_refused(text):
    with refused("invalid_request", "the (file|YAML)"):
        parse_file(text, CreatePlan)


def test_a_yaml_alias_is_refused_before_it_can_expand():
    with refused("invalid_request", "the YAML uses an alias"):
        parse_file(b"a: &a [x, x]\nb: [*a, *a]", CreatePlan)


PARAM = {"$param": "path"}
FREE, BOUNDED = Field("path", "string"), Field("path", "string", max_bytes=8)
CLEAN = call("clean", "clean", {"path": PARAM}, declassifies=["path"])


def with_template(param, *nodes, safe=(), wiring=None):
    wiring = wiring or " ".join(f"{a.id}>{b.id}" for a, b in zip((ENTRY, *nodes), nodes, strict=False))
    template = Template("t", "A test.", (ENTRY, *nodes), tuple(edges(wiring)), (param,), safe)
    [event] = catalogue.update(CATALOGUE, UpdateCatalogue(templates=(template,)), CHECKS)
    return catalogue.evolve(CATALOGUE, event, NOW)


def instance(offered, **args):
    origin = origins.origin_of_template(InstantiatePlan("p1", TARGET, "t", args), offered, "agent", NOW)
    return after(None, plan_rules.create(None, "p1", origin))


@pytest.mark.parametrize(
    ("param", "safe"), [(Field("path", "enum", values=("docs/a",)), ()), (BOUNDED, ("path",))]
)
def test_an_enum_or_a_bounded_safe_parameter_reaches_a_call(param, safe):
    offered = with_template(param, write("w", PARAM), safe=safe)
    assert PlanRun(instance(offered, path="docs/a")).step("w").task.args == {"path": "docs/a"}
    with refused("invalid_args"):
        instance(offered, path="docs/other")


def test_any_other_parameter_reaches_a_call_as_the_sanitisers_output():
    run = PlanRun(instance(with_template(FREE, CLEAN, write("w", PARAM)), path="../a"))
    assert run.step("clean").task.args == {"path": "../a"}
    assert run.answer("clean", {"path": "docs/a", "raw": "../a"}).step("w").task.args == {"path": "docs/a"}


@pytest.mark.parametrize(
    ("nodes", "options"),
    [
        ([write("w", PARAM)], {"safe": ("path",)}),
        ([reason("r", PARAM), write("w", ref("r", "path"))], {}),
        ([CLEAN, write("w", ref("clean", "raw"))], {}),
        ([CLEAN, write("w", PARAM)], {"wiring": "start>clean clean>w start>w"}),
        ([write("w", "docs/a", scope=PARAM)], {}),
    ],
)
def test_a_template_cannot_pass_an_untrusted_parameter_to_a_call(nodes, options):
    with refused("param_not_declassified"):
        with_template(FREE, *nodes, **options)


def test_unknown_parameters_tools_templates_and_outputs_are_refused():
    with refused("unknown_param"):
        with_template(FREE, reason("r", {"$param": "ghost"}))
    with refused("unknown_tool"):
        with_template(FREE, call("a", "ghost"))
    with refused("unknown_template"):
        instance(CATALOGUE)
    with refused("invalid_tool"):
        catalogue.update(CATALOGUE, UpdateCatalogue(tools=(Tool("t", declassifies=("x",)),)), CHECKS)
