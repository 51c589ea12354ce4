// Draws a plan's graph, with each node in the colour of its progress.

import { h, svg } from "../lib/dom.js";
import { counted } from "../lib/format.js";
import { layOut } from "../lib/layering.js";
import { empty, toneOf } from "./elements.js";

const NODE = { width: 156, height: 48 };
const ROW = 100;
const MARGIN = 4;

const cut = (text, length) => ([...text].length > length ? `${[...text].slice(0, length - 1).join("")}…` : text);
const top = (place) => MARGIN + place.row * ROW;

/** `progress` maps a node's id to its status in the plan's run. */
export function graph({ nodes, edges }, progress = {}) {
  if (!nodes.length) return empty("The plan has no nodes yet.");
  const { places, routes, width, rows } = layOut(nodes, edges, NODE.width);
  const height = (rows - 1) * ROW + NODE.height + 2 * MARGIN;
  const statuses = new Map(Object.entries(progress));
  const label = `${counted(nodes.length, "node")} and ${counted(edges.length, "edge")}, which the prose describes`;
  const arrow = { id: "arrow", viewBox: "0 0 8 8", refX: 8, refY: 4, markerWidth: 6, markerHeight: 6, orient: "auto" };
  return h(
    "div.scroll",
    { tabindex: 0 },
    svg(
      "svg.graph",
      { width, height, viewBox: `${-width / 2} 0 ${width} ${height}`, role: "img", "aria-label": label },
      svg("marker", arrow, svg("path", { d: "M0 0L8 4L0 8z" })),
      routes.map(line),
      [...Map.groupBy(routes, ({ points }) => points[1]).values()].flatMap(handles),
      nodes.map((node) => box(node, places.get(node.id), statuses.get(node.id))),
    ),
  );
}

function line({ edge, points }) {
  const legs = points.slice(1).map((to, place) => {
    const from = points[place];
    const [start, end] = [top(from) + NODE.height, top(to)];
    const middle = (start + end) / 2;
    return `${place ? "L" : "M"}${from.x} ${start} C${from.x} ${middle} ${to.x} ${middle} ${to.x} ${end}`;
  });
  return svg("path.edge", {
    d: legs.join(" "),
    class: edge.handle === "error" && "error",
    "marker-end": "url(#arrow)",
  });
}

/** Edges between the same two nodes lie on top of each other, so they share one label. */
function handles(arriving) {
  return [...Map.groupBy(arriving, ({ points }) => points[0])].map(([from, routes]) => {
    const to = routes[0].points[1];
    const names = routes.map(({ edge }) => edge.handle).join(", ");
    const place = { x: (from.x + 2 * to.x) / 3, y: (top(from) + NODE.height + top(to)) / 2 + 6 };
    return names !== "always" && svg("text.minor.handle", place, cut(names, 20));
  });
}

function box({ id, kind, definition }, place, status) {
  const what = kind === "call" && typeof definition.tool === "string" ? definition.tool : kind;
  const rounded = kind === "entry" || kind === "join";
  return svg(
    `g.${toneOf(status)}`,
    { transform: `translate(${place.x} ${top(place)})` },
    svg("title", `${id}: ${what}`),
    svg("rect", { x: -NODE.width / 2, ...NODE, rx: rounded ? NODE.height / 2 : 8 }),
    svg("text", { y: 21 }, cut(id, 18)),
    svg("text.minor", { y: 37 }, status ? `${cut(what, 12)} · ${status}` : cut(what, 22)),
  );
}
