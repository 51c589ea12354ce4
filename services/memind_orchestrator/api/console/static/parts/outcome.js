// What happened to a run or a job, and why: the first thing on its page.

import { session } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { counted, words } from "../lib/format.js";
import { badge, id, link, pageLink, time, toneOf, withCode } from "./elements.js";

const SIGNS = { good: "✓", bad: "✕", warn: "!", busy: "…", idle: "–" };
const JOB_PHASES = { queued: "Queued", leased: "Preparing", running: "Running", retryable: "To be retried" };

export const isOpenJob = (job) => job.status in JOB_PHASES;
export const isOpenRun = (run) => run?.status === "waiting" || run?.status === "halted";
export const isObserved = (run) => run.decision?.dryRun && !run.gating;

/** The api's `waiting` means only that the run has not ended. */
export const statusLabel = (status) => (status === "waiting" ? "In progress" : words(status));
export const statusBadge = (status) => badge(status, statusLabel(status));

/** A code that the server has no words for, such as a plug-in's, is shown as it is. */
export function describeReason(reason, wording = session.vocabulary.reasons) {
  return Object.hasOwn(wording, reason) ? withCode(wording[reason]) : ["The reason given is ", h("code", reason), "."];
}

export function banner({ status, title = statusLabel(status) }, ...lines) {
  const tone = toneOf(status);
  const [why, ...more] = lines.filter(Boolean);
  return h(
    `section.verdict.outcome.${tone}`,
    { "aria-label": "Outcome" },
    h("span.sign", { "aria-hidden": true }, SIGNS[tone]),
    h(
      "div",
      h("h2", { "aria-live": "polite" }, title),
      why && h("p.lead", why),
      more.map((line) => h("div.muted", line)),
    ),
  );
}

export function jobPhase(job) {
  if (!isOpenJob(job)) return words(job.status);
  return job.committed ? "Applying its changes" : job.stopRequested ? "Stopping" : JOB_PHASES[job.status];
}

/** What a job that has not ended is doing, or waits for. */
export function describeOpenJob(job) {
  const { attempt, dispatch, progress, reason, status, stopRequested, workerId } = job;
  if (job.committed) return "Its changes are committed, so it can no longer be cancelled.";
  if (stopRequested) return `It was asked to stop (${words(stopRequested).toLowerCase()}), and ends once it has.`;
  if (status === "queued") return ["It waits for a worker with ", id(dispatch.executor), ", or for its workspace."];
  if (status === "retryable")
    return [`Attempt ${attempt} of ${dispatch.maxAttempts} failed. `, reason && describeReason(reason)];
  if (status === "leased") return [id(workerId), " has taken it, and has not started it yet."];
  return [
    [id(dispatch.executor), " is at work on ", id(workerId), "."],
    progress?.percent != null && h("progress", { max: 100, value: progress.percent, "aria-label": progress.stage }),
  ];
}

export function describeSuccess(job, { changes, filesChangedCount } = {}) {
  const files = filesChangedCount ? ` to ${counted(filesChangedCount, "file")}` : "";
  if (!job.dispatch.apply) return files ? `It proposed changes${files}. Nothing was applied.` : "Nothing was applied.";
  return changes === "applied" && [`Its changes${files} were applied to `, id(job.dispatch.workspace), "."];
}

export function runOutcome({ replay, job, attempts, steps }) {
  const { run } = replay;
  if (run.inDoubt) {
    return banner(
      { status: "indeterminate", title: "In doubt" },
      "The log was restored, and the run may have gone further than this page shows.",
      pageLink("doubts", "See the runs in doubt"),
    );
  }
  if (isObserved(run)) {
    return banner(
      { status: "observed", title: "Observed only" },
      "The run was recorded, and nothing was executed here.",
    );
  }
  if (isOpenRun(run)) return run.plan ? openPlanRun(run, steps) : openCodeRun(run, job);
  return banner(
    run,
    run.reason ? describeReason(run.reason) : job?.status === "succeeded" && describeSuccess(job, attempts.at(-1)),
    closedGates(replay),
    effects(run),
  );
}

function openCodeRun(run, job) {
  if (!job) return banner(run);
  if (isOpenJob(job)) return banner({ status: job.status, title: jobPhase(job) }, describeOpenJob(job));
  return banner(
    { status: run.status, title: "About to end" },
    job.reason && describeReason(job.reason),
    "It ends once its workspace is safe for Native: another job's changes are being applied there, or a restore is open.",
  );
}

/** `steps` is missing for a reader who may not see the plan's content. */
function openPlanRun(run, steps) {
  if (!steps?.summary) return banner(run, run.reason && describeReason(run.reason, session.vocabulary.halts));
  const { summary, workspaceHeldBy: holder, freesWorkspaceAt } = steps;
  return banner(
    { status: steps.status },
    summary.replace(/^Halted\. /, ""),
    holder && h("div.holder", "See", holder.runId ? link("run", holder.runId) : link("job", holder.jobId)),
    freesWorkspaceAt && ["It keeps its workspace from other runs until ", time(freesWorkspaceAt), "."],
  );
}

/** Whether a run that did not succeed may have had an effect. */
function effects({ plan, status, nativeMayRun, reason }) {
  if (plan) return status === "declined" && "None of its steps started.";
  if (status === "succeeded") return null;
  if (nativeMayRun) return "It had no effect, so Native may run the task.";
  return `Native may not run the task${reason === "cancel_requested" ? "" : ", because this run may have had an effect"}.`;
}

/** The gates that were closed when the run arrived, or else those that closed while it waited. */
function closedGates({ handoff, timeline }) {
  const ending = timeline.findLast((event) => event.type === "workflow_run_finalized");
  // Each explanation reads "gate: cause".
  const onArrival = handoff?.gating.explanations.map((each) => each.split(/: (.*)/s)) ?? [];
  const later = ending?.data?.closedGates?.map((gate) => [gate, "closed while the run waited"]) ?? [];
  const closed = onArrival.length ? onArrival : later;
  const row = ([gate, cause = ""]) => h("li", h("strong", words(gate)), ": ", withCode(cause));
  return closed.length > 0 && [h("ul.bullets", closed.map(row)), pageLink("rollout", "See the gates as they are now")];
}
