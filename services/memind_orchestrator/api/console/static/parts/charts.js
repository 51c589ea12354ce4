// The charts of shadow outcomes, latency and counts by name. Shapes are in percentages, so they fit any width.

import { address } from "../lib/address.js";
import { session } from "../lib/api.js";
import { h, svg } from "../lib/dom.js";
import { count, duration, milliseconds, moment, words } from "../lib/format.js";
import { empty, tabs } from "./elements.js";

// Blue, because not everyone can tell green from red.
const OUTCOMES = { completed: "busy", failed: "bad", skipped: "warn" };
const MAX_BARS = 48;
const MIN_HEIGHT = 2; // one failure among thousands must still show
const WINDOWS = [600, 3600, 86_400, 604_800, 2_592_000];
const MAX_RANKED = 10;

export const share = (number) => `${number.toFixed(2)}%`;

/** Chooses how far back a page's metrics look. */
export function windowTabs(page, metrics) {
  const tab = (seconds) => [
    duration(seconds),
    address(page, { windowSeconds: seconds }),
    seconds === metrics.windowSeconds,
  ];
  return tabs("Window", WINDOWS.map(tab));
}

/** Counts by code, which come largest first. If they are runs' reasons, `linkTo(code)` gives the address of those runs. */
export function ranking(title, counts, linkTo) {
  const [entries, { reasons }] = [Object.entries(counts), session.vocabulary];
  const largest = Math.max(...Object.values(counts));
  const row = ([code, number]) => [
    h(linkTo ? "a.id" : "span.id", { href: linkTo?.(code) }, code),
    svg(
      "svg",
      { "aria-hidden": "true" },
      svg("rect.warn", { width: share(Math.max((number / largest) * 100, 1)), y: 5, height: 8, rx: 4 }),
    ),
    h("span.measure", count(number)),
    linkTo && Object.hasOwn(reasons, code) && h("small.meaning", reasons[code]),
  ];
  return (
    entries.length > 0 &&
    h(
      "figure.chart",
      h("h3", title),
      h("div.bars-chart.ranking", entries.slice(0, MAX_RANKED).map(row)),
      entries.length > MAX_RANKED && h("figcaption", `And ${entries.length - MAX_RANKED} rarer ones.`),
    )
  );
}

/** The series in evenly spaced bars, the empty ones included. */
function bars({ series, stepSeconds, since, evaluatedAt }) {
  const [step, end] = [stepSeconds * 1000, Date.parse(evaluatedAt)];
  const width = step * Math.ceil((end - Date.parse(since)) / step / MAX_BARS);
  const start = Math.floor(Date.parse(since) / width) * width;
  const all = Array.from({ length: Math.floor((end - start) / width) + 1 }, (_, index) => ({
    start: start + index * width,
    total: 0,
    completed: 0,
    failed: 0,
    skipped: 0,
  }));
  for (const point of series) {
    const bar = all[Math.max(0, Math.min(Math.floor((Date.parse(point.start) - start) / width), all.length - 1))];
    for (const name of ["total", ...Object.keys(OUTCOMES)]) bar[name] += point[name];
  }
  return all;
}

export function outcomes(metrics) {
  if (!metrics.total) return empty("No shadow observations in this window.");
  const all = bars(metrics);
  const [tallest, slot] = [Math.max(1, ...all.map((bar) => bar.total)), 100 / all.length];
  const summary = (of) =>
    Object.keys(OUTCOMES)
      .map((name) => `${count(of[name])} ${name}`)
      .join(", ");

  const column = (bar, index) => {
    let top = 100;
    const piece = ([name, tone]) => {
      const height = Math.max((bar[name] / tallest) * (100 - 2 * MIN_HEIGHT), MIN_HEIGHT);
      top -= height;
      return svg(`rect.${tone}`, {
        x: share((index + 0.12) * slot),
        width: share(slot * 0.76),
        y: share(top),
        height: share(height),
        rx: 1.5,
      });
    };
    return svg(
      "g",
      svg("title", `${moment(bar.start)}: ${summary(bar)}`),
      Object.entries(OUTCOMES)
        .filter(([name]) => bar[name])
        .map(piece),
    );
  };

  return h(
    "figure.chart",
    h("div.axis", `up to ${count(tallest)} a bar`),
    svg("svg.columns-chart", { role: "img", "aria-label": summary(metrics) }, all.map(column)),
    h("div.axis", h("span", `${duration(metrics.windowSeconds)} ago`), h("span", "now")),
    h(
      "figcaption",
      Object.entries(OUTCOMES).map(([name, tone]) =>
        h("span", h(`span.dot.${tone}`), `${words(name)} ${count(metrics[name])}`),
      ),
    ),
  );
}

/** `limit` is the highest P95 that readiness accepts. */
export function latency(metrics, limit) {
  if (metrics.latencyP50Ms == null) return null;
  const widest = Math.max(metrics.latencyP99Ms, limit, 1) * 1.03;
  const edge = share((limit / widest) * 100);
  const row = (name) => {
    const value = metrics[`latency${name}Ms`];
    return [
      h("span.muted", name),
      svg(
        "svg",
        { "aria-hidden": "true" },
        svg("rect.track", { width: "100%", y: 5, height: 8, rx: 4 }),
        svg(`rect.${value > limit ? "warn" : "busy"}`, {
          width: share(Math.max((value / widest) * 100, 1)),
          y: 5,
          height: 8,
          rx: 4,
        }),
        name === "P95" && svg("line", { x1: edge, x2: edge, y1: 0, y2: "100%" }),
      ),
      h("span.measure", milliseconds(value)),
    ];
  };
  return h(
    "figure.chart",
    h("h3", "Latency"),
    h("div.bars-chart", ["P50", "P95", "P99"].map(row)),
    h("figcaption", `The mark is the limit for P95, ${milliseconds(limit)}.`),
  );
}
