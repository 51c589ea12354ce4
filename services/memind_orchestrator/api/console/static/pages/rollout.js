// How the handoffs compare with Native, and the rollout, the guard and the gates that act on it.

import { optional, query, read, readAll, session } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { explain } from "../lib/errors.js";
import { counted, sentence } from "../lib/format.js";
import { comparison, returnedToNative } from "../parts/comparison.js";
import { card, heading, loaded, time } from "../parts/elements.js";
import { executorCard } from "../parts/executors.js";
import { gates, readGatesIfAllowed } from "../parts/gates.js";
import { steps } from "../parts/rollout-steps.js";
import { stopButton } from "../parts/routing-changes.js";
import { isLagging, nextStep, overrides, verdict } from "../parts/deployment.js";

const MOVES_SHOWN = 20;

const VERDICTS = {
  worse: { tone: "bad", title: "Handoffs do worse than Native" },
  inconclusive: { tone: "idle", title: "No verdict yet" },
  no_worse: { tone: "good", title: "Handoffs are no worse than Native" },
};

export const rollout = {
  title: "Rollout",
  section: "rollout",

  // These reads wait for no projector, so that the controls work while one is down.
  async load({ windowSeconds }) {
    const eventual = (name, parameters) => optional(read(name, { ...parameters, consistency: "eventual" }));
    const [status, readiness, canary, progress, metrics, settings, moves, guards] = await Promise.all([
      read("GetStatus"),
      read("GetReadiness", { consistency: "eventual" }),
      eventual("GetCanaryVerdict"),
      eventual("GetRolloutStatus"),
      eventual("GetCanaryMetrics", { windowSeconds }),
      readGatesIfAllowed(),
      readAll("events", (after) => read("ListRolloutEvents", { after })),
      readAll("events", (after) => query("ListGuardEvents", { after })),
    ]);
    return { status, readiness, canary, progress, metrics, settings, moves, guards };
  },

  view({ status, readiness, canary, progress, metrics, settings, moves, guards }) {
    return [
      heading("Rollout", stopButton()),
      overrides(status),
      verdict(canaryVerdict(canary, status), status),
      nextStep(status, readiness),
      h(
        "div.columns.uneven",
        h(
          "div.stack",
          card(
            { title: "Steps" },
            loaded(progress, () => steps(progress, status, readiness)),
          ),
          comparison(metrics),
          canary.executors?.map((executor) => executorCard(executor, guards)),
          canary.omittedExecutors > 0 && h("p.muted", `${canary.omittedExecutors} more executors are not shown.`),
        ),
        h(
          "div.stack",
          gates(status, settings),
          metrics.overall && returnedToNative(metrics.overall),
          history([...moves, ...guards]),
        ),
      ),
    ];
  },
};

function canaryVerdict(canary, { projectors }) {
  if (!canary.verdict) return { tone: "warn", title: "The verdict cannot be read", text: explain(canary) };
  const { lag, lagSeconds } = projectors.find((projector) => projector.name === "shadow");
  const behind =
    isLagging({ lagSeconds }) && ` This leaves out the last ${counted(lag, "event")}, because its projector is behind.`;
  return { ...VERDICTS[canary.verdict], text: [sentence(canary.explanation), behind] };
}

function history(events) {
  const row = (event) =>
    h(
      "li",
      h(
        "div",
        h("span", move(event)),
        event.data.reason && h("small", "Reason: ", event.data.reason),
        h("small", time(event.timestamp), ` · ${event.actor}`),
      ),
    );
  const newest = events.toSorted((a, b) => b.position - a.position).slice(0, MOVES_SHOWN);
  const aside = events.length > MOVES_SHOWN && `the last ${MOVES_SHOWN}`;
  return events.length > 0 && card({ title: "History", aside }, h("ul.rows", newest.map(row)));
}

function move({ type, data }) {
  const name = `Rollout ${data.number}`;
  switch (type) {
    case "guard_tripped":
      return `The guard closed ${data.executor}`;
    case "guard_reopened":
      return `Handoff to ${data.executor} was reopened`;
    case "guard_fell_behind":
      return "The guard closed handoff, because its evidence fell behind";
    case "guard_caught_up":
      return "The guard's evidence caught up";
    case "rollout_widened":
      return `${name} widened from ${data.previousPercent}% to ${data.percent}%`;
    case "rollout_paused":
      return `${name} was paused by ${session.vocabulary.pausedBy[data.cause]}`;
    case "rollout_aborted":
      return `${name} was aborted`;
    default:
      return `${name} ${type.replace("rollout_", "")} at ${data.percent}%`;
  }
}
