// The orchestrator beside Native over a window: success rates over time, durations and cost.

import { address } from "../lib/address.js";
import { h } from "../lib/dom.js";
import { NOTHING, count, dollars, elapsed, percent } from "../lib/format.js";
import { ranking, windowTabs } from "./charts.js";
import { card, disclosure, empty, loaded, table, time } from "./elements.js";
import { ENGINES, rateChart, rateInWords } from "./rate-chart.js";

/** An unknown cost is never shown as nothing. */
export function cost(usage) {
  if (!usage) return NOTHING;
  if (usage.unpricedRuns === usage.meteredRuns) return "unknown";
  return `${usage.unpricedRuns ? "≥ " : ""}${dollars(usage.knownCostUsd)}`;
}

const GROUPS = { ...ENGINES, proposals: "Proposals", rescues: "Native, after a fallback" };

const TOTALS = {
  Engine: ({ name }) => GROUPS[name],
  Runs: ({ total }) => count(total),
  Succeeded: ({ successRate }) => h("strong", percent(successRate)),
  "95% interval": ({ successRateInterval }) => successRateInterval?.map(percent).join(" to "),
  P50: ({ durationP50Ms }) => elapsed(durationP50Ms),
  P95: ({ durationP95Ms }) => elapsed(durationP95Ms),
  Cost: ({ usage }) => cost(usage),
};

const RATES = Object.fromEntries(
  Object.entries(ENGINES).map(([name, label]) => [label, (row) => rateInWords(row[name])]),
);

export function comparison(metrics) {
  return card({ title: "Both engines", aside: windowTabs("rollout", metrics) }, loaded(metrics, figures));
}

function figures(metrics) {
  const { overall, series, versions } = metrics;
  const groups = Object.keys(GROUPS).map((name) => ({ name, ...overall[name] }));
  if (!groups.some((group) => group.total)) return empty("No run ended on either engine in this window.");
  const version = ({ routingVersion: version }) => h("a", { href: address("routing", { version }) }, version);
  return [
    series.length > 0 && rateChart(metrics),
    table(
      TOTALS,
      groups.filter(({ name, total }) => total || name in ENGINES),
    ),
    groups.filter((group) => group.usage).map(spending),
    disclosure({ summary: "By time" }, table({ From: (point) => time(point.start), ...RATES }, series.toReversed())),
    disclosure({ summary: "By routing version" }, table({ Version: version, ...RATES }, versions)),
  ];
}

function spending({ name, total, usage }) {
  const priced = usage.meteredRuns - usage.unpricedRuns;
  return h(
    "small",
    `${GROUPS[name]}: ${count(usage.inputTokens)} tokens in and ${count(usage.outputTokens)} out, `,
    `from the ${count(usage.meteredRuns)} of ${count(total)} runs that reported usage.`,
    priced > 0 && ` A run with a known price cost ${dollars(usage.knownCostUsd / priced)} on average.`,
  );
}

/** Why tasks that Portal handed over ended on Native. */
export function returnedToNative({ declined, declineReasons, closedGates, fallbacks, fallbackReasons }) {
  return (
    declined + fallbacks > 0 &&
    card(
      { title: "Returned to Native", aside: "in this window" },
      ranking("Declined", declineReasons, (reason) => address("runs", { status: "declined", reason })),
      ranking("Gates that were closed", closedGates),
      ranking("Started, then fell back", fallbackReasons, (reason) => address("runs", { reason })),
    )
  );
}
