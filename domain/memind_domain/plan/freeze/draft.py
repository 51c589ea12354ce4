"""The working state that all the freeze checks share."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import msgspec

from memind_domain.plan import predicates
from memind_domain.plan.forms import form_of
from memind_domain.plan.quoting import choices, quote, quote_name
from memind_domain.plan.references import (
    Location,
    is_reference,
    parse_reference,
    path_of,
    reference_to_element,
    references_in,
)
from memind_domain.plan.topology import Topology
from memind_schemas.base import Request
from memind_schemas.plan.catalogue import Tool
from memind_schemas.plan.definitions import (
    DEFINITIONS,
    ITEM,
    Agent,
    Call,
    Definition,
    ForEach,
    Reason,
    Reference,
    Transform,
    Validate,
)
from memind_schemas.plan.graph import Graph, Node
from memind_schemas.plan.issues import Issue, IssueCode
from memind_schemas.plan.values import Json, JsonObject, json_problem

MAX_ISSUES = 1000
"""More issues would not fit in a reply, and would take minutes to format."""

_PLACEHOLDER = "lorem ipsum"


@dataclass(frozen=True)
class LibraryChecks:
    """The checks that need third-party libraries, which the caller supplies so that the domain stays pure.

    Each returns what is wrong, or nothing.
    """

    tool_schema: Callable[[JsonObject], str | None]
    answer_schema: Callable[[JsonObject], str | None]
    """Checks a reason node's output schema. A plan's author wrote it, so it is untrusted."""
    arguments: Callable[[JsonObject, JsonObject], Iterable[tuple[Location, str]]]
    """Checks a call's arguments against a schema, ignoring references. Yields each violation with its location."""
    verb_arguments: Callable[[Request], str | None]
    scripts: Mapping[str, Callable[[str], str | None]]
    """The syntax check of each enabled script cell, by name."""
    script_fields: Callable[[str, str], Iterable[tuple[str, str]]]
    """Given a cell and a valid source, the node and field of each read that is written out in full."""
    structured: bool
    models: tuple[str, ...]
    """Those that reason nodes may ask. Empty if any may be."""

    @property
    def cells(self) -> list[str]:
        return [*self.scripts, predicates.STRUCTURED] if self.structured else [*self.scripts]


