"""Fills in a template's parameters, and keeps untrusted ones from reaching a call without being declassified."""

from collections.abc import Mapping

from msgspec import to_builtins
from msgspec.structs import replace

from memind_domain.plan.fields import strict_violations
from memind_domain.plan.freeze.draft import Draft, dotted
from memind_domain.plan.freeze.taint import check_taint
from memind_domain.plan.paths import assign, lookup
from memind_domain.plan.quoting import choices, quote, quote_name
from memind_domain.plan.references import Location
from memind_domain.plan.topology import Topology
from memind_schemas.errors import Refusal
from memind_schemas.plan.catalogue import Template, Tool
from memind_schemas.plan.definitions import OWN_ROUTE, Field, Index, Reference
from memind_schemas.plan.graph import Graph, Node, Target
from memind_schemas.plan.issues import PlanRefusal
from memind_schemas.plan.values import Json, JsonObject, json_problem

_SAMPLES: dict[str, Json] = {"string": "", "number": 0, "boolean": False}
_MAY_READ_UNSAFE = ("prompt", "predicate", "steps", "source")


def check_template(template: Template, tools: Mapping[str, Tool]) -> None:
    names = {node.id for node in template.nodes}
    if len(names) < len(template.nodes) or any({edge.source, edge.to} - names for edge in template.edges):
        raise Refusal("invalid_request", f"{template.id}: give each node its own id, and each edge two nodes")
    sample: JsonObject = {}
    for param in template.params:
        if param.type == "json":
            raise Refusal(
                "invalid_request", f"{template.id}: give {quote_name(param.path)} a type other than json"
            )
        sample = assign(sample, param.path, param.values[0] if param.values else _SAMPLES[param.type])
    if unknown := set(template.safe) - {param.path for param in template.params}:
        raise PlanRefusal("unknown_param", f"{template.id}: `safe` names {choices(unknown)}; declare that")
    instantiate(template, sample, tools)


def instantiate(template: Template, args: JsonObject, tools: Mapping[str, Tool]) -> list[Node]:
    problem = json_problem(args)
    if problems := [f"args {problem}"] if problem else strict_violations(args, template.params):
        raise PlanRefusal("invalid_args", "; ".join(problems))
    filler = _ParameterFiller(template, args, tools)
    nodes = [replace(node, definition=filler.fill(node, node.definition, ())) for node in template.nodes]

    # In the created plan a parameter looks like any other literal, so its taint must be checked now.
    draft = Draft(Graph(Target("", ""), tuple(nodes), template.edges), tools)
    for node in nodes:
        if node.kind == "call" and (name := node.definition.get("tool")) not in list(tools):
            raise PlanRefusal(
                "unknown_tool", f"{template.id} calls {quote(name)}; use one of {choices(tools)}"
            )
    check_taint(draft, also_tainted=filler.tainted)
    for issue in draft.issues:
        where = f"{template.id}, node {quote_name(issue.node or '')}: {issue.message}"
        if issue.code == "tainted_call_arg":
            raise PlanRefusal("param_not_declassified", where)
        if issue.code != "scaffold_placeholder":  # Taint cannot be followed through a malformed node.
            raise Refusal("invalid_request", where)
    return nodes


class _ParameterFiller:
    """Replaces each `{"$param": ...}` with its value, or with a reference to the node that declassifies it."""

    def __init__(self, template: Template, args: JsonObject, tools: Mapping[str, Tool]) -> None:
        self.template = template
        self.args = args
        self.tools = tools
        self.params = {param.path: param for param in template.params}
        self.topology = Topology(template.nodes, template.edges)
        self.tainted: list[str] = []
        """The nodes that received an unsafe parameter directly."""

    def fill(self, node: Node, value: Json, location: Location) -> Json:
        match value:
            case {"$param": str(path)} if len(value) == 1 and location:
                return self._value_for(node, path, location)
            case dict():
                return {key: self.fill(node, member, (*location, key)) for key, member in value.items()}
            case list():
                return [self.fill(node, member, (*location, index)) for index, member in enumerate(value)]
        return value

    def _value_for(self, node: Node, path: str, location: Location) -> Json:
        where = f"{self.template.id}, node {quote_name(node.id)}, {dotted(location)}"
        if path not in self.params:
            raise PlanRefusal("unknown_param", f"{where}: use one of {choices(self.params)}")
        if self._is_safe(self.params[path]):
            return lookup(self.args, path)
        if "$ref" not in location:
            if location[0] in ("args", "instruction") and (sanitiser := self._sanitiser_of(path, node)):
                return self._output_of(sanitiser, path)
            if location[0] in _MAY_READ_UNSAFE or (location[0] == "args" and self._declassified_by(node)):
                self.tainted.append(node.id)
                return lookup(self.args, path)
        fix = (
            "make it an enum, bound it and list it in `safe`, or on every route put a sanitiser or a validate "
            "node before this one, with a field of its name"
        )
        raise PlanRefusal("param_not_declassified", f"{where}: {quote_name(path)} cannot go here; {fix}")

    def _is_safe(self, param: Field) -> bool:
        bounded = param.type != "string" or param.max_bytes is not None
        return param.type == "enum" or (bounded and param.path in self.template.safe)

    def _declassified_by(self, node: Node) -> list[str]:
        match node.definition:
            case {"tool": str(name), "declassifies": [*claimed]} if name in self.tools:
                return [path for path in self.tools[name].declassifies if path in claimed]
            case {"fields": dict(fields)} if node.kind == "validate":
                return list(fields)
        return []

    def _sanitiser_of(self, path: str, node: Node) -> str | None:
        earlier = self.topology.dominators(node.id)
        return next(
            (name for name in earlier if path in self._declassified_by(self.topology.nodes[name])), None
        )

    def _output_of(self, sanitiser: str, path: str) -> Json:
        route = None if self.topology.runs_once(sanitiser) else OWN_ROUTE
        return {"$ref": to_builtins(Reference(sanitiser, Index(0), path, route))}
