// Measures a plan's labels, has the api lay them out with Graphviz, and draws the result.

import { layOut } from "../lib/api.js";
import { svg, visible } from "../lib/dom.js";

const FAMILY = getComputedStyle(document.body).fontFamily;
const LINE_HEIGHT = 15;
const MAX_LINE_WIDTH = 160;
const NODE_PADDING = [14, 10];
const JUMP_PADDING = [10, 4];
const LABEL_PADDING = [4, 1];

// An edge that would span more rows than this ends at once, in a jump: a small box that names its target.
// Many long edges, as from every step to one error handler, are unreadable, and Graphviz takes very long over them.
const MAX_ROWS_SPANNED = 6;

const context = (font) => Object.assign(new OffscreenCanvas(1, 1).getContext("2d"), { font: `${font} ${FAMILY}` });
const contexts = { name: context("600 13px"), minor: context("400 11px") };
const graphemes = new Intl.Segmenter();

/** Returns the `svg`, its `size`, and each node's `element` and `centre` by id. */
export async function drawGraph({ nodes, edges }, runningOrder) {
  const numbers = new Map(runningOrder.map((id, index) => [id, index + 1]));
  const title = (id) => `${numbers.get(id)}. ${id}`;
  const boxes = nodes.map((node) => ({
    node: node.id,
    shape: `node ${node.kind}`,
    ...measured([...wrapped(title(node.id), "name"), ...wrapped(subtitle(node), "minor")], NODE_PADDING),
  }));
  const indexes = new Map(nodes.map(({ id }, index) => [id, index]));
  const rows = rowsOf(edges, runningOrder);
  const links = edges.map(({ from, to, handle }) => {
    const isJump = rows.get(to) - rows.get(from) > MAX_ROWS_SPANNED;
    if (isJump) boxes.push({ node: to, shape: "jump", ...measured(wrapped(`to ${title(to)}`, "minor"), JUMP_PADDING) });
    const label = handle === "always" ? null : measured(wrapped(handle, "minor"), LABEL_PADDING);
    return { source: indexes.get(from), target: isJump ? boxes.length - 1 : indexes.get(to), handle, label };
  });

  const layout = await layOut({
    nodes: boxes.map(({ size }) => size),
    edges: links.map(({ source, target, handle, label }) => ({
      source,
      target,
      label: label?.size,
      straight: handle !== "error",
    })),
  });
  const elements = boxes.map((each, index) => box(each, layout.nodes[index]));
  const lines = links.map((each, index) => line(each, layout.edges[index]));
  return {
    svg: svg("svg", { "aria-hidden": "true" }, lines, elements),
    size: layout.size,
    nodes: new Map(nodes.map(({ id }, index) => [id, { element: elements[index], centre: layout.nodes[index] }])),
  };
}

function subtitle({ kind, definition }) {
  if (kind === "agent" && typeof definition.executor === "string") return `agent: ${definition.executor}`;
  return kind === "call" && typeof definition.tool === "string" ? definition.tool : kind;
}

/** Each node's row: the length of the longest route to it. */
function rowsOf(edges, runningOrder) {
  const [incoming, rows] = [Map.groupBy(edges, ({ to }) => to), new Map()];
  for (const id of runningOrder) {
    rows.set(id, Math.max(0, ...(incoming.get(id) ?? []).map(({ from }) => (rows.get(from) ?? -1) + 1)));
  }
  return rows;
}

/** Breaks text into lines, after punctuation where it can. Nothing is left out. */
function wrapped(text, font) {
  const widthOf = (part) => contexts[font].measureText(part).width;
  const characters = (word) => Array.from(graphemes.segment(word), ({ segment }) => segment);
  const lines = [""];
  for (const word of visible(text).split(/(?<=[_.:/-])/)) {
    for (const part of widthOf(word) > MAX_LINE_WIDTH ? characters(word) : [word]) {
      if (widthOf(lines.at(-1) + part) > MAX_LINE_WIDTH) lines.push(part);
      else lines[lines.length - 1] += part;
    }
  }
  return lines.map((line) => ({ text: line, font, width: widthOf(line) }));
}

function measured(lines, [across, down]) {
  const width = Math.ceil(Math.max(...lines.map((line) => line.width)));
  return { lines, size: [width + 2 * across, lines.length * LINE_HEIGHT + 2 * down] };
}

function texts(lines) {
  const y = (index) => (index - (lines.length - 1) / 2) * LINE_HEIGHT;
  return lines.map(({ text, font }, index) => svg(`text.${font}`, { y: y(index) }, text));
}

function box({ node, shape, lines, size: [width, height] }, centre) {
  return svg(
    "g",
    { class: `${shape} idle`, "data-node": node, transform: `translate(${centre})` },
    svg("rect", { x: -width / 2, y: -height / 2, width, height }),
    texts(lines),
    shape !== "jump" && svg("text.status", { x: 8, y: -height / 2 }),
  );
}

function line({ handle, label }, { points: [start, ...curve], tip, label: labelCentre }) {
  const end = curve.at(-1);
  const [dx, dy] = [(tip[0] - end[0]) / 2, (tip[1] - end[1]) / 2];
  return svg(
    "g.edge",
    { class: handle === "error" && "error" },
    svg("path", { d: `M${start}C${curve.join(" ")}` }),
    svg("polygon", { points: `${tip} ${end[0] - dy},${end[1] + dx} ${end[0] + dy},${end[1] - dx}` }),
    label && svg("g", { transform: `translate(${labelCentre})` }, texts(label.lines)),
  );
}
