"""Checks that every reference names an output that will exist when it is read."""

from collections.abc import Iterator
from contextlib import suppress

from memind_domain.plan import predicates
from memind_domain.plan.freeze.draft import Draft, LibraryChecks, advice, dotted
from memind_domain.plan.freeze.outputs import ERROR_FIELDS, has_items, outcomes, output_fields
from memind_domain.plan.quoting import choices, quote, quote_name
from memind_domain.plan.references import Location
from memind_domain.plan.routes import Routes
from memind_schemas.plan.definitions import ITEM, OWN_ROUTE, Branch, Reference, Select
from memind_schemas.plan.issues import IssueCode

Problems = Iterator[tuple[IssueCode, str]]

MAX_REFERENCES = 4096
MAX_FIELDS = 256

_PREDICATE: Location = ("predicate",)


def check_references(draft: Draft, checks: LibraryChecks) -> None:
    reads = list(_reads(draft, checks))
    if exceeded := list(_exceeded_limits(draft, len(reads))):  # These limits bound the work below.
        for node, message in exceeded:
            draft.error("bound_exceeded", message, node)
        return
    routes = Routes(draft.topology)
    # A legacy plan has passed the checks of its own release. What only today's checks find is a warning.
    report = draft.warn if draft.is_legacy else draft.error
    for node, location, reference in reads:
        if draft.has_too_many_issues:
            return
        for code, message in _problems(draft, routes, node, location, reference):
            if not _is_reported_for_list(draft, node, location, code):
                report(code, f"{dotted(location)}: {message}", node)


def _is_reported_for_list(draft: Draft, node: str, location: Location, code: IssueCode) -> bool:
    """A read of `$item` has the problems of its list, which are reported once. Only its field can be its own."""
    if (node, location) not in draft.item_reads:
        return False
    return code != "undeclared_field" or draft.lists[node].path is not None


def _reads(draft: Draft, checks: LibraryChecks) -> Iterator[tuple[str, Location, Reference]]:
    faulty = {issue.node for issue in draft.issues if issue.code in ("unwired_evaluator", "evaluator_error")}
    for node, definition in draft.definitions.items():
        if not isinstance(definition, Branch | Select):
            yield from ((node, location, reference) for location, reference in draft.reads.get(node, ()))
        elif definition.evaluator == predicates.STRUCTURED:
            yield from ((node, _PREDICATE, subject) for subject in _subjects(definition))
        elif node not in faulty and not draft.has_too_many_issues:
            for name, field in sorted(checks.script_fields(definition.evaluator, definition.predicate)):
                if name != "outputs":  # This is jexl's record of outputs by key.
                    yield node, _PREDICATE, Reference(name, "all", field)
    yield from ((node, ("forEach", "in"), reference) for node, reference in draft.lists.items())


def _exceeded_limits(draft: Draft, references: int) -> Iterator[tuple[str | None, str]]:
    if references > MAX_REFERENCES and not draft.is_legacy:
        yield None, f"it has {references} references and tests; split it into plans of {MAX_REFERENCES}"
    for node in draft.definitions:
        declared = [field.path for field in output_fields(draft, node) or ()]
        if len(declared) > MAX_FIELDS or len(set(declared)) < len(declared):
            yield node, f"declare each field once, and at most {MAX_FIELDS} of them"


def _subjects(definition: Branch | Select) -> Iterator[Reference]:
    with suppress(ValueError):  # `check_nodes` reports a malformed predicate.
        for predicate in predicates.parse_cases(definition).values():
            yield from predicates.subjects(predicate)


def _problems(
    draft: Draft, routes: Routes, reader: str, location: Location, reference: Reference
) -> Problems:
    topology, target = draft.topology, reference.node
    if target == ITEM:
        yield "missing_reference", f"{ITEM} can be read only in the `args` of a call that has `forEach`"
        return
    if target not in topology.nodes:
        yield "missing_reference", f"there is no node {quote_name(target)}; {_readable_nodes(draft, reader)}"
        return
    if reader in topology.reachable and not topology.precedes(target, reader):
        may_connect = target != reader and not topology.precedes(reader, target)
        connect = "move this node after it, or " if may_connect else ""
        message = f"{quote_name(target)} does not run first; {connect}{_readable_nodes(draft, reader)}"
        yield "reference_not_ancestor", message

    own_route = advice((*location, "$ref", "branchId"), OWN_ROUTE)
    if reference.branch_id is None:
        if location != _PREDICATE and not topology.runs_once(target):
            yield (
                "ambiguous_reference",
                f"{quote_name(target)} can run more than once; {own_route}, for its run on the same route as this "
                f"one. Or give one route, such as {quote(routes.example(target))}, to find no value on the others",
            )
    elif reference.branch_id != OWN_ROUTE and not routes.leads_to(target, reference.branch_id):
        fix = "write the node's id alone" if location == _PREDICATE else own_route
        example = quote(routes.example(target))
        yield "unknown_branch", f"that is no route to {quote_name(target)}, as {example} is; {fix}"
    if not draft.reads_artifact(reader):
        yield from _item_problems(draft, reader, location, reference)


def _readable_nodes(draft: Draft, reader: str) -> str:
    earlier = [node for node in draft.topology.ancestors(reader) if has_items(draft, node)]
    return f"use one of {choices(earlier)}" if earlier else "connect this node after the one that it reads"


def _item_problems(draft: Draft, reader: str, location: Location, reference: Reference) -> Problems:
    target, name = reference.node, quote_name(reference.node)
    ended, kind = outcomes(draft, target, reader), draft.topology.nodes[target].kind
    if not (ended.failed or has_items(draft, target)):
        if kind == "call":
            fix = "read it through a transform, whose `source` refers to it and which has no `format`"
            if draft.topology.nodes[reader].kind == "transform":
                fix = advice("format", None)
            yield "reference_without_output", f"{name} returns an artifact; {fix}"
        else:
            yield "reference_without_output", f"{name} gives no items; {_readable_nodes(draft, reader)}"
        return
    if kind == "join" and ended.succeeded and reference.select in (None, "first", "last"):
        fix = advice((*location, "$ref", "select"), "all")
        yield "first_last_across_join", f'{name} gives an item for each arm; {fix}, or to {{"index": n}}'

    fields = output_fields(draft, target) if ended.succeeded and has_items(draft, target) else []
    if fields is None or reference.path is None:
        return
    fields = fields + ERROR_FIELDS if ended.failed else fields
    if not any(field.holds(reference.path) for field in fields):
        subject = name if ended.succeeded else f"{name} has failed by the time this node runs, so it"
        if not fields:
            fix = "declare it in the entry's `input`"
        elif len(fields) == 1 and location != _PREDICATE:
            fix = advice((*location, "$ref", "path"), fields[0].path)
        else:
            fix = f"use one of {choices(field.path for field in fields)}"
        yield "undeclared_field", f"{subject} has no field {quote_name(reference.path)}; {fix}"
