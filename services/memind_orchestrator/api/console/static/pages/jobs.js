// The list of jobs, and one job: what happened and why, its attempts and its events.

import { read } from "../lib/api.js";
import { attemptsOf } from "../lib/attempts.js";
import { h } from "../lib/dom.js";
import { eventsOfJob, readReplay } from "../lib/replay.js";
import { attemptCards } from "../parts/attempts.js";
import { badge, card, facts, heading, id, link, time } from "../parts/elements.js";
import { listing, reasonCell } from "../parts/listing.js";
import { banner, describeOpenJob, describeReason, describeSuccess, isOpenJob, jobPhase } from "../parts/outcome.js";
import { holdNotice, runActions } from "../parts/run-actions.js";
import { stepDetail, stepOutput } from "../parts/run-steps.js";
import { jobFacts } from "../parts/snapshots.js";
import { timeline } from "../parts/timeline.js";
import { detailColumns, readProgress } from "./run.js";

export const jobs = listing({
  section: "jobs",
  list: (request) => read("ListJobs", request),
  find: "FindJobs",
  key: (job) => job.jobId,
  statuses: ["queued", "leased", "running", "retryable", "succeeded", "failed", "timed_out", "cancelled", "blocked"],
  filters: () => [{ name: "runId", label: "Run" }],
  columns: {
    Job: (job) => link("job", job.jobId),
    Status: (job) => badge(job.status),
    Reason: reasonCell,
    Executor: (job) => job.dispatch && h("span.clip", job.dispatch.executor),
    Worker: (job) => job.workerId && h("span.clip", id(job.workerId)),
    Created: (job) => time(job.createdAt),
  },
});

export const job = {
  title: "Job",
  section: "jobs",

  async load({ id: jobId, at }) {
    const listed = await read("GetJob", { jobId });
    const [replay, then] = await Promise.all([readReplay(listed.runId), at && readReplay(listed.runId, at)]);
    const own = ({ jobs: all }) => all.find((each) => each.jobId === jobId);
    const progress = await readProgress(replay, listed.dispatch?.step?.frame ?? 0);
    return { replay, now: own(replay) ?? listed, then: then && own(then), ...progress };
  },

  view({ replay, now, then, result, steps, holds }, parameters) {
    const events = eventsOfJob(replay, now);
    const attempts = attemptsOf(events);
    // The step's report is about its latest job, which this one may not be.
    const step = steps?.steps?.find((each) => each.jobId === now.jobId);
    const output = step && stepOutput(step);
    return [
      heading(["Job ", id(now.jobId)], isOpenJob(now) && runActions(replay)),
      outcome(now, attempts.at(-1), step),
      holdNotice(replay, holds),
      detailColumns(
        [
          output && card({ title: step.error ? "Error" : "Result" }, output),
          attemptCards({ job: now, attempts, result }, "job", parameters),
        ],
        card({ title: "Details" }, jobFacts(now, events[0]?.step)),
        timeline("job", events, parameters, { title: "Job", content: stateAt(then) }),
      ),
    ];
  },
};

function outcome(now, attempt, step) {
  const state = { status: now.status, title: jobPhase(now) };
  if (!now.dispatch) return banner(state, "Its run was only observed, so this job was recorded and never dispatched.");
  if (isOpenJob(now)) return banner(state, describeOpenJob(now));
  if (step?.failure && step.failure === now.reason) return banner(state, stepDetail(step));
  return banner(
    state,
    now.reason ? describeReason(now.reason) : now.status === "succeeded" && describeSuccess(now, attempt),
  );
}

function stateAt(then) {
  if (!then) return h("p", "There was no job yet.");
  return facts({
    Status: badge(then.status, jobPhase(then)),
    Reason: then.reason && id(then.reason),
    Attempt: then.attempt || null,
    Worker: then.workerId && id(then.workerId),
  });
}
