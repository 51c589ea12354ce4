// The list of runs.

import { may, read, readByPost, session } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { badge, id, link, pageLink, time } from "../parts/elements.js";
import { listing, reasonCell } from "../parts/listing.js";
import { isObserved, statusBadge } from "../parts/outcome.js";

const runsWith = (name, value) => (value ? pageLink("runs", value, "clip plain", { [name]: value }) : "");

export const runs = listing({
  section: "runs",
  list: (request) => (request.userId ? readByPost("ListUserRuns", request) : read("ListRuns", request)),
  find: "FindRuns",
  key: (run) => run.runId,
  statuses: ["waiting", "halted", "succeeded", "failed", "cancelled", "declined"],
  filters: () =>
    [
      { name: "tenantId", label: "Tenant" },
      { name: "workspace", label: "Workspace" },
      { name: "executor", label: "Executor" },
      {
        name: "reason",
        label: "Reason",
        suggestions: Object.keys({ ...session.vocabulary.reasons, ...session.vocabulary.halts }).sort(),
      },
      { name: "taskType", label: "Task type" },
      may("ListUserRuns") && { name: "userId", label: "User", kind: "private" },
      { name: "since", label: "From", kind: "time" },
      { name: "until", label: "Before", kind: "time" },
    ].filter(Boolean),
  columns: {
    Run: (run) => link("run", run.runId),
    Status: status,
    Reason: reasonCell,
    Workspace: ({ gating }) =>
      gating ? [runsWith("workspace", gating.workspace), h("small.clip", "tenant ", id(gating.tenantId))] : "",
    Executor: ({ gating }) => runsWith("executor", gating?.executor),
    "Task type": ({ taskType }) => runsWith("taskType", taskType),
    Received: (run) => time(run.createdAt),
  },
});

function status(run) {
  if (run.inDoubt) return badge("indeterminate", "In doubt");
  return isObserved(run) ? badge("observed") : statusBadge(run.status);
}
