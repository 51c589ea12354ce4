"""Lays out a graph with Graphviz's `dot`. This file runs as a script: JSON on standard input, and on standard output.

It is given only sizes, in pixels, and nodes' indexes. So no text from a plan reaches Graphviz, and it needs no font.
"""

import json
import sys
from typing import Any

import pygraphviz

_PIXELS_PER_INCH = 72
_EMPTY_LABEL = '<<TABLE BORDER="0" FIXEDSIZE="TRUE" WIDTH="{}" HEIGHT="{}"><TR><TD></TD></TR></TABLE>>'


def lay_out(nodes: list[list[int]], edges: list[dict[str, Any]]) -> dict[str, object]:
    """The drawing's size, each node's centre, and each edge's cubic Bézier points, arrow tip and label centre."""
    # The limits on iterations keep a large graph quick, at the cost of a less tidy drawing.
    graph = pygraphviz.AGraph(directed=True, strict=False, nodesep=0.2, ranksep=0.3, nslimit=4, mclimit=0.5)
    graph.node_attr.update(shape="box", fixedsize="true", label="")
    graph.edge_attr.update(arrowsize=0.7)
    for index, (across, down) in enumerate(nodes):
        graph.add_node(index, width=across / _PIXELS_PER_INCH, height=down / _PIXELS_PER_INCH)
    for index, edge in enumerate(edges):
        label = {"label": _EMPTY_LABEL.format(*edge["label"])} if edge["label"] else {}
        graph.add_edge(
            edge["source"], edge["target"], key=str(index), weight=8 if edge["straight"] else 1, **label
        )
    graph.layout("dot")

    _, _, width, height = map(float, graph.graph_attr["bb"].split(","))

    def point(text: str) -> list[float]:
        x, y = map(float, text.split(",")[-2:])
        return [x, round(height - y, 1)]  # Graphviz's y axis points up

    def route(attributes: Any) -> dict[str, object]:
        tip, *points = attributes["pos"].split()
        label = point(attributes["lp"]) if attributes["lp"] else None
        return {"points": list(map(point, points)), "tip": point(tip), "label": label}

    return {
        "size": [width, height],
        "nodes": [point(graph.get_node(index).attr["pos"]) for index in range(len(nodes))],
        "edges": [
            route(graph.get_edge(edge["source"], edge["target"], str(index)).attr)
            for index, edge in enumerate(edges)
        ],
    }


if __name__ == "__main__":
    json.dump(lay_out(**json.load(sys.stdin)), sys.stdout)
