// The list of jobs, and one job with its events.

import { read } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { readReplay } from "../lib/replay.js";
import { badge, card, heading, id, link, time } from "../parts/elements.js";
import { listing } from "../parts/listing.js";
import { cancelButton, jobFacts } from "../parts/snapshots.js";
import { timeline } from "../parts/timeline.js";

const OPEN = ["queued", "leased", "running", "retryable"];

export const jobs = listing({
  section: "jobs",
  list: "ListJobs",
  find: "FindJobs",
  statuses: [...OPEN, "succeeded", "failed", "timed_out", "cancelled", "blocked"],
  filter: { name: "runId", label: "Of the run" },
  columns: {
    Job: (job) => link("job", job.jobId),
    Status: (job) => badge(job.status),
    Executor: (job) => job.dispatch && h("span.clip", job.dispatch.executor),
    Worker: (job) => job.workerId && h("span.clip", id(job.workerId)),
    Reason: (job) => job.reason && h("span.clip", job.reason),
    Created: (job) => time(job.createdAt),
  },
});

export const job = {
  title: "Job",
  section: "jobs",

  async load({ id: jobId, at }) {
    const now = await read("GetJob", { jobId });
    const replay = await readReplay({ runId: now.runId });
    const then = at ? await readReplay({ runId: now.runId, at }) : replay;
    return { now, moments: replay.timeline, then: then.jobs.find((each) => each.jobId === jobId) };
  },

  view({ now, moments, then }, parameters) {
    const own = moments.filter((moment) => moment.stream === `job/${now.jobId}`);
    return [
      heading(["Job ", id(now.jobId)], badge(now.status), OPEN.includes(now.status) && cancelButton(now.runId)),
      h(
        "div.columns",
        timeline("job", own, parameters),
        card({ title: parameters.at ? `Job at position ${parameters.at}` : "Job" }, jobFacts(then)),
      ),
    ];
  },
};
