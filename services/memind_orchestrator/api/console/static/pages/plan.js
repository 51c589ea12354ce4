// One plan: its graph, description and authority, its review, and its run's progress.

import { reload } from "../lib/address.js";
import { may, read, send } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { counted, words } from "../lib/format.js";
import { ask } from "../parts/dialog.js";
import { badge, button, card, facts, field, heading, id, link, notice, table, time } from "../parts/elements.js";
import { graph } from "../parts/graph.js";
import { STAGES } from "./plans.js";

const MODIFYING = ["create", "update", "delete"];

// The plan's document is expensive to render, so it is cached until the plan changes.
let cached = {};

// The digest of each plan when the user first opened it, to warn them if the author changes it during review.
const firstSeenDigests = new Map();

export const plan = {
  title: "Plan",
  section: "plans",

  async load({ id: planId }) {
    if (!may("plan.get")) return { status: await read("GetPlanSummary", { planId }) };
    const status = await send("plan.status", { planId });
    const version = JSON.stringify([planId, status.revision, status.state, status.updatedAt]);
    if (cached.version !== version) cached = { version, planDocument: await send("plan.get", { planId }) };
    if (!firstSeenDigests.has(planId)) firstSeenDigests.set(planId, cached.planDocument.digest);
    return { status, planDocument: cached.planDocument };
  },

  view({ status, planDocument }) {
    const title = [["Plan ", id(status.planId)], badge(status.state, STAGES[status.state])];
    if (!planDocument)
      return [heading(...title), notice("idle", "Its content is private", "Reviewers and admins may read it.")];
    const { review, execution } = status;
    const open = status.state === "reviewable" && status.digest === planDocument.digest;
    const swapped = open && firstSeenDigests.get(status.planId) !== planDocument.digest;
    return [
      heading(
        ...title,
        open && may("review.reject") && button("Reject", () => reject(planDocument), "warning"),
        swapped && button("Review the new version", () => acceptNewVersion(planDocument)),
        open && !swapped && may("review.approve") && button("Approve", () => approve(planDocument), "primary"),
      ),
      swapped && notice("bad", "The plan changed after you opened it", "Read it again from the top."),
      issues(planDocument),
      h(
        "div.columns",
        h(
          "div.stack.pinned",
          execution && progress(status.runId, execution),
          card(
            { title: "Graph", aside: `revision ${planDocument.content.revision}` },
            graph(planDocument.content.graph, execution?.nodes),
          ),
        ),
        h(
          "div.stack",
          review && verdict(review, planDocument),
          card({ title: "Authority" }, authority(planDocument)),
          card({ title: "In words" }, prose(planDocument)),
        ),
      ),
    ];
  },
};

function acceptNewVersion({ content, digest }) {
  firstSeenDigests.set(content.planId, digest);
  reload();
}

/** A line that wraps is indented, so that an author's long text cannot pass for a line of its own. */
function prose(planDocument) {
  return h(
    "pre.prose",
    planDocument.prose
      .trimEnd()
      .split("\n")
      .map((line) => h("span", line, "\n")),
  );
}

function issues(planDocument) {
  const text = planDocument.issues.length > 0 && `${counted(planDocument.issues.length, "issue")}, listed at the end of the prose`;
  return text && notice("warn", text, planDocument.issues[0].message);
}

function authority({ authoritySet }) {
  const columns = {
    May: ({ verb }) => h(`span.badge.${MODIFYING.includes(verb) ? "warn" : "idle"}`, words(verb)),
    Scope: ({ scope }) => h("span.whole", id(scope)),
    Capability: ({ capability }) => h("span.whole", capability),
  };
  return table(columns, authoritySet, { none: "It declares none. The prose says what is known of each call." });
}

function verdict(review, planDocument) {
  return card(
    { title: "Review", aside: badge(review.disposition) },
    facts({
      By: review.decidedBy,
      When: time(review.decidedAt),
      Reason: planDocument.reviewReason || null,
      Digest: review.digest !== planDocument.digest && [id(review.digest), " (the plan has changed since)"],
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

function approve(planDocument) {
  const { content, digest, authoritySet, unknownEffects } = planDocument;
  ask({
    title: "Approve this plan?",
    body: [
      h("p", "It may then run once, with this authority. The approval holds for this digest only:"),
      h("p.muted", id(digest)),
      authority(planDocument),
      field("Reason, if any", h("input", { name: "reason", maxlength: 4096 })),
    ],
    confirm: "Approve",
    act: ({ reason }) => send("review.approve", { planId: content.planId, digest, authoritySet, unknownEffects, reason }),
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
