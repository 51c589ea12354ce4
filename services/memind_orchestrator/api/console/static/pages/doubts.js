// After a restore: the runs that may have run in the part of the log that was lost, and the decisions on them.

import { address } from "../lib/address.js";
import { may, optional, read, send, session } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, counted } from "../lib/format.js";
import { ask, reasonField } from "../parts/dialog.js";
import { button, card, checkbox, field, heading, id, link, notice, table, time } from "../parts/elements.js";
import { overrides } from "../parts/deployment.js";

const RESOLUTIONS = {
  succeeded: "It ran and succeeded. Native does not run it.",
  failed: "It failed, or may have had an effect. Native does not run it.",
  native: "It had no effect. Give it to Native.",
  resume: "It had no effect. Let it go on here.",
};

const COLUMNS = {
  Run: (run) => link("run", run.runId),
  Tenant: (run) => id(run.gating?.tenantId),
  Workspace: (run) => id(run.gating?.workspace),
  Created: (run) => run.gating && time(run.createdAt),
  "In the log": inTheLog,
  "": (run) => may("restore.resolve") && button("Resolve", () => resolve(run), "quiet"),
};

export const doubts = {
  title: "Runs in doubt",
  section: "system",

  async load({ after }) {
    const [status, page] = await Promise.all([read("GetStatus"), read("ListRunsInDoubt", { after, limit: 25 })]);
    const withJob = async (run) => ({
      ...run,
      job: run.jobId && (await optional(read("GetJob", { jobId: run.jobId }))),
    });
    return { status, page, runs: await Promise.all(page.runs.map(withJob)) };
  },

  view({ status, page: { restore, nextCursor }, runs }, { after }) {
    const aside = [
      after && h("a", { href: address("doubts") }, "Oldest"),
      nextCursor && h("a", { href: address("doubts", { after: nextCursor }) }, "Newer"),
    ];
    return [
      heading(
        this.title,
        restore && may("restore.resolve") && button("Resolve an unlisted run", () => resolve()),
        restore &&
          may("restore.finish") &&
          button("Finish the restore", () => finish(restore, status.runsInDoubt), "primary"),
      ),
      restore ? cause(restore) : overrides(status),
      card(
        { title: `${counted(status.runsInDoubt, "run")} in doubt`, aside },
        runs.length > 0 && h("p.muted", "Check Portal and each run's workspace, then record what happened."),
        table(COLUMNS, runs, { none: "No run is listed as in doubt.", moving: true, key: (run) => run.runId }),
      ),
    ];
  },
};

function cause({ cause: code, lastEventAt }) {
  return notice("bad", `Execution is stopped, because the log went back: ${session.vocabulary.restoreCauses[code]}`, [
    lastEventAt && ["Its last surviving event is from ", time(lastEventAt), ". "],
    "Runs that began later are listed once Portal asks for them. Finish the restore when Portal has no more to ask.",
  ]);
}

function inTheLog({ gating, jobId, job, status }) {
  if (!gating) return "Nothing: Portal asked for it";
  if (!jobId) return `Plan run, ${status}`;
  return job.status ? `Job ${job.committed ? "committed" : job.status}` : "Its job cannot be read now";
}

/** Without `run`, it asks for the id of one that the log lacks. */
function resolve(run) {
  const choice = ([value, text]) =>
    h("label.check", h("input", { type: "radio", name: "resolution", value, required: true }), text);
  ask({
    title: "What happened to this run?",
    subject: run && {
      Run: id(run.runId),
      Tenant: run.gating?.tenantId,
      Workspace: run.gating?.workspace,
      "In the log": inTheLog(run),
    },
    body: [
      !run && field("Run id", h("input", { name: "runId", required: true })),
      h("fieldset", { "aria-label": "Resolution" }, Object.entries(RESOLUTIONS).map(choice)),
      reasonField({ required: true, label: "What you checked" }),
    ],
    confirm: "Record it",
    act: ({ runId, resolution, reason }) =>
      send("restore.resolve", { runId: run?.runId ?? runId.trim(), resolution, reason }),
    done: ({ runId, status, nativeMayRun }) =>
      `Run ${runId}: ${status}${nativeMayRun ? ", and Native may run it" : ""}.`,
  });
}

function finish({ detectedAt }, inDoubt) {
  ask({
    title: "Finish the restore?",
    subject: { "Restore found": time(detectedAt), "Runs in doubt": count(inDoubt) },
    body: [
      h(
        "p",
        "From then on, a run that the log lacks counts as never run. The emergency stop stays until routing is set.",
      ),
      checkbox("keepInDoubt", "Finish although some runs are still in doubt"),
      checkbox("keepApprovals", "Keep plans' approvals: none was used or withdrawn in the lost part"),
      reasonField({ required: true, label: "What you checked" }),
    ],
    confirm: "Finish",
    act: (values) =>
      send("restore.finish", {
        reason: values.reason,
        keepInDoubt: "keepInDoubt" in values,
        keepApprovals: "keepApprovals" in values,
      }),
    done: ({ runsInDoubt }) => `The restore is finished, with ${counted(runsInDoubt, "run")} still in doubt.`,
  });
}