class Draft:
    """A plan's graph during validation: its parsed definitions, and the issues found so far."""

    def __init__(self, graph: Graph, tools: Mapping[str, Tool], *, legacy: bool = False) -> None:
        self.graph = graph
        self.is_legacy = legacy
        self.tools = tools
        self.topology = Topology(graph.nodes, graph.edges)
        self.issues: list[Issue] = []
        self.has_too_many_issues = False
        """True once `MAX_ISSUES` is passed. Later errors are dropped, so checks can stop early."""
        self.definitions: dict[str, Definition] = {}
        """By node. Malformed definitions are left out."""
        self.reads: dict[str, list[tuple[Location, Reference]]] = {}
        """By node, the references that bring data into it. Taint follows these."""
        self.lists: dict[str, Reference] = {}
        """By node, the list of its `forEach`. It decides only how often the call is made, so it does not taint."""
        self.item_reads: set[tuple[str, Location]] = set()
        """The entries of `reads` that were written as references to `$item`."""
        for node in graph.nodes:
            self._parse(node)

    def error(self, code: IssueCode, message: str, node: str | None = None, edge: str | None = None) -> None:
        if len(self.issues) < MAX_ISSUES:
            self.issues.append(Issue(code, "error", message, node, edge))
        elif not self.has_too_many_issues:
            self.has_too_many_issues = True
            rest = f"it has over {MAX_ISSUES} issues; fix these to see the rest"
            self.issues.append(Issue("bound_exceeded", "error", rest))

    def warn(self, code: IssueCode, message: str, node: str | None = None) -> None:
        if len(self.issues) < MAX_ISSUES:
            self.issues.append(Issue(code, "warning", message, node))

    def tool_of(self, node: str) -> Tool | None:
        definition = self.definitions.get(node)
        return self.tools.get(definition.tool) if isinstance(definition, Call) else None

    def reads_artifact(self, node: str) -> bool:
        definition = self.definitions.get(node)
        return isinstance(definition, Transform) and definition.format is None

    def _parse(self, node: Node) -> None:
        if problem := json_problem(node.definition):
            self.error("unencodable_value", f"the definition {problem}", node.id)
            return
        if _has_placeholder(node.definition):
            self.error("scaffold_placeholder", f'replace "{_PLACEHOLDER}" with the real value', node.id)
        try:
            definition = self.definitions[node.id] = msgspec.convert(node.definition, DEFINITIONS[node.kind])
        except msgspec.ValidationError:
            for problem in _problems(node):
                self.error("invalid_definition", problem, node.id)
            return
        match definition:
            case Call():
                self.reads[node.id] = self._references(node.id, "args", definition.args)
                if definition.for_each:
                    self._parse_list(node.id, definition.for_each)
                    self._replace_item_reads(node.id)
            case Agent():
                self.reads[node.id] = self._references(node.id, "instruction", definition.instruction)
            case Reason():
                self.reads[node.id] = self._references(node.id, "prompt", definition.prompt)
            case Transform():
                self.reads[node.id] = [(("source",), definition.source.reference)]
            case Validate():
                self.reads[node.id] = self._references(node.id, "source", definition.source)

    def _references(self, node: str, field: str, value: object) -> list[tuple[Location, Reference]]:
        """The references in one field of a definition. A malformed one is reported, and left out."""
        found = []
        for location, written in references_in(value, (field,)):
            try:
                found.append((location, parse_reference(written, legacy=self.is_legacy)))
            except msgspec.ValidationError as error:
                problem = _explain(error, Reference)
                self.error("invalid_reference", f"{dotted(location)}: {problem}", node)
        return found

    def _parse_list(self, node: str, for_each: ForEach) -> None:
        references = self._references(node, "forEach.in", for_each.elements)
        if is_reference(for_each.elements):
            self.lists.update((node, source) for _, source in references)
        elif references or not isinstance(for_each.elements, list):
            self.error("invalid_definition", "forEach.in: write one reference, or a list of literals", node)
        elif (count := len(for_each.elements)) > for_each.max_items:
            message = f"forEach.in has {count} elements; {advice('forEach.maxItems', count)}"
            self.error("bound_exceeded", message, node)

    def _replace_item_reads(self, node: str) -> None:
        """Replace each read of `$item` with a read of the list's source, so that every check applies to it."""
        source = self.lists.get(node)
        reads, self.reads[node] = self.reads[node], []
        for location, reference in reads:
            if reference.node != ITEM:
                self.reads[node].append((location, reference))
            elif reference != Reference(ITEM, path=reference.path):
                self.error("invalid_reference", f"{dotted(location)}: {ITEM} takes only a `path`", node)
            elif source:
                self.item_reads.add((node, location))
                self.reads[node].append((location, reference_to_element(source, reference.path)))


def advice(key: str | Location, value: Json) -> str:
    """Tell the author which key of a node's definition to set, and to what."""
    path = key if isinstance(key, str) else path_of(key)
    return f"set `{quote(path)[1:-1]}` to {quote(value)}"


def dotted(location: Location) -> str:
    """Format a location as a dotted path, for a message."""
    return quote_name(path_of(location))


def _has_placeholder(value: Json) -> bool:
    if isinstance(value, dict | list | tuple):
        return any(map(_has_placeholder, value.values() if isinstance(value, dict) else value))
    return bool(value == _PLACEHOLDER)


def _problems(node: Node) -> Iterable[str]:
    """Everything wrong with a definition. msgspec stops at the first problem, so each field is converted alone."""
    fields = {field.encode_name: field for field in msgspec.structs.fields(DEFINITIONS[node.kind])}
    for name in sorted(node.definition.keys() - fields.keys()):
        yield f"a {node.kind} has no {quote_name(name)}; its fields are {choices(fields)}"
    for name, field in fields.items():
        if name in node.definition:
            try:
                msgspec.convert(node.definition[name], field.type)
            except msgspec.ValidationError as error:
                yield f"{name}: {_explain(error, field.type)}"
        elif field.required:
            yield f"a {node.kind} needs `{name}`; it is {form_of(field.type)}"


def _explain(error: msgspec.ValidationError, expected: object) -> str:
    return f"{quote(str(error))}; write {form_of(expected)}"
