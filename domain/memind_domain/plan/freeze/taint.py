"""Taint analysis: keeps untrusted data out of the arguments of calls, and out of agents' instructions."""

from collections.abc import Iterable

from msgspec import to_builtins

from memind_domain.plan.freeze.draft import Draft, advice, dotted
from memind_domain.plan.freeze.outputs import ERROR_CODE, ERROR_FIELDS, outcomes
from memind_domain.plan.paths import within
from memind_domain.plan.quoting import choices, quote, quote_name
from memind_domain.plan.references import Location, describe_reference
from memind_schemas.plan.definitions import Agent, Branch, Call, Reference, Select, Validate


def check_taint(draft: Draft, also_tainted: Iterable[str] = ()) -> None:
    """Report each argument or instruction that carries untrusted data. Taint follows data flow, not control flow."""
    origins = {node: node for node in (*draft.topology.entries, *also_tainted)}
    for node in draft.topology.order:
        tainted = [read for read in draft.reads.get(node, ()) if _is_tainted(draft, node, read[1], origins)]
        tool = draft.tool_of(node)
        if tainted:
            origins[node] = origins[tainted[0][1].node]
        elif (tool and tool.untrusted) or isinstance(draft.definitions.get(node), Agent):
            origins[node] = node
        elif isinstance(draft.definitions.get(node), Branch | Select):
            origins[node] = node  # Its error may quote anything that its predicate read.
        if draft.topology.nodes[node].kind in ("call", "agent") and not _declassified(draft, node):
            for location, reference in tainted:
                if draft.has_too_many_issues:
                    return
                message = (
                    f"{dotted(location)}: {describe_reference(reference)} carries untrusted data from "
                    f"{quote_name(origins[reference.node])}; {_remedy(draft, node, location, reference)}"
                )
                draft.error("tainted_call_arg", message, node)


def _declassified(draft: Draft, node: str) -> list[str]:
    """The output paths that both the call and its tool's catalogue entry list as declassified."""
    call, tool = draft.definitions.get(node), draft.tool_of(node)
    if not isinstance(call, Call) or tool is None:
        return []
    return [path for path in call.declassifies if path in tool.declassifies]


def _is_tainted(draft: Draft, reader: str, reference: Reference, origins: dict[str, str]) -> bool:
    node, path = reference.node, reference.path
    if node not in origins:
        return False
    ended = outcomes(draft, node, reader)
    reads_error = path is None or any(field.holds(path) for field in ERROR_FIELDS)
    if ended.failed and reads_error and path != ERROR_CODE:
        return True  # Nothing declassifies an error's message, which may quote the value that was refused.
    if not ended.succeeded or isinstance(draft.definitions.get(node), Validate | Branch | Select):
        return False
    return path is None or not any(within(path, clean) for clean in _declassified(draft, node))


def _remedy(draft: Draft, node: str, location: Location, reference: Reference) -> str:
    if (tool := draft.tool_of(node)) and tool.declassifies:
        return f"{tool.name} is a sanitiser, so {advice('declassifies', tool.declassifies)}"
    if (node, location) in draft.item_reads:
        reader, source = "`forEach.in`", draft.lists[node]
    else:
        reader, source = ("this argument" if location[0] == "args" else "the instruction"), reference
    example = {
        "source": {"$ref": to_builtins(source)},
        "fields": {"value": {"pattern": "[A-Za-z0-9_ ]{1,100}"}},
    }
    remedy = (
        f"put a node of kind validate before this one, such as {quote(example)}, and have {reader} refer to its "
        '`value`, with `select` "all" for a list. To check records, list their fields in place of `value`. '
        "Choose the narrowest `pattern`, `enum`, `under` (a folder), "
        "`maxLength`, `minimum` or `maximum` that fits"
    )
    if sanitisers := [name for name, other in draft.tools.items() if other.declassifies]:
        remedy += f". Or pass it through a call that sets `declassifies`, to one of {choices(sanitisers)}"
    return remedy
