// A plan's prose beside its graph. Choosing a step in either marks it in both.

import { redraw } from "../lib/address.js";
import { h } from "../lib/dom.js";
import { remembered } from "../lib/visit.js";
import { card } from "./elements.js";
import { graph } from "./graph.js";

const QUOTED = /"((?:[^"\\]|\\.)*)"/;
const SIDE_BY_SIDE = matchMedia("(width >= 48rem)");

const selection = () => remembered("chosen step", () => ({}));
const stepElement = (node) => document.querySelector(`.step[data-key="${CSS.escape(node)}"]`);

export function graphAndProse(planDocument, progress) {
  const options = { progress, chosen: selection().chosen, onChoose: chooseInGraph, onOpen: showInProse };
  return h(
    "div.columns",
    h(
      "div.pinned",
      card({ title: "Graph", aside: `revision ${planDocument.content.revision}` }, graph(planDocument, options)),
    ),
    card({ title: "In words" }, prose(planDocument)),
  );
}

/** Marks a step in the graph and the prose, and moves the focus to its prose. */
export function showInProse(node) {
  choose(node);
  stepElement(node)?.scrollIntoView({ block: "nearest" });
  stepElement(node)?.querySelector("button").focus();
}

function choose(node) {
  selection().chosen = { node };
  redraw();
}

function chooseInGraph(node) {
  choose(node);
  if (SIDE_BY_SIDE.matches) stepElement(node)?.scrollIntoView({ block: "nearest" });
}

function showInGraph(node) {
  choose(node);
  const canvas = document.querySelector(".graph .canvas");
  canvas?.scrollIntoView({ block: "nearest" });
  canvas?.focus({ preventScroll: true });
}

/** The prose is a heading, a paragraph for each node in running order, and then others. */
function prose({ prose: text, runningOrder }) {
  const paragraphs = text.trimEnd().split("\n\n");
  return h(
    "div.prose",
    paragraphs.map((paragraph, index) => {
      const [lines, node] = [paragraph.split("\n"), runningOrder[index - 1]];
      if (node === undefined) return h("div.paragraph", lines.map(proseLine));
      const title = { type: "button", title: "Show in the graph", onclick: () => showInGraph(node) };
      return h(
        "div.step",
        { "data-key": node, "aria-current": node === selection().chosen?.node && "true" },
        h("button", title, proseLine(lines[0])),
        lines.slice(1).map(proseLine),
      );
    }),
  );
}

/** A line that wraps is indented, so that an author's long text cannot pass for a line of its own. */
export const proseLine = (text) => h("span.line", isolated(text), "\n");

/** Isolates each quoted string, so that right-to-left text cannot reorder what stands around it. */
export function isolated(text) {
  if (!/[^ -~]/.test(text)) return text;
  return text.split(QUOTED).map((part, index) => (index % 2 ? ['"', h("bdi", part), '"'] : part));
}
