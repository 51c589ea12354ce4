"""Builders for the plans and runs that tests start from. Every event is encoded and decoded, as in the log."""

from datetime import UTC, datetime
from itertools import pairwise

import msgspec
from msgspec.structs import replace

from memind_domain.plan import decide as plan_rules
from memind_domain.plan import origins, review, state
from memind_domain.plan.authority import unknown_effects
from memind_domain.plan.catalogue import Catalogue
from memind_domain.plan.execution import decide as execution_rules
from memind_domain.plan.execution import state as execution
from memind_domain.plan.freeze.validation import validate_plan
from memind_domain.plan.views.prose import lines
from memind_orchestrator.evaluators.checks import freeze_checks
from memind_schemas.execution import PlanInvocation
from memind_schemas.plan.authority import Claim
from memind_schemas.plan.catalogue import Tool
from memind_schemas.plan.cells import Cells
from memind_schemas.plan.definitions import Field
from memind_schemas.plan.graph import Edge, Node, Target
from memind_schemas.plan.ops import Edit
from memind_schemas.plan.requests import ApprovePlan, CreatePlan, EditPlan, FreezePlan, ResolveCall
from memind_schemas.plan.steps import StepFailed, StepSucceeded

NOW = datetime(2027, 1, 1, tzinfo=UTC)
TARGET = Target("t1", "site-a", "a-model")
CELLS = Cells(frozenset({"structured", "jexl", "lua"}))
CHECKS = freeze_checks(CELLS)
PATH = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
TOOLS = (
    Tool("echo", returns="json", replay_safe=True),
    Tool("say"),
    Tool("write", arguments=PATH, authority=(Claim("files", "{path}", "update"),)),
    Tool("browse", returns="json", untrusted=True),
    Tool(
        "clean",
        returns="json",
        outputs=(Field("path", "string"), Field("raw", "string")),
        declassifies=("path",),
    ),
    Tool("load", returns="artifact", artifact_format="json"),
    Tool("photo", returns="media"),
)
CATALOGUE = Catalogue({tool.name: tool for tool in TOOLS})
ENTRY = Node("start", "entry")
ASKS_PATH = Node("start", "entry", {"input": [{"path": "path", "type": "string"}]})
BROKEN = StepFailed("tool_error", "it broke")


def ref(node, path=None, **more):
    return {"$ref": {"node": node, **({"path": path} if path else {}), **more}}


def call(name, tool="echo", args=None, **more):
    return Node(
        name,
        "call",
        {"tool": tool, "args": args or {}, "replaySafe": False, "onIndeterminate": "halt", **more},
    )


def write(name, path, scope="docs/*", **more):
    return call(
        name,
        "write",
        {"path": path},
        authority=[{"capability": "files", "scope": scope, "verb": "update"}],
        **more,
    )


def agent(name, instruction="Mend the test.", **more):
    return Node(name, "agent", {"executor": "aider", "instruction": instruction, **more})


def reason(name, *prompt, **more):
    return Node(name, "reason", {"prompt": list(prompt), "outputSchema": {"type": "object"}, **more})


def transform(name, source, *steps, emit="rows"):
    steps = [{"name": f"artifact_{verb}", "args": args} for verb, args in steps]
    return Node(name, "transform", {"source": ref(source), "steps": steps, "emit": {"as": emit}})


def validate(name, source, on_invalid="fail", /, **fields):
    return Node(name, "validate", {"source": source, "fields": fields, "onInvalid": on_invalid})


def branch(name, predicate, evaluator="structured"):
    return Node(name, "branch", {"evaluator": evaluator, "predicate": predicate})


def select(name, **cases):
    return Node(name, "select", {"evaluator": "structured", "predicate": cases, "cases": list(cases)})


def join(name):
    return Node(name, "join")


def edges(wiring):
    """`a>b b>c:error` makes the edges `a-b` and `b-c`."""
    for link in wiring.split():
        ends, _, handle = link.partition(":")
        yield Edge(ends.replace(">", "-"), *ends.split(">"), handle or "always")


