// What a reviewer decides on, the earlier decisions, and the dialogs that make a new one.

import { send } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { moment, words } from "../lib/format.js";
import { ask } from "./dialog.js";
import { badge, disclosure, empty, field, id, table, time } from "./elements.js";
import { isolated, proseLine } from "./plan-prose.js";

const MODIFYING = ["create", "update", "delete"];
const DECISIONS = { approved: "Approved", rejected: "Rejected", withdrawn: "Approval withdrawn" };
const LIFETIMES_IN_HOURS = { "In 1 hour": 1, "In 8 hours": 8, "In 1 day": 24, "In 1 week": 168 };

/** Unknown effects first, then the claims, then their limits. `onStep(node)` makes a step's name a link. */
export function authority({ content, unknownEffects, authoritySet, limits: declared }, onStep) {
  const limits = [...repeatedSteps(content), ...declared];
  const columns = {
    May: ({ verb }) => h(`span.badge.${MODIFYING.includes(verb) ? "warn" : "idle"}`, words(verb)),
    Scope: ({ scope }) => h("span.whole", id(scope)),
    Capability: ({ capability }) => h("span.whole", capability),
  };
  const step = (node) =>
    onStep ? h("button.step-link", { type: "button", onclick: () => onStep(node) }, id(node)) : id(node);
  const limit = ({ node, text, warning }) =>
    h("li", warning && [h("span.badge.warn", "Warning"), " "], node && [step(node), ": "], isolated(text));
  return [
    unknownEffects.length > 0 &&
      h(
        "div.unknown.bad",
        h("strong", "Unknown effects"),
        h("p", "These tools declare no authority, and may change or delete anything they reach:"),
        h(
          "ul.points",
          unknownEffects.map((tool) => h("li", id(tool))),
        ),
      ),
    (authoritySet.length > 0 || !unknownEffects.length) && table(columns, authoritySet, { none: "It claims none." }),
    limits.length > 0 && h("div.limits", h("h3", "Limits"), h("ul.points", limits.map(limit))),
  ];
}

/** A clone runs again what its parent's run has completed. The prose says so too, but the dialog has no prose. */
function repeatedSteps({ graph, provenance }) {
  const completed = new Set(provenance.lineage?.completedAtClone);
  const text = "Completed in the plan that this was cloned from, and runs again.";
  return graph.nodes
    .filter(({ id: node, kind }) => completed.has(node) && ["call", "agent"].includes(kind))
    .map(({ id: node }) => ({ node, text, warning: true }));
}

/** Newest first. An auditor's have no `reason` or `changes`. */
export function reviews(past) {
  if (!past.length) return empty("Nobody has reviewed it yet.");
  return h(
    "ol.reviews",
    past.map((each, index) => pastReview(each, past.length - index, index === 0)),
  );
}

function pastReview({ review, revision, reason, changes }, number, isLatest) {
  const summary = isLatest ? "What has changed since" : "What changed before the next review";
  return h(
    "li",
    { "data-key": number },
    h(
      "div",
      badge(review.disposition, DECISIONS[review.disposition]),
      ` by ${review.decidedBy}, `,
      time(review.decidedAt),
    ),
    reason && h("p.reason", { dir: "auto" }, reason),
    h(
      "small",
      revision === undefined ? "Digest " : `Revision ${revision}, digest `,
      id(review.digest.slice(0, 12)),
      review.expiresAt && [". Valid until ", time(review.expiresAt)],
    ),
    changes?.length > 0 &&
      disclosure({ summary, key: summary, open: isLatest }, h("div.prose", changes.map(proseLine))),
    changes?.length === 0 && isLatest && h("small", "The plan has not changed since."),
  );
}

function subject({ content, digest }) {
  const { tenantId, workspace } = content.graph.target;
  return { Plan: id(content.planId), Tenant: id(tenantId), Workspace: id(workspace), Digest: id(digest) };
}

const reasonField = (hint) =>
  field("Reason", h("textarea", { name: "reason", required: true, maxlength: 4096, dir: "auto" }), hint);

export function approve(planDocument) {
  const { content, digest, authoritySet, unknownEffects } = planDocument;
  const lifetimes = Object.entries(LIFETIMES_IN_HOURS).map(([label, hours]) =>
    h("option", { value: hours * 3_600_000 }, label),
  );
  ask({
    title: "Approve this plan?",
    subject: subject(planDocument),
    body: [
      // The focus starts here. On the first field, it would scroll the authority out of view.
      h("p", { tabindex: -1, autofocus: true }, "It may then run once, with this authority:"),
      authority(planDocument),
      field(
        "Expires",
        h("select", { name: "expiresInMs" }, h("option", { value: "" }, "As late as the engine allows"), lifetimes),
        "Its run must start before then. Unless the engine sets a limit, the first choice never expires.",
      ),
      field("Reason, if any", h("input", { name: "reason", maxlength: 4096, dir: "auto" })),
    ],
    confirm: "Approve",
    act: ({ reason, expiresInMs }) =>
      send("review.approve", {
        planId: content.planId,
        digest,
        authoritySet,
        unknownEffects,
        reason,
        expiresInMs: Number(expiresInMs) || undefined,
      }),
    done: ({ planId, review }) => `Approved ${planId}${review.expiresAt ? `, until ${moment(review.expiresAt)}` : ""}`,
  });
}

export function reject(planDocument) {
  const { content, digest } = planDocument;
  ask({
    title: "Reject this plan?",
    subject: subject(planDocument),
    body: reasonField("It goes back to its author with this."),
    confirm: "Reject",
    danger: true,
    act: ({ reason }) => send("review.reject", { planId: content.planId, digest, reason }),
    done: ({ planId }) => `Rejected ${planId}`,
  });
}

export function withdraw(planDocument, runId) {
  const { content, digest } = planDocument;
  ask({
    title: "Withdraw this plan's approval?",
    subject: { ...subject(planDocument), Run: runId && id(runId) },
    body: [
      runId
        ? h(
            "p",
            "Its run is cancelled: running steps are asked to stop, and no other starts. What has run is not undone.",
          )
        : h("p", "It then awaits review again. If its run starts before you confirm, that is cancelled."),
      reasonField(),
    ],
    confirm: "Withdraw",
    danger: true,
    act: ({ reason }) => send("review.withdraw", { planId: content.planId, digest, reason }),
    done: (plan) =>
      `Withdrew the approval of ${plan.planId}${plan.runId ? `, and asked run ${plan.runId} to stop` : ""}`,
  });
}
