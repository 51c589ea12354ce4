"""Checks on the graph itself: its entry, ids, edges, joins and bounds."""

import re
from collections import defaultdict

from memind_domain.plan import handles
from memind_domain.plan.freeze.draft import Draft
from memind_domain.plan.quoting import choices, quote_name
from memind_schemas.codec import encode
from memind_schemas.plan.definitions import Call, Select

_NODE_ID = re.compile(r"[a-z0-9_]{1,64}")
_EDGE_ID = re.compile(r"[A-Za-z0-9_-]{1,64}")


def check_structure(draft: Draft) -> None:
    _check_entry(draft)
    _check_nodes(draft)
    _check_edges(draft)
    _check_bounds(draft)
    for node in draft.graph.nodes:
        if node.kind == "join":
            _check_join(draft, node.id)


def _check_entry(draft: Draft) -> None:
    entries = draft.topology.entries
    if not entries:
        draft.error("no_entry", "add one node of kind entry, and connect it to the first steps")
    for extra in entries[1:]:
        draft.error(
            "multiple_entries", f"{quote_name(entries[0])} is already the entry; remove one of them", extra
        )


def _check_nodes(draft: Draft) -> None:
    topology = draft.topology
    for node in draft.graph.nodes:
        if not _NODE_ID.fullmatch(node.id):
            draft.error("invalid_node_id", "use 1 to 64 lower-case letters, digits and underscores", node.id)
        if topology.entries and node.id not in topology.reachable:
            message = "no route from the entry reaches this node; connect it or remove it"
            draft.error("unreachable_call" if node.kind == "call" else "unreachable_node", message, node.id)
        has_default = any(edge.handle == "default" for edge in topology.outgoing[node.id])
        if isinstance(draft.definitions.get(node.id), Select) and not has_default:
            draft.error("select_missing_default", "add an edge from it with the handle default", node.id)


def _check_edges(draft: Draft) -> None:
    for edge in draft.topology.back_edges:
        source, target = quote_name(edge.source), quote_name(edge.to)
        message = f"it leads from {source} back to {target}; a plan cannot loop, so remove it"
        draft.error("cycle", message, edge=edge.id)
    legal = {node: handles.legal_handles(definition) for node, definition in draft.definitions.items()}
    for edge in draft.graph.edges:
        if not _EDGE_ID.fullmatch(edge.id):
            draft.error(
                "invalid_edge_id", "use 1 to 64 letters, digits, underscores and dashes", edge=edge.id
            )
        if draft.topology.nodes[edge.to].kind == "entry":
            draft.error("entry_has_incoming", "nothing comes before the entry; remove it", edge.to, edge.id)
        if edge.source in legal and edge.handle not in legal[edge.source]:
            message = (
                f"{quote_name(edge.handle)} cannot leave this node; use one of {choices(legal[edge.source])}"
            )
            draft.error("invalid_handle", message, edge.source, edge.id)


def _check_bounds(draft: Draft) -> None:
    graph, bounds = draft.graph, draft.graph.bounds
    for name, actual, limit in (
        ("maxNodes", len(graph.nodes), bounds.max_nodes),
        ("maxEdges", len(graph.edges), bounds.max_edges),
        ("maxEncodedBytes", len(encode(graph)), bounds.max_encoded_bytes),
    ):
        if actual > limit:
            draft.error(
                "bound_exceeded",
                f"`bounds.{name}` is {limit}, and the plan has {actual}; raise it, or split the plan",
            )
    runs = draft.topology.executions
    items = sum(
        runs[node] * call.for_each.max_items
        for node, call in draft.definitions.items()
        if isinstance(call, Call) and call.for_each
    )
    if 1 + items + sum(runs[edge.source] for edge in graph.edges) > bounds.max_steps:
        message = (
            f"if every edge fires and every list is full, a run halts at `bounds.maxSteps` ({bounds.max_steps}); "
            "add joins or raise that"
        )
        draft.warn("may_exhaust_budget", message)


def _check_join(draft: Draft, join: str) -> None:
    topology = draft.topology
    fork = topology.fork_of(join)
    if fork is None:
        draft.error("join_no_fork", "no node leads to it on every route; connect two arms of one fork", join)
    elif len(topology.incoming[join]) < 2:
        draft.error("join_not_diamond", "it has one arm; connect another, or remove the join", join)
    elif meeting_points := [
        node for node in topology.between(fork, join) if len(topology.incoming[node]) > 1
    ]:
        if inner := [node for node in meeting_points if topology.nodes[node].kind == "join"]:
            message = f"the join {choices(inner)} is between it and the fork {quote_name(fork)}; merge them"
            draft.error("nested_join", message, join)
        if merges := [node for node in meeting_points if topology.nodes[node].kind != "join"]:
            message = f"its arms meet earlier, at {choices(merges)}; give each node on an arm one edge in"
            draft.error("join_reconvergence", message, join)
    else:
        _warn_of_starvation(draft, fork, join)


def _warn_of_starvation(draft: Draft, fork: str, join: str) -> None:
    """Warn if a join waits for edges that can never all be taken, such as `match` and `no_match`."""
    needed: dict[str, set[str]] = defaultdict(set)
    for node in (join, *draft.topology.between(fork, join)):
        for edge in draft.topology.incoming[node]:
            needed[edge.source].add(edge.handle)
    for node, fired in needed.items():
        if handles.exclusive(fired):
            message = (
                f"it awaits {choices(fired)} from {quote_name(node)}, which never fire together, so a run that "
                "gets there halts; lead those arms to an ordinary node"
            )
            draft.warn("join_starves", message, join)
