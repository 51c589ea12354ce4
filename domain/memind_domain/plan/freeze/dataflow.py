"""Checks that every reference names an output that will exist when it is read."""

from collections.abc import Iterator
from contextlib import suppress

from memind_domain.plan import predicates
from memind_domain.plan.freeze.draft import Draft, dotted
from memind_domain.plan.paths import within
from memind_domain.plan.quoting import choices, quote, quote_name
from memind_domain.plan.references import Location
from memind_domain.plan.routes import Routes
from memind_schemas.plan.definitions import Branch, Call, Entry, Join, Reason, Reference, Select, Transform
from memind_schemas.plan.issues import IssueCode

Problems = Iterator[tuple[IssueCode, str]]

MAX_REFERENCES = 4096
MAX_FIELDS = 256


def check_references(draft: Draft) -> None:
    reads = list(_reads(draft))
    if exceeded := list(_exceeded_limits(draft, len(reads))):  # These limits bound the work below.
        for node, message in exceeded:
            draft.error("bound_exceeded", message, node)
        return
    routes = Routes(draft.topology)
    for node, location, reference in reads:
        if draft.has_too_many_issues:
            return
        for code, message in _problems(draft, routes, node, reference):
            draft.error(code, f"{dotted(location)}: {message}", node)


def _reads(draft: Draft) -> Iterator[tuple[str, Location, Reference]]:
    for node, definition in draft.definitions.items():
        if isinstance(definition, Branch | Select):
            yield from ((node, ("predicate",), subject) for subject in _subjects(definition))
        else:
            yield from ((node, location, reference) for location, reference in draft.reads.get(node, ()))


def _exceeded_limits(draft: Draft, references: int) -> Iterator[tuple[str | None, str]]:
    if references > MAX_REFERENCES:
        yield None, f"it has {references} references and tests; split it into plans of {MAX_REFERENCES}"
    for node in draft.definitions:
        declared = _declared_paths(draft, node)
        if len(declared) > MAX_FIELDS or len(set(declared)) < len(declared):
            yield node, f"declare each field once, and at most {MAX_FIELDS} of them"


def _subjects(definition: Branch | Select) -> Iterator[Reference]:
    if definition.evaluator == predicates.STRUCTURED:
        with suppress(ValueError):  # `check_nodes` reports a malformed predicate.
            for predicate in predicates.parse_cases(definition).values():
                yield from predicates.subjects(predicate)


def _problems(draft: Draft, routes: Routes, reader: str, reference: Reference) -> Problems:
    topology, target = draft.topology, reference.node
    if target not in topology.nodes:
        yield (
            "missing_reference",
            f"there is no node {quote_name(target)}; use {choices(topology.ancestors(reader))}",
        )
        return
    if reader in topology.reachable and not topology.precedes(target, reader):
        earlier = choices(topology.ancestors(reader))
        yield (
            "reference_not_ancestor",
            f"{quote_name(target)} does not run first; connect it, or use {earlier}",
        )

    kind = topology.nodes[reader].kind
    if reference.branch_id is not None:
        if not routes.leads_to(target, reference.branch_id):
            yield (
                "unknown_branch",
                f"that is no route to {quote_name(target)}; one is {quote(routes.example(target))}",
            )
    elif topology.paths[target] > 1 and kind not in ("branch", "select"):
        example = quote(routes.example(target))
        yield (
            "ambiguous_reference",
            f"several paths reach {quote_name(target)}; set branchId, such as {example}",
        )
    if kind != "transform":
        yield from _item_problems(draft, reference)


def _item_problems(draft: Draft, reference: Reference) -> Problems:
    target, path = reference.node, reference.path
    tool = draft.tool_of(target)
    if draft.topology.nodes[target].kind in ("branch", "select"):
        yield "reference_without_output", f"{quote_name(target)} only chooses edges; refer to an earlier node"
    elif tool and tool.returns == "artifact":
        yield (
            "reference_without_output",
            f"{quote_name(target)} returns an artifact; read it through a transform",
        )
    if reference.select in ("first", "last") and draft.topology.is_or_follows_join(target):
        yield (
            "first_last_across_join",
            f'{quote_name(target)} is or follows a join; select "all" or {{"index": n}}',
        )
    declared = _declared_paths(draft, target)
    if path is not None and declared and not any(within(path, at) or within(at, path) for at in declared):
        yield (
            "undeclared_field",
            f"{quote_name(target)} declares no {quote_name(path)}; use one of {choices(declared)}",
        )


def _declared_paths(draft: Draft, node: str) -> list[str]:
    match draft.definitions.get(node):
        case Entry(input=fields) | Transform(output=fields):
            return [field.path for field in fields]
        case Call(output=fields):
            tool = draft.tool_of(node)
            return [field.path for field in fields or (tool.outputs if tool else ())]
        case Reason(output_schema={"properties": dict(properties)}):
            return list(properties)
        case Join():
            return ["via", "from", "branch"]
    return []
