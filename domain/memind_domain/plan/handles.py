"""Edge handles: which ones each kind of node allows, and which edges are taken after it runs."""

from collections.abc import Sequence

from memind_schemas.plan.definitions import Branch, Definition, Entry, Select, Wait
from memind_schemas.plan.graph import Edge


def legal_handles(definition: Definition) -> tuple[str, ...]:
    match definition:
        case Entry() | Wait():
            return ("always",)
        case Branch():
            return ("match", "no_match", "default", "always", "error")
        case Select():
            return (*(f"case_{label}" for label in definition.cases), "default", "always", "error")
    return ("always", "error")


def verdict_of(definition: Branch | Select, answer: object) -> str:
    """The handle that a predicate's answer selects."""
    if isinstance(definition, Branch):
        return "match" if answer else "no_match"
    return f"case_{answer}" if answer in definition.cases else "default"


def on_success(edges: Sequence[Edge], verdict: str | None) -> list[Edge]:
    if verdict and all(edge.handle != verdict for edge in edges):
        verdict = "default"
    return [edge for edge in edges if edge.handle in ("always", verdict)]


def on_failure(edges: Sequence[Edge]) -> list[Edge]:
    return [edge for edge in edges if edge.handle == "error"]


def exclusive(handles: set[str]) -> bool:
    """Whether one run of a node can never take edges with all of these handles."""
    if "error" in handles:
        return len(handles) > 1
    return len(handles - {"always"}) > 1
