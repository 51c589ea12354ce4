// The steps of a plan's run: each one's result or error, and the decisions that a halted run needs.

import { address } from "../lib/address.js";
import { Refusal } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, counted, sentence, words } from "../lib/format.js";
import { download } from "./attempts.js";
import { badge, card, disclosure, id, loaded, pageLink, table, time } from "./elements.js";
import { isOpenRun } from "./outcome.js";
import { resolutionButtons } from "./run-actions.js";

const SHORT_RESULT = /^.{0,120}$/;
const STEPS_BACK = 100; // the most that a page holds

/** `steps` is the reply to `run.steps`. Without it, the reader may see only each node's status. */
export function stepCards({ run, execution, jobs }, steps, parameters) {
  if (!execution) return null;
  if (!steps) return nodesCard(execution, "Results and errors are private");
  if (steps instanceof Refusal) return [loaded(steps), nodesCard(execution)];
  const byId = new Map(jobs.map((job) => [job.jobId, job]));
  const list = (some, actions) =>
    h(
      "ol.run-steps",
      some.map((step) => stepRow(step, byId.get(step.jobId), actions?.(step))),
    );
  const { blocked, steps: page, stepCount } = steps;
  return [
    blocked.length > 0 &&
      card(
        { title: isOpenRun(run) ? "Blocked by" : "Stopped at" },
        list(blocked, (step) => resolutionButtons(run, step)),
      ),
    card(
      { title: "Steps", aside: page.length < stepCount ? stepPager(steps, parameters) : counted(stepCount, "step") },
      list(page),
    ),
  ];
}

function stepPager({ steps, stepCount, nextCursor }, parameters) {
  const from = (label, first) => h("a", { href: address("run", { ...parameters, steps: first || null }) }, label);
  const first = steps[0]?.frame ?? stepCount;
  return [
    steps.length > 0 && h("span", `${count(first + 1)} to ${count(first + steps.length)} of ${count(stepCount)}`),
    first > 0 && from("Earlier steps", Math.max(0, first - STEPS_BACK)),
    nextCursor && from("Later steps", nextCursor),
  ];
}

function stepRow(step, job, actions) {
  const { frame, name, item, status, attempt, delayedUntil } = step;
  const detail = stepDetail(step);
  return h(
    "li",
    { "data-key": frame, class: item != null && !actions && "item" },
    h(
      "header",
      id(name),
      badge(status),
      attempt > 1 && h("small", `attempt ${attempt}`),
      job && pageLink("job", step.executor ? "Log and diff" : "Job", null, { id: job.jobId }),
    ),
    detail && h("p.muted", detail, delayedUntil && [" The delay ends at ", time(delayedUntil), "."]),
    stepOutput(step),
    actions && h("div.actions", actions),
  );
}

/** Its summary, without the status that is shown beside it. */
export function stepDetail({ status, summary }) {
  const rest = summary.replace(new RegExp(`^${words(status)}[.:] ?`), "");
  return rest && sentence(rest);
}

export function stepOutput({ frame, error, result, truncated, artifact }) {
  const text = (content, kind) =>
    h("pre.excerpt", { class: kind, tabindex: !SHORT_RESULT.test(content) && 0 }, content);
  if (error) return text(error, "bad");
  if (!result) return null;
  if (!truncated && SHORT_RESULT.test(result)) return text(result);
  const rest = artifact
    ? download(artifact, "Download all of it", `step-${frame}.json`)
    : [h("code", "plans results --node"), " prints all of it."];
  return disclosure({ summary: "Result" }, text(result), truncated && h("small", "This is only its beginning. ", rest));
}

function nodesCard({ nodes }, aside) {
  return card(
    { title: "Steps", aside },
    table({ Node: ([node]) => id(node), Status: ([, status]) => badge(status) }, Object.entries(nodes)),
  );
}
