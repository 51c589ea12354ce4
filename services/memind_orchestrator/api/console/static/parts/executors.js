// One executor's verdict: why its handoffs fail, what its guard saw, and reopening it.

import { address } from "../lib/address.js";
import { may, send } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, percent, sentence, words } from "../lib/format.js";
import { ranking } from "./charts.js";
import { cost } from "./comparison.js";
import { ask, reasonField } from "./dialog.js";
import { badge, button, card, disclosure, figures, id, link, notice, table, time } from "./elements.js";

// The verdict counts these, but no run has them as its reason.
const NOT_A_RUNS_REASON = ["(other)", "unknown", "validation_failed"];

const judged = ({ succeeded, failed }) => succeeded + failed;

const TASK_TYPES = {
  "Task type": (each) => h("span.whole", each.taskType),
  Handoffs: (each) => `${percent(each.handoffs.successRate)} of ${count(judged(each.handoffs))}`,
  Native: (each) => `${percent(each.native.successRate)} of ${count(judged(each.native))}`,
  Verdict: (each) => badge(each.verdict),
};

const OUTLIERS = {
  "Set aside": ({ kind, name }) => [`${words(kind)} `, id(name)],
  Failed: ({ failures, runs }) => `${count(failures)} of ${count(runs)}`,
  Examples: ({ exampleRunIds }) => exampleRunIds.map((runId) => link("run", runId)),
};

/** `guardEvents` holds the evidence as it was when the guard closed. */
export function executorCard(each, guardEvents) {
  const { executor, guard, handoffs } = each;
  const closing = guardEvents.findLast(({ type, data }) => type === "guard_tripped" && data.executor === executor);
  const runsWith = (reason) =>
    address("runs", { executor, reason: NOT_A_RUNS_REASON.includes(reason) ? null : reason });
  return card(
    { title: `Executor ${executor}`, aside: [!each.enabled && badge("off", "Not enabled"), badge(each.verdict)] },
    guard.trippedAt
      ? notice(
          "bad",
          ["The guard closed it at ", time(guard.trippedAt)],
          [
            closing && sentence(closing.data.evidence.explanation),
            " Its tasks go to Native until an admin reopens it.",
          ],
          may("guard.reopen") && button("Reopen", () => reopen(guard)),
        )
      : h("p", sentence(each.explanation)),
    figures({
      "Success rate": percent(handoffs.successRate),
      Succeeded: count(handoffs.succeeded),
      Failed: count(handoffs.failed),
      Excluded: count(handoffs.excluded),
      Cost: cost(handoffs.usage),
    }),
    ranking("Reasons for failure", handoffs.failureReasons, runsWith),
    each.outliers.length > 0 && [
      h("p.muted", "These fail while the others do not, so their runs are left out of the verdict."),
      table(OUTLIERS, each.outliers),
    ],
    each.taskTypes.length > 0 && disclosure({ summary: "By task type" }, table(TASK_TYPES, each.taskTypes)),
    h("small", guard.epoch ? "Counted since it was last reopened." : "Counted since its first handoff."),
  );
}

function reopen({ executor, epoch, trippedAt }) {
  ask({
    title: `Reopen handoff to ${executor}?`,
    subject: { Executor: executor, Closed: time(trippedAt) },
    body: [
      h("p", "It is handed work again, and its evidence starts afresh."),
      reasonField({ required: true, label: "What was fixed" }),
    ],
    confirm: "Reopen",
    act: ({ reason }) => send("guard.reopen", { executor, expectedEpoch: epoch, reason }),
    done: (guard) => `The guard of ${guard.executor} is open.`,
  });
}
