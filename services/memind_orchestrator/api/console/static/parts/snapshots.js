// Shows a run's or a job's state, and the button that cancels it.

import { may, send } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { counted, words } from "../lib/format.js";
import { ask } from "./dialog.js";
import { badge, button, empty, facts, id, link, time } from "./elements.js";

export function runFacts(run) {
  if (!run) return empty("There is no run at this point.");
  return facts({
    Status: badge(run.status),
    Reason: run.reason,
    "Native may run": run.nativeMayRun ? "Yes, the run had no effect" : run.gating && "No",
    Plan: run.plan && link("plan", run.plan.planId),
    Workflow: run.workflow?.name,
    "Task type": run.taskType,
    Engine: run.decision && `${words(run.decision.engine)}${run.decision.dryRun ? ", observed only" : ""}`,
    Candidate: run.decision && words(run.decision.candidateEngine),
    Validation: run.validation && badge(run.validation.verdict),
    Request: run.requestId && id(run.requestId),
    Started: time(run.createdAt),
    Updated: time(run.updatedAt),
  });
}

export function jobFacts(job) {
  if (!job) return empty("There is no job at this point.");
  const { dispatch, progress } = job;
  return facts({
    Status: badge(job.status),
    Reason: job.reason,
    Run: link("run", job.runId),
    Step: dispatch?.step && id(dispatch.step.node),
    Executor: dispatch?.executor,
    Tenant: dispatch && id(dispatch.tenantId),
    Workspace: dispatch?.workspace,
    Attempt: dispatch && `${job.attempt} of ${dispatch.maxAttempts}`,
    Worker: job.workerId && id(job.workerId),
    Progress: progress && [
      progress.stage,
      progress.percent != null && h("progress", { max: 100, value: progress.percent }),
    ],
    "Asked to stop": job.stopRequested && words(job.stopRequested),
    Artifacts: job.artifacts.length > 0 && job.artifacts.map(artifact),
  });
}

function artifact({ name, size, attempt }) {
  return h("div", `${name}, ${counted(size, "byte")}${attempt ? `, attempt ${attempt}` : ""}`);
}

export function cancelButton(runId) {
  const cancel = () =>
    ask({
      title: "Cancel this run?",
      body: h(
        "p",
        id(runId),
        " is stopped, unless its changes are already committed. An agent's working copy is discarded, but what was",
        " done outside one is not undone. Native does not take over.",
      ),
      confirm: "Cancel the run",
      danger: true,
      act: () => send("run.cancel", { runId }),
    });
  return may("run.cancel") && button("Cancel run", cancel, "warning");
}
