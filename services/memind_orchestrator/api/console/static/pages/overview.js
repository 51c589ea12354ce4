// Whether it is safe to hand over, what needs attention, and the evidence from shadow runs.

import { address } from "../lib/address.js";
import { optional, read } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, percent, words } from "../lib/format.js";
import { latency, outcomes, ranking, windowTabs } from "../parts/charts.js";
import { checkOf } from "../parts/checks.js";
import { card, figures, heading, loaded } from "../parts/elements.js";
import { gates } from "../parts/gates.js";
import { statusLabel } from "../parts/outcome.js";
import { checks, readinessVerdict, wiring } from "../parts/readiness.js";
import { stopButton } from "../parts/routing-changes.js";
import { attention, nextStep, overrides, verdict } from "../parts/deployment.js";

export const overview = {
  title: "Overview",
  section: "overview",

  // These reads wait for no projector, so that the page works while one is down.
  async load({ windowSeconds }) {
    const [status, readiness, metrics, canary, webhooks] = await Promise.all([
      read("GetStatus"),
      read("GetReadiness", { consistency: "eventual" }),
      optional(read("GetShadowMetrics", { windowSeconds, consistency: "eventual" })),
      optional(read("GetCanaryVerdict", { consistency: "eventual" })),
      optional(read("ListWebhooks")),
    ]);
    return { status, readiness, metrics, canary, webhooks };
  },

  view({ status, readiness, metrics, canary, webhooks }) {
    const limit = checkOf(readiness, "latency_p95").required;
    return [
      heading("Overview", stopButton()),
      overrides(status),
      verdict(readinessVerdict(readiness), status),
      nextStep(status, readiness),
      attention(status, canary, webhooks),
      h(
        "div.columns",
        h("div.stack", checks(readiness), wiring(readiness.wiring), queues(status)),
        h("div.stack", shadow(metrics, limit), gates(status)),
      ),
    ];
  },
};

function shadow(metrics, limit) {
  return card(
    { title: "Shadow runs", aside: windowTabs("overview", metrics) },
    loaded(metrics, () => [
      figures({
        Observed: count(metrics.total),
        Completed: percent(metrics.successRate),
        Sessions: count(metrics.sessions),
      }),
      outcomes(metrics),
      ranking("Error codes", metrics.errorCodes),
      latency(metrics, limit),
    ]),
  );
}

function queues({ runs, jobs }) {
  const rows = (page, counts) =>
    Object.entries(counts).map(([status, number]) =>
      h(
        "li",
        h("a.plain", { href: address(page, { status }) }, `${words(page)} ${statusLabel(status).toLowerCase()}`),
        h("strong.measure", count(number)),
      ),
    );
  return card({ title: "Queues" }, h("div.pair", h("ul.rows", rows("jobs", jobs)), h("ul.rows", rows("runs", runs))));
}