def stored(event):
    return msgspec.json.decode(msgspec.json.encode(event), type=type(event))


def public(event):
    return replace(event, private=msgspec.UNSET) if hasattr(event, "private") else event


def after(plan, events):
    for event in events:
        plan = state.evolve(plan, stored(event), NOW)
    return plan


def draft(*nodes, wiring=None, bounds=None, target=TARGET):
    """An editable plan. It gets an entry node if it has none, and without `wiring` its nodes form a chain."""
    nodes = nodes if any(node.kind == "entry" for node in nodes) else (ENTRY, *nodes)
    if wiring is None:
        wiring = " ".join(f"{one.id}>{other.id}" for one, other in pairwise(nodes))
    return created(CreatePlan("p1", target, None, nodes, tuple(edges(wiring)), bounds))


def created(request):
    return after(
        None, plan_rules.create(None, request.plan_id, origins.origin_of_request(request, "agent", NOW))
    )


def edited(plan, *changes):
    edits = tuple(Edit(f"op{plan.revision + index}", change) for index, change in enumerate(changes))
    return after(plan, plan_rules.edit(plan, EditPlan(plan.id, edits), "agent", NOW))


def validated(plan):
    return validate_plan(plan, CATALOGUE, CHECKS)


def frozen(plan, catalogue=CATALOGUE):
    validation = validate_plan(plan, catalogue, CHECKS)
    assert validation.passed, validation.issues
    return after(plan, plan_rules.freeze(plan, FreezePlan(plan.id), validation))


def approval(plan, **more):
    unknown = unknown_effects(plan.frozen.content)
    return ApprovePlan(plan.id, plan.digest, plan.frozen.authority_set, unknown_effects=unknown, **more)


def approve(plan, request, reviewer="ada", catalogue=CATALOGUE, now=NOW, **policy):
    return review.approve(plan, request, reviewer, catalogue, review.ReviewPolicy(**policy), now)


def approved(plan, catalogue=CATALOGUE):
    plan = frozen(plan, catalogue)
    return after(plan, approve(plan, approval(plan), catalogue=catalogue))


class PlanRun:
    """A plan's run, in which the test plays the engine and the workers."""

    def __init__(self, plan, catalogue=CATALOGUE, **values):
        plan = approved(plan, catalogue)
        invocation = PlanInvocation(plan.id, plan.digest, values)
        self.plan = after(plan, plan_rules.reserve_run(plan, "r1", invocation, catalogue, NOW))
        self.state, self.events, self.running_steps, self.dispatched = None, [], [], []
        self.apply(execution_rules.start("r1", invocation, plan.frozen.content))

    def apply(self, effects):
        for event in effects.events:
            self.state = execution.evolve(self.state, stored(event), NOW)
        self.events += effects.events
        self.running_steps += effects.steps
        self.dispatched += [step.node for step in effects.steps]
        return self

    def step(self, node):
        return next(step for step in self.running_steps if step.node == node)

    def report(self, step, outcome):
        self.running_steps.remove(step)
        return self.apply(execution_rules.report(self.state, step.frame, step.attempt, outcome))

    def end(self, node, outcome):
        return self.report(self.step(node), outcome)

    def answer(self, node, value):
        return self.end(node, StepSucceeded(value))

    def finish(self):
        while self.running_steps:
            self.answer(self.running_steps[0].node, "done")
        return self

    def resume(self):
        return self.apply(execution_rules.resume(self.state))

    def resolve(self, resolution):
        blocked = self.snapshot.blocked[0]
        request = ResolveCall("r1", blocked.frame, blocked.attempt, resolution, "checked")
        return self.apply(execution_rules.resolve(self.state, request, "ada"))

    @property
    def snapshot(self):
        return execution.snapshot(self.state)

    @property
    def outputs(self):
        return {frame.key: frame.output for frame in self.state.frames.values() if frame.output}

    @property
    def history(self):
        return "\n".join(lines(validated(self.plan), "operator", self.state))

    @property
    def status_and_cause(self):
        return self.state.status, self.state.cause
