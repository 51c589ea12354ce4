// Whether it is safe to hand over, and the evidence.

import { address } from "../lib/address.js";
import { read } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, duration, percent } from "../lib/format.js";
import { latency, outcomes } from "../parts/charts.js";
import { card, empty, figures, heading, tabs } from "../parts/elements.js";
import { gates, projectors, queues, workers } from "../parts/operations.js";
import { checks, verdict, wiring } from "../parts/readiness.js";
import { stopButton } from "../parts/routing-changes.js";
import { overrides } from "../parts/routing-effects.js";

const WINDOWS = [900, 3600, 86_400, 604_800];

export const overview = {
  title: "Overview",
  section: "overview",

  // These reads wait for no projector, so that the page works while one is down.
  async load({ windowSeconds }) {
    const [status, readiness, metrics] = await Promise.all([
      read("GetStatus"),
      read("GetReadiness", { consistency: "eventual" }),
      read("GetShadowMetrics", { windowSeconds, consistency: "eventual" }).catch((error) => ({ error })),
    ]);
    return { status, readiness, metrics };
  },

  view({ status, readiness, metrics }) {
    const limit = readiness.checks.find((check) => check.id === "latency_p95").required;
    return [
      heading("Overview", stopButton()),
      overrides(status.routing),
      verdict(readiness, status),
      h(
        "div.board",
        h("div.stack", checks(readiness), queues(status)),
        h("div.stack", shadow(metrics, limit), wiring(readiness.wiring), workers(status.fleet)),
        h("div.stack", gates(status.gates), projectors(status)),
      ),
    ];
  },
};

function shadow(metrics, limit) {
  const tab = (seconds) => [
    duration(seconds),
    address("overview", { windowSeconds: seconds }),
    seconds === metrics.windowSeconds,
  ];
  const header = { title: "Shadow runs", aside: tabs("Window", WINDOWS.map(tab)) };
  if (metrics.error) return card(header, empty(metrics.error.message));
  return card(
    header,
    figures({
      Observed: count(metrics.total),
      Completed: percent(metrics.successRate),
      Sessions: count(metrics.sessions),
    }),
    outcomes(metrics),
    h("h3", "Latency"),
    latency(metrics, limit),
  );
}
