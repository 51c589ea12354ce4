// The cards drawn from the deployment's status: gates, queues, workers and projectors.

import { address } from "../lib/address.js";
import { may, send } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, counted, duration, listed, words } from "../lib/format.js";
import { ask } from "./dialog.js";
import { badge, button, card, id, link, table, time } from "./elements.js";

const WORKERS_SHOWN = 20;

export const closedGates = (all) => all.filter((gate) => gate.state === "closed");

export function gates(all) {
  const row = ({ gate, state, detail }) =>
    h("li", h("div", h("span", words(gate)), h("small", detail.replaceAll("MEMIND_ORCHESTRATOR_", ""))), badge(state));
  return card({ title: "Gates", aside: `${closedGates(all).length || "none"} closed` }, h("ul.rows", all.map(row)));
}

export function queues({ runs, jobs, fleet }) {
  const rows = (page, counts) =>
    Object.entries(counts).map(([status, number]) =>
      h(
        "li",
        h("a.plain", { href: address(page, { status }) }, `${words(status)} ${page}`),
        h("strong.measure", count(number)),
      ),
    );
  const holds = {
    "Held workspace": (hold) => hold.workspace,
    "By job": (hold) => link("job", hold.jobId),
    "": (hold) => may("workspace.release") && button("Release", () => release(hold), "quiet"),
  };
  return card(
    { title: "Queues" },
    h("div.pair", h("ul.rows", rows("jobs", jobs)), h("ul.rows", rows("runs", runs))),
    fleet.heldWorkspaces.length > 0 && table(holds, fleet.heldWorkspaces, { moving: true }),
  );
}

function release({ workspace, jobId }) {
  ask({
    title: `Release ${workspace}?`,
    body: h(
      "p",
      "The agent of ",
      id(jobId),
      " may still be writing there. Release it only once you know that it has stopped.",
    ),
    confirm: "Release",
    danger: true,
    act: () => send("workspace.release", { workspace, jobId }),
  });
}

export function workers({ workers: all, workerCount, healthyCount }) {
  const healthy = all.filter((worker) => worker.healthy);
  const shown = [...healthy, ...all.filter((worker) => !worker.healthy)].slice(0, WORKERS_SHOWN);
  const row = (worker) =>
    h(
      "li",
      h(
        "div",
        h("span.clip", id(worker.workerId)),
        h(
          "small",
          `${listed(worker.executors)} · ${counted(worker.jobs.length, "job")} · heard `,
          time(worker.lastSeenAt),
        ),
      ),
      badge(worker.healthy ? "healthy" : "silent"),
    );
  return card(
    { title: "Workers", aside: `${healthyCount} of ${workerCount} healthy` },
    all.length ? h("ul.rows", shown.map(row)) : h("p.empty", "No worker was heard from in the last day."),
    workerCount > shown.length && h("p.muted", `And ${workerCount - shown.length} more.`),
  );
}

export function projectors({ projectors: all, position }) {
  const row = ({ name, lag, lagSeconds }) =>
    h(
      "li",
      words(name),
      lagSeconds < 2
        ? badge("healthy", "Current")
        : badge("silent", `${counted(lag, "event")}, ${duration(lagSeconds)} behind`),
    );
  return card({ title: "Projectors", aside: `log at ${count(position)}` }, h("ul.rows", all.map(row)));
}
