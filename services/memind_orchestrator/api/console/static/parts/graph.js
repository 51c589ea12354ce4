// A plan's graph in a box, where it can be zoomed and panned, and a node can be chosen.

import { h, patch, widget } from "../lib/dom.js";
import { explain } from "../lib/errors.js";
import { counted, words } from "../lib/format.js";
import { Viewport } from "../lib/viewport.js";
import { visitSignal } from "../lib/visit.js";
import { button, empty, notice, toneOf } from "./elements.js";
import { drawGraph } from "./graph-drawing.js";

const HELP =
  "Drag or use the arrow keys to pan. Pinch, Ctrl+scroll or + and − to zoom, and 0 to fit. " +
  "N and P choose the next and previous step, and Enter goes to it.";

/**
 * - `progress` maps a node's id to its status in the plan's run.
 * - `chosen` is `{node}`, which is marked. Each new such object is brought into view.
 * - `onChoose(node)` is called to change `chosen`, and `onOpen(node)` to go to a node's details.
 */
export function graph(planDocument, options = {}) {
  if (!planDocument.content.graph.nodes.length) return empty("The plan has no nodes yet.");
  return widget("div.graph", planDocument.digest, (element) => {
    element.view ??= new GraphView(element, planDocument);
    element.view.update(options);
  });
}

class GraphView {
  #element;
  #document;
  #options = {};
  #revealed;
  #nodes = new Map();
  #viewport;

  constructor(element, planDocument) {
    [this.#element, this.#document] = [element, planDocument];
    this.#load();
  }

  update(options) {
    this.#options = options;
    const { progress = {}, chosen } = options;
    for (const [id, { element }] of this.#nodes) {
      const status = Object.hasOwn(progress, id) ? progress[id] : null;
      element.classList.replace(element.classList[2], toneOf(status)); // its classes are `node KIND TONE`
      element.classList.toggle("chosen", id === chosen?.node);
      patch(element.querySelector(".status"), status && words(status));
    }
    if (chosen !== this.#revealed && this.#nodes.has(chosen?.node)) {
      this.#viewport.reveal(this.#nodes.get(chosen.node).centre);
      this.#revealed = chosen;
    }
  }

  async #load() {
    const { content, runningOrder } = this.#document;
    this.#element.replaceChildren(h("div.canvas", empty("Laying out the graph…")));
    try {
      this.#show(await drawGraph(content.graph, runningOrder));
    } catch (error) {
      const retry = button("Try again", () => this.#load());
      this.#element.replaceChildren(notice("warn", "The graph cannot be drawn", explain(error), retry));
    }
  }

  #show({ svg, size, nodes }) {
    const label = `${counted(nodes.size, "node")} and ${counted(this.#document.content.graph.edges.length, "edge")}`;
    const attributes = { tabindex: 0, role: "application", "aria-label": label, "aria-description": HELP };
    const canvas = h("div.canvas", attributes, svg);
    canvas.style.setProperty("--drawing-height", `${size[1]}px`);
    svg.onclick = ({ target }) => this.#click(target.closest("[data-node]"));
    canvas.onkeydown = (event) => this.#key(event);
    this.#element.replaceChildren(canvas);
    const viewport = new Viewport(canvas, svg, size, visitSignal());
    const controls = [
      button("Zoom in", viewport.zoomIn),
      button("Zoom out", viewport.zoomOut),
      button("Fit", viewport.fit),
    ];
    this.#element.append(h("div.controls", controls), h("small", HELP));
    [this.#nodes, this.#viewport] = [nodes, viewport];
    this.update(this.#options);
  }

  #click(box) {
    if (!box) return;
    this.#options.onChoose?.(box.dataset.node);
    if (box.classList.contains("node")) this.#options.onOpen?.(box.dataset.node);
  }

  #key(event) {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const { chosen, onChoose, onOpen } = this.#options;
    const order = this.#document.runningOrder;
    const step = { n: 1, p: -1 }[event.key.toLowerCase()];
    if (step) onChoose?.(order.at((chosen ? order.indexOf(chosen.node) + step : 0) % order.length));
    else if (event.key === "Enter" && chosen) onOpen?.(chosen.node);
    else return;
    event.preventDefault();
  }
}
