// The chart of both engines' success rates over time, each with its 95% interval. Shapes are in percentages.

import { h, svg } from "../lib/dom.js";
import { NOTHING, count, duration, moment, percent } from "../lib/format.js";
import { share } from "./charts.js";

export const ENGINES = { orchestrator: "Orchestrator", native: "Native" };

const AXIS_STARTS = [0.9, 0.8, 0.6, 0];
const GRID = [0, 0.25, 0.5, 0.75, 1];
const OFFSETS = { orchestrator: 0.66, native: 0.34 }; // within a step, so that the two intervals do not overlap

export function rateInWords({ total, successRate, successRateInterval }) {
  return total
    ? `${percent(successRate)} of ${count(total)} (${successRateInterval.map(percent).join(" to ")})`
    : NOTHING;
}

export function rateChart({ series, stepSeconds, since, evaluatedAt, windowSeconds, overall }) {
  const step = stepSeconds * 1000;
  const [start, end] = [since, evaluatedAt].map((time) => Math.floor(Date.parse(time) / step) * step);
  const engines = Object.keys(ENGINES);
  const lowest = Math.min(
    ...series.flatMap((point) => engines.map((name) => point[name].successRateInterval?.[0] ?? 1)),
  );
  const bottom = AXIS_STARTS.find((rate) => rate <= lowest);
  const y = (rate) => share(((1 - rate) / (1 - bottom)) * 100);

  function marks(name) {
    const points = series
      .filter((point) => point[name].total)
      .map((point) => ({ ...point[name], time: Date.parse(point.start) }));
    const x = ({ time }) =>
      share((Math.min(time - start, end - start) + step * OFFSETS[name]) * (100 / (end + step - start)));
    const mark = (point, index) => {
      const [before, [low, high]] = [points[index - 1], point.successRateInterval];
      return svg(
        "g",
        svg("title", `${ENGINES[name]}, from ${moment(point.time)}: ${rateInWords(point)}`),
        svg("line.interval", { x1: x(point), x2: x(point), y1: y(low), y2: y(high) }),
        // No line crosses a time without runs.
        before?.time === point.time - step &&
          svg("line.trend", { x1: x(before), y1: y(before.successRate), x2: x(point), y2: y(point.successRate) }),
        svg("circle", { cx: x(point), cy: y(point.successRate), r: 2.5 }),
      );
    };
    return svg(`g.${name}`, points.map(mark));
  }

  const rates = GRID.map((part) => 1 - part * (1 - bottom));
  const summary = engines.map((name) => `${ENGINES[name]}: ${rateInWords(overall[name])}`).join(". ");
  return h(
    "figure.chart.rate-chart",
    h(
      "div.scale",
      { "aria-hidden": "true" },
      rates.map((rate) => h("span", percent(rate))),
    ),
    svg(
      "svg",
      { role: "img", "aria-label": `Success rates over time. ${summary}` },
      rates.map((rate) => svg("line.grid", { x1: 0, x2: "100%", y1: y(rate), y2: y(rate) })),
      engines.toReversed().map(marks),
    ),
    h("div.axis", h("span", `${duration(windowSeconds)} ago`), h("span", "now")),
    h(
      "figcaption",
      engines.map((name) => h("span", h(`span.dot.${name}`), ENGINES[name])),
      h("span", `Success rate in each ${duration(stepSeconds)}. A bar is its 95% interval.`),
    ),
  );
}
