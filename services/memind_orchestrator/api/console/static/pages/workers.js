// The workers, the workspaces that they serve, and the holds on those.

import { address } from "../lib/address.js";
import { may, read, refusal, send } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, sentence } from "../lib/format.js";
import { ask } from "../parts/dialog.js";
import { badge, button, card, heading, id, link, names, notice, table, time, withCode } from "../parts/elements.js";
import { editGatesButton } from "../parts/gates.js";
import { unserved } from "../parts/deployment.js";

const WORKSPACES_SHOWN = 200;
const JOBS_SHOWN = 3;

const takesJobs = (worker) => worker.healthy && worker.executors.length > 0;
const isDrained = ({ executors, jobs }) => !executors.length && !jobs.length;

const WORKERS = {
  Worker: (worker) => h("span.clip", id(worker.workerId)),
  Executors: (worker) => names(worker.executors),
  Workspaces: (worker) => (worker.workspaces ? names(worker.workspaces) : "all"),
  Jobs: ({ jobs }) =>
    jobs.length
      ? [
          jobs.slice(0, JOBS_SHOWN).map((job) => link("job", job)),
          jobs.length > JOBS_SHOWN && `and ${jobs.length - JOBS_SHOWN} more`,
        ]
      : "none",
  "Last heard": (worker) => time(worker.lastSeenAt),
  State: state,
};

/** A worker that is told to stop withdraws its executors, and then finishes its jobs. */
function state(worker) {
  if (isDrained(worker)) return badge("drained");
  if (!worker.healthy) return badge("silent");
  return takesJobs(worker) ? badge("healthy") : badge("running", "Draining");
}

const HOLDS = {
  Workspace: (hold) => runsIn(hold.workspace),
  "Held by job": (hold) => link("job", hold.jobId),
  Since: (hold) => time(hold.since),
  "": (hold) => may("workspace.release") && button("Release", () => release(hold), "quiet"),
};

export const workers = {
  title: "Workers",
  section: "workers",

  async load({ after }) {
    const status = await read("GetStatus");
    return { status, fleet: after ? await read("GetFleet", { after }) : status.fleet };
  },

  view({ status, fleet }, { after }) {
    const aside = [
      `${count(fleet.workerCount)} in the last day`,
      after && h("a", { href: address("workers") }, "First"),
      fleet.nextCursor && h("a", { href: address("workers", { after: fleet.nextCursor }) }, "Next"),
    ];
    const inUseFirst = fleet.workers.toSorted((a, b) => takesJobs(b) - takesJobs(a) || isDrained(a) - isDrained(b));
    const none = withCode("No worker was heard from in the last day. Start one with `memind-orchestrator worker`.");
    return [
      heading("Workers"),
      status.executorsWithoutWorker.length > 0 &&
        notice(
          "warn",
          unserved(status),
          withCode(
            "Such runs are declined. Start `memind-orchestrator worker` with that executor, or change what the gates allow.",
          ),
          editGatesButton(),
        ),
      fleet.storageConflicts.map(({ workspace, explanation }) =>
        notice(
          "bad",
          `No job runs in ${workspace}`,
          `${sentence(explanation)} Point them at the same folder, or give each folder its own alias.`,
        ),
      ),
      fleet.heldWorkspaces.length > 0 &&
        card(
          { title: "Held workspaces" },
          h("p.muted", "No job starts in these, because an earlier job's agent may still be writing there."),
          table(HOLDS, fleet.heldWorkspaces, { moving: true, key: (hold) => `${hold.workspace} ${hold.jobId}` }),
        ),
      card({ title: "Workers", aside }, table(WORKERS, inUseFirst, { none, key: (worker) => worker.workerId })),
      workspaces(fleet),
    ];
  },
};

const runsIn = (workspace) =>
  workspace.includes("*") ? id(workspace) : h("a", { href: address("runs", { workspace }) }, id(workspace));

/** Each alias or pattern that a listed worker names. */
function workspaces({ workers: all, heldWorkspaces, storageConflicts }) {
  const offers = all.flatMap((worker) => (worker.workspaces ?? ["*"]).map((workspace) => ({ workspace, worker })));
  const rows = [...Map.groupBy(offers, (offer) => offer.workspace)].sort(([a], [b]) => a.localeCompare(b));
  const healthy = (group) => group.map((offer) => offer.worker).filter(takesJobs);
  const columns = {
    Workspace: ([workspace]) => runsIn(workspace),
    "Healthy workers that list it": ([, group]) => names(healthy(group).map((worker) => worker.workerId)),
    "": ([workspace]) => [
      storageConflicts.some((conflict) => conflict.workspace === workspace) && badge("failed", "Conflict"),
      heldWorkspaces.some((hold) => hold.workspace === workspace) && badge("held"),
    ],
  };
  const aside = rows.length > WORKSPACES_SHOWN && `the first ${WORKSPACES_SHOWN} of ${count(rows.length)}`;
  return rows.length > 0 && card({ title: "Workspaces", aside }, table(columns, rows.slice(0, WORKSPACES_SHOWN)));
}

function release({ workspace, jobId, since }) {
  ask({
    title: "Release this workspace?",
    subject: { Workspace: id(workspace), "Held by job": id(jobId), Since: time(since) },
    body: h(
      "p",
      "The job's agent may still be writing there. Release it only once you know that the agent has stopped.",
    ),
    confirm: "Release",
    danger: true,
    async act() {
      const { released } = await send("workspace.release", { workspace, jobId });
      if (!released) throw refusal("this job no longer holds the workspace");
    },
    done: () => `This job's hold on ${workspace} is released.`,
  });
}
