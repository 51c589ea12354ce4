// The list of runs.

import { address } from "../lib/address.js";
import { h } from "../lib/dom.js";
import { words } from "../lib/format.js";
import { badge, link, time } from "../parts/elements.js";
import { listing } from "../parts/listing.js";

export const runs = listing({
  section: "runs",
  list: "ListRuns",
  find: "FindRuns",
  statuses: ["waiting", "halted", "succeeded", "failed", "cancelled", "declined"],
  filter: { name: "taskType", label: "Task type" },
  columns: {
    Run: (run) => link("run", run.runId),
    Status: (run) => badge(run.status),
    "Task type": ({ taskType }) => taskType && h("a.clip.plain", { href: address("runs", { taskType }) }, taskType),
    Engine: ({ decision }) => decision && h("span.clip", decision.dryRun ? "Native, observed" : words(decision.engine)),
    Reason: (run) => run.reason && h("span.clip", run.reason),
    Started: (run) => time(run.createdAt),
  },
});
