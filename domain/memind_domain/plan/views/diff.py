"""The net change between two revisions of a plan."""

from collections.abc import Iterator

from msgspec import to_builtins

from memind_domain.plan.digest import canonical
from memind_domain.plan.quoting import quote, quote_name
from memind_domain.plan.state import Plan, content_at
from memind_schemas.plan.graph import Graph
from memind_schemas.plan.replies import Difference, PlanDiff
from memind_schemas.plan.values import Json, JsonObject


def diff(plan: Plan, from_revision: int, to_revision: int | None = None) -> PlanDiff:
    before, _ = content_at(plan, {}, from_revision)
    after, _ = content_at(plan, {}, to_revision)
    differences = _compare(_by_id(before.graph), _by_id(after.graph), ())
    return PlanDiff(before.revision, after.revision, tuple(differences))


def describe_difference(difference: Difference) -> str:
    before, after = quote(difference.before), quote(difference.after)
    values = {"added": after, "removed": before, "changed": f"{before} → {after}"}
    return f"{difference.change} {'.'.join(map(quote_name, difference.path))}: {values[difference.change]}"


def _by_id(graph: Graph) -> JsonObject:
    return {
        "target": to_builtins(graph.target),
        "bounds": to_builtins(graph.bounds),
        "nodes": {node.id: to_builtins(node) for node in graph.nodes},
        "edges": {edge.id: to_builtins(edge) for edge in graph.edges},
    }


def _compare(before: Json, after: Json, path: tuple[str, ...]) -> Iterator[Difference]:
    if not (isinstance(before, dict) and isinstance(after, dict)):
        if canonical(before) != canonical(after):  # To Python, true equals 1.
            yield Difference("changed", path, before, after)
        return
    for key in sorted(before.keys() | after.keys()):
        if key not in after:
            yield Difference("removed", (*path, key), before=before[key])
        elif key not in before:
            yield Difference("added", (*path, key), after=after[key])
        else:
            yield from _compare(before[key], after[key], (*path, key))
