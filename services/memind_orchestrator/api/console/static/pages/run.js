// One run: its timeline, and its state at any position in it.

import { may, send } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { words } from "../lib/format.js";
import { readReplay } from "../lib/replay.js";
import { ask } from "../parts/dialog.js";
import { badge, button, card, facts, heading, id, link, notice } from "../parts/elements.js";
import { cancelButton, jobFacts, runFacts } from "../parts/snapshots.js";
import { timeline } from "../parts/timeline.js";

export const run = {
  title: "Run",
  section: "runs",

  async load({ id: runId, at }) {
    const [now, then] = await Promise.all([readReplay({ runId }), at && readReplay({ runId, at })]);
    return { now, then: then || now };
  },

  view({ now, then }, parameters) {
    const status = now.run?.status;
    const when = parameters.at ? ` at position ${parameters.at}` : "";
    return [
      heading(
        ["Run ", id(now.runId)],
        status && badge(status),
        status === "halted" && may("run.resume") && button("Resume", () => resume(now.runId)),
        ["waiting", "halted"].includes(status) && cancelButton(now.runId),
      ),
      now.run?.inDoubt &&
        notice(
          "bad",
          "This run is in doubt",
          "The log was restored, and the run may have gone further than shown. Decide with memind-orchestrator doubts.",
        ),
      now.erased && notice("idle", "This run was deleted", "Its content is erased. The order of its events remains."),
      h(
        "div.columns",
        timeline("run", now.timeline, parameters),
        h(
          "div.stack",
          card({ title: `Run${when}` }, runFacts(then.run)),
          then.handoff && handoff(then.handoff),
          then.jobs.map((job) => card({ title: `Job${when}`, aside: link("job", job.jobId) }, jobFacts(job))),
        ),
      ),
    ];
  },
};

function handoff({ decision, gating, rules }) {
  // Each explanation reads "gate: cause", and a gate may have several.
  const causes = (gate) =>
    gating.explanations
      .filter((each) => each.startsWith(`${gate}: `))
      .map((each) => h("div", each.slice(gate.length + 2)));
  return card(
    { title: decision.handoffAllowed ? "Handoff allowed" : "Handoff refused" },
    facts({
      "Routing version": gating.routingVersion,
      "Set by": rules.find((rule) => rule.type === "routing_set")?.actor,
      ...Object.fromEntries(decision.closedGates.map((gate) => [words(gate), causes(gate)])),
    }),
  );
}

function resume(runId) {
  ask({
    title: "Resume this run?",
    body: h("p", id(runId), " goes on from where it halted."),
    confirm: "Resume",
    act: () => send("run.resume", { runId }),
  });
}
