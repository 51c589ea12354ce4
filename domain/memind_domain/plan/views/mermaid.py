"""A plan's graph as a Mermaid flowchart."""

import re

from memind_domain.plan.quoting import quote_name
from memind_schemas.plan.graph import Graph, Kind

_BRACKETS: dict[Kind, tuple[str, str]] = {
    "entry": ("([", "])"),
    "call": ("[", "]"),
    "agent": ("[\\", "\\]"),
    "reason": ("(", ")"),
    "transform": ("[/", "/]"),
    "validate": (">", "]"),
    "branch": ("{", "}"),
    "select": ("{{", "}}"),
    "join": ("((", "))"),
    "wait": ("[[", "]]"),
}
_SYNTAX = re.compile(r"[^A-Za-z0-9_ .:-]")


def mermaid(graph: Graph) -> str:
    # Numbered, since a node may be called `end` or `style`, which Mermaid reserves.
    names = {node.id: f"n{index}" for index, node in enumerate(graph.nodes)}
    lines = ["flowchart TD"]
    for node in graph.nodes:
        opening, closing = _BRACKETS[node.kind]
        name = node.definition.get("executor" if node.kind == "agent" else "tool")
        label = _label(f"{quote_name(node.id)}: {quote_name(name) if isinstance(name, str) else node.kind}")
        lines.append(f"  {names[node.id]}{opening}{label}{closing}")
    for edge in graph.edges:
        arrow = "-.->" if edge.handle == "error" else "-->"
        label = "" if edge.handle == "always" else f"|{_label(quote_name(edge.handle))}|"
        lines.append(f"  {names[edge.source]} {arrow}{label} {names[edge.to]}")
    return "\n".join(lines) + "\n"


def _label(text: str) -> str:
    return '"' + _SYNTAX.sub(lambda found: f"#{ord(found[0])};", text) + '"'
