// What an operator can do to a run. Each outcome is worded from the engine's reply.

import { may, refusal, send } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { words } from "../lib/format.js";
import { ask, reasonField } from "./dialog.js";
import { button, id, notice, pageLink } from "./elements.js";
import { isOpenRun } from "./outcome.js";

const RESOLUTIONS = {
  retry: "It is tried again when the run is resumed. If it took effect the first time, it will take effect twice.",
  skip: "The run goes on without it when it is resumed. Steps that read its result will have none.",
  fail: "The run takes its error edge when it is resumed. If it has none, the run fails now, for good.",
};

function subjectOf({ runId, plan, gating }) {
  return {
    Run: id(runId),
    Plan: plan && id(plan.planId),
    Tenant: gating && id(gating.tenantId),
    Workspace: gating && id(gating.workspace),
  };
}

export function runActions({ run, jobs, timeline }, steps) {
  if (!isOpenRun(run) || run.inDoubt) return null;
  const hasStarted = timeline.some((event) => event.type === "executor_job_started");
  return [
    steps?.resumable && may("run.resume") && button("Resume", () => resume(run), "primary"),
    !hasStarted && may("run.withdraw") && button("Withdraw", () => withdraw(run)),
    (run.plan || !jobs.some((job) => job.committed)) &&
      may("run.cancel") &&
      button("Cancel run", () => cancel(run), "warning"),
  ];
}

export function resolutionButtons(run, step) {
  const each = (resolution) =>
    button(words(resolution), () => resolve(run, step, resolution), resolution === "fail" ? "warning" : "plain");
  return may("run.resolve") && step.resolutions.map(each);
}

/** `holds` are the fleet's. One matters to the job that left it, and to the open runs that it keeps waiting. */
export function holdNotice({ run, jobs }, holds) {
  const isOwn = (hold) => jobs.some((job) => job.jobId === hold.jobId);
  const blocks = (hold) => hold.workspace === run?.gating?.workspace && isOpenRun(run);
  const hold = holds.find(isOwn) ?? holds.find(blocks);
  if (!hold) return null;
  const whose = isOwn(hold) ? "A job of this run" : "Another run's job";
  return notice(
    "warn",
    ["The workspace ", id(hold.workspace), " is held"],
    `${whose} may still be at work there. Nothing starts in it until the hold is released.`,
    pageLink("workers", "See the hold", "button"),
  );
}

function cancel(run) {
  const effect = run.plan
    ? "Its running steps are asked to stop, and no other starts. What its steps have done is not undone."
    : "It is stopped, unless its changes are already committed. An agent's working copy is discarded, but what was " +
      "done outside one is not undone. Native does not take over.";
  ask({
    title: "Cancel this run?",
    subject: subjectOf(run),
    body: h("p", effect),
    confirm: "Cancel the run",
    danger: true,
    async act() {
      const { status } = await send("run.cancel", { runId: run.runId });
      if (!["waiting", "cancelled"].includes(status)) throw refusal(`the run had already ended as ${status}`);
      return status;
    },
    done: (status) =>
      status === "cancelled" ? "The run is cancelled." : "Cancelling was requested. The run has not ended yet.",
  });
}

function withdraw(run) {
  ask({
    title: "Withdraw this run?",
    subject: subjectOf(run),
    body: h(
      "p",
      "It is declined, provided that no worker has started it. ",
      run.plan ? "Its plan may then be run again." : "Native may then run the task.",
    ),
    confirm: "Withdraw",
    async act() {
      const { status } = await send("run.withdraw", { runId: run.runId });
      if (status !== "declined") throw refusal(`the run had already ended as ${status}`);
    },
    done: () => "The run is declined.",
  });
}

function resume(run) {
  ask({
    title: "Resume this run?",
    subject: subjectOf(run),
    body: h(
      "p",
      "It goes on from where it halted. Only what is safe to repeat, or what an operator chose, is tried again.",
    ),
    confirm: "Resume",
    async act() {
      const { status } = await send("run.resume", { runId: run.runId });
      if (status === "halted") throw refusal("the run is still halted; its page says why");
      return status;
    },
    done: (status) => (status === "waiting" ? "The run goes on." : `The run has ended as ${status}.`),
  });
}

function resolve(run, { name, frame, attempt, summary }, resolution) {
  ask({
    title: `${words(resolution)} this step?`,
    subject: { Step: id(name), ...subjectOf(run) },
    body: [h("p", summary), h("p", RESOLUTIONS[resolution]), reasonField({ hint: "It is kept with the decision." })],
    confirm: `${words(resolution)} the step`,
    danger: resolution === "fail",
    act: ({ reason }) => send("run.resolve", { runId: run.runId, frame, attempt, resolution, reason }),
    done: ({ status }) =>
      status === "halted"
        ? "The decision is recorded. The run stays halted until it is resumed."
        : `The run's status is now: ${status}.`,
  });
}
