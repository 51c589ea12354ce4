// One plan: its graph beside its prose and its authority, the decision on it, and its run's progress.

import { reload } from "../lib/address.js";
import { may, read, send } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { counted, words } from "../lib/format.js";
import { ask } from "../parts/dialog.js";
import { badge, button, card, facts, field, heading, id, link, notice, table, time } from "../parts/elements.js";
import { graph } from "../parts/graph.js";
import { STAGES } from "./plans.js";

const MODIFYING = ["create", "update", "delete"];

// A document is costly to make, and changes only with its plan.
let kept = {};

// The digest of each plan as its reader first saw it, even as a draft. An author must not swap a plan unnoticed.
const begun = new Map();

export const plan = {
  title: "Plan",
  section: "plans",

  async load({ id: planId }) {
    if (!may("plan.get")) return { status: await read("GetPlanSummary", { planId }) };
    const status = await send("plan.status", { planId });
    const version = JSON.stringify([planId, status.revision, status.state, status.updatedAt]);
    if (kept.version !== version) kept = { version, paper: await send("plan.get", { planId }) };
    if (!begun.has(planId)) begun.set(planId, kept.paper.digest);
    return { status, paper: kept.paper };
  },

  view({ status, paper }) {
    const title = [["Plan ", id(status.planId)], badge(status.state, STAGES[status.state])];
    if (!paper)
      return [heading(...title), notice("idle", "Its content is private", "Reviewers and admins may read it.")];
    const { review, execution } = status;
    const open = status.state === "reviewable" && status.digest === paper.digest;
    const swapped = open && begun.get(status.planId) !== paper.digest;
    return [
      heading(
        ...title,
        open && may("review.reject") && button("Reject", () => reject(paper), "warning"),
        swapped && button("Review the new version", () => beginAgain(paper)),
        open && !swapped && may("review.approve") && button("Approve", () => approve(paper), "primary"),
      ),
      swapped && notice("bad", "The plan changed after you opened it", "Read it again from the top."),
      issues(paper),
      h(
        "div.columns",
        h(
          "div.stack.pinned",
          execution && progress(status.runId, execution),
          card(
            { title: "Graph", aside: `revision ${paper.content.revision}` },
            graph(paper.content.graph, execution?.nodes),
          ),
        ),
        h(
          "div.stack",
          review && verdict(review, paper),
          card({ title: "Authority" }, authority(paper)),
          card({ title: "In words" }, prose(paper)),
        ),
      ),
    ];
  },
};

function beginAgain({ content, digest }) {
  begun.set(content.planId, digest);
  reload();
}

/** A line that wraps is indented, so that an author's long text cannot pass for a line of its own. */
function prose(paper) {
  return h(
    "pre.prose",
    paper.prose
      .trimEnd()
      .split("\n")
      .map((line) => h("span", line, "\n")),
  );
}

function issues(paper) {
  const text = paper.issues.length > 0 && `${counted(paper.issues.length, "issue")}, listed at the end of the prose`;
  return text && notice("warn", text, paper.issues[0].message);
}

function authority({ authoritySet }) {
  const columns = {
    May: ({ verb }) => h(`span.badge.${MODIFYING.includes(verb) ? "warn" : "idle"}`, words(verb)),
    Scope: ({ scope }) => h("span.whole", id(scope)),
    Capability: ({ capability }) => h("span.whole", capability),
  };
  return table(columns, authoritySet, { none: "It declares none. The prose says what is known of each call." });
}

function verdict(review, paper) {
  return card(
    { title: "Review", aside: badge(review.disposition) },
    facts({
      By: review.decidedBy,
      When: time(review.decidedAt),
      Reason: paper.reviewReason || null,
      Digest: review.digest !== paper.digest && [id(review.digest), " (the plan has changed since)"],
    }),
  );
}

function progress(runId, { status, cause, steps, blocked }) {
  const stuck = (frame) => h("div", id(frame.node), ` ${frame.status}`, frame.failure && `: ${frame.failure}`);
  return card(
    { title: "Progress", aside: badge(status) },
    facts({
      Run: link("run", runId),
      Steps: steps,
      Halted: cause && words(cause),
      "Blocked at": blocked.length > 0 && blocked.map(stuck),
    }),
  );
}

function approve(paper) {
  const { content, digest, authoritySet } = paper;
  ask({
    title: "Approve this plan?",
    body: [
      h("p", "It may then run once, with this authority. The approval holds for this digest only:"),
      h("p.muted", id(digest)),
      authority(paper),
      field("Reason, if any", h("input", { name: "reason", maxlength: 4096 })),
    ],
    confirm: "Approve",
    act: ({ reason }) => send("review.approve", { planId: content.planId, digest, authoritySet, reason }),
  });
}

function reject({ content, digest }) {
  ask({
    title: "Reject this plan?",
    body: field(
      "Reason",
      h("textarea", { name: "reason", required: true, maxlength: 4096 }),
      "It goes back to its author with this.",
    ),
    confirm: "Reject",
    danger: true,
    act: ({ reason }) => send("review.reject", { planId: content.planId, digest, reason }),
  });
}
