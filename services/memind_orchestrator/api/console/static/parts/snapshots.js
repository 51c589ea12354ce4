// The facts about a run or a job, and the rules under which a run arrived.

import { h } from "../lib/dom.js";
import { count, dollars, elapsed, words } from "../lib/format.js";
import { badge, card, facts, id, link, pageLink, time } from "./elements.js";

const RULES = { routing_set: "Routing", execution_stopped: "Emergency stop", gates_configured: "Gates" };

/** A link to the runs that have this value. */
const runsWith = (name, value) => value && pageLink("runs", id(value), null, { [name]: value });

export function usage({ inputTokens, outputTokens, costUsd }) {
  const cost = costUsd == null ? "Price unknown" : dollars(costUsd);
  return h("span.usage", cost, " ", h("small", `${count(inputTokens)} tokens in, ${count(outputTokens)} out`));
}

/** A plan's run has many jobs, and its cost is their sum. */
function totalUsage(jobs) {
  const all = jobs.map((job) => job.usage).filter(Boolean);
  const sum = (name) =>
    all.some((each) => each[name] == null) ? null : all.reduce((total, each) => total + each[name], 0);
  return (
    all.length > 0 &&
    usage({ inputTokens: sum("inputTokens"), outputTokens: sum("outputTokens"), costUsd: sum("costUsd") })
  );
}

export function runFacts({ run, jobs, timeline, approval }) {
  const { gating, decision } = run;
  const ending = timeline.findLast((event) => event.type === "workflow_run_finalized");
  return facts({
    Reason: runsWith("reason", run.reason),
    Cost: totalUsage(jobs),
    Received: time(run.createdAt),
    Took: gating && ending && elapsed(new Date(ending.timestamp) - new Date(run.createdAt)),
    Plan: run.plan && link("plan", run.plan.planId),
    "Approved by": approval?.data?.decidedBy,
    Tenant: runsWith("tenantId", gating?.tenantId),
    Workspace: runsWith("workspace", gating?.workspace),
    Executor: !run.plan && runsWith("executor", gating?.executor),
    "Task type": runsWith("taskType", run.taskType),
    Workflow: run.workflow?.name,
    "Routing chose": !gating && decision && words(decision.candidateEngine),
    Validation: run.validation && badge(run.validation.verdict),
    Job: run.jobId && link("job", run.jobId),
    Jobs: run.plan && jobs.length > 0 && pageLink("jobs", count(jobs.length), null, { runId: run.runId }),
    Request: run.requestId && h("span.clip", id(run.requestId)),
  });
}

export function jobFacts(job, step) {
  const { dispatch } = job;
  return facts({
    Reason: job.reason && id(job.reason),
    Cost: totalUsage([job]),
    Created: time(job.createdAt),
    Run: link("run", job.runId),
    Step: step && id(step),
    Tenant: runsWith("tenantId", dispatch?.tenantId),
    Workspace: runsWith("workspace", dispatch?.workspace),
    Executor: dispatch && id(dispatch.executor),
    Attempts: dispatch && `${job.attempt} of ${dispatch.maxAttempts}`,
    "Time limit": dispatch && elapsed(dispatch.timeoutMs),
  });
}

/** Each rule names its own author, since routing, an emergency stop and the gates are set separately. */
export function rulesCard({ rules }) {
  const rule = ({ type, data, actor, timestamp }) => [
    RULES[type] ?? words(type),
    [
      type === "routing_set" &&
        data && [pageLink("routing", `Version ${data.version}`, null, { version: data.version }), " "],
      `by ${actor}, `,
      time(timestamp),
      data?.reason && h("div.muted", { dir: "auto" }, data.reason),
    ],
  ];
  return rules.length > 0 && card({ title: "In force when it arrived" }, facts(Object.fromEntries(rules.map(rule))));
}
