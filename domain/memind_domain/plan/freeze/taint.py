"""Taint analysis: keeps untrusted data out of the arguments of calls."""

from collections.abc import Iterable

from memind_domain.plan.freeze.draft import Draft, dotted
from memind_domain.plan.paths import within
from memind_domain.plan.quoting import choices, quote_name
from memind_domain.plan.references import describe_reference
from memind_schemas.plan.definitions import Call, Reference


def check_taint(draft: Draft, also_tainted: Iterable[str] = ()) -> None:
    """Report each call argument that carries untrusted data. Taint follows data flow, not control flow."""
    origins = {node: node for node in (*draft.topology.entries, *also_tainted)}
    for node in draft.topology.order:
        tainted = [read for read in draft.reads.get(node, ()) if _is_tainted(draft, read[1], origins)]
        tool = draft.tool_of(node)
        if tainted:
            origins[node] = origins[tainted[0][1].node]
        elif tool and tool.untrusted:
            origins[node] = node
        if draft.topology.nodes[node].kind == "call" and not declassified(draft, node):
            for location, reference in tainted:
                sanitisers = choices(name for name, other in draft.tools.items() if other.declassifies)
                message = (
                    f"{dotted(location)}: {describe_reference(reference)} carries untrusted data from "
                    f"{quote_name(origins[reference.node])}; declassify it first, with one of {sanitisers}"
                )
                draft.error("tainted_call_arg", message, node)


def declassified(draft: Draft, node: str) -> list[str]:
    """The output paths that both the call and its tool's catalogue entry list as declassified."""
    call, tool = draft.definitions.get(node), draft.tool_of(node)
    if not isinstance(call, Call) or tool is None:
        return []
    return [path for path in call.declassifies if path in tool.declassifies]


def _is_tainted(draft: Draft, reference: Reference, origins: dict[str, str]) -> bool:
    if reference.node not in origins:
        return False
    path = reference.path
    return path is None or not any(within(path, clean) for clean in declassified(draft, reference.node))
