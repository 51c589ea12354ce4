// One plan: what it is for, its authority, its reviews, its graph and prose, and its run's progress.

import { redraw } from "../lib/address.js";
import { may, optional, read, readAll, send, session } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { explain } from "../lib/errors.js";
import { counted, words } from "../lib/format.js";
import { remembered } from "../lib/visit.js";
import { announce, dismiss } from "../parts/announcements.js";
import { badge, button, card, facts, heading, id, link, notice, pageLink, time } from "../parts/elements.js";
import { isOpenRun } from "../parts/outcome.js";
import { graphAndProse, isolated, showInProse } from "../parts/plan-prose.js";
import { approve, authority, reject, reviews, withdraw } from "../parts/plan-review.js";
import { progressBadge } from "./plans.js";

const DISPOSITIONS = { plan_approved: "approved", plan_rejected: "rejected", plan_approval_withdrawn: "withdrawn" };

export const plan = {
  title: "Plan",
  section: "plans",

  async load({ id: planId }) {
    const [found, loaded] = await Promise.all([
      optional(read("FindPlans", { planId })), // a reviewer can work while the plans projector is behind
      may("plan.get") ? loadContent(planId) : loadPublicParts(planId),
    ]);
    return { ...loaded, progress: found.plans?.[0]?.progress };
  },

  view: (data) => (data.planDocument ? reviewersView(data) : auditorsView(data)),
};

/** The digests that this visit has seen: the one that the user is reading, and the last one announced. */
const digests = () => remembered("digests", () => ({}));

/** The result of `load`, which is expensive, and so is called only when `version` changes. */
async function cached(version, load) {
  const [cache, key] = [remembered("plan", () => ({})), JSON.stringify(version)];
  if (cache.key !== key) Object.assign(cache, { key, value: await load() });
  return cache.value;
}

async function loadContent(planId) {
  const seen = digests();
  const status = await send("plan.status", { planId });
  const { revision, state, updatedAt, lastReview, changedTools } = status;
  const [planDocument, past] = await cached([planId, revision, state, updatedAt, lastReview, changedTools], () =>
    Promise.all([send("plan.get", { planId }), readAll("reviews", (after) => send("plan.reviews", { planId, after }))]),
  );
  seen.reading ??= planDocument.digest;
  if (seen === digests() && planDocument.digest !== (seen.announced ?? seen.reading)) {
    seen.announced = planDocument.digest;
    announce("warn", `Plan ${planId} was just changed`, "What you have read may be out of date.");
  }
  return { status, planDocument, past };
}

async function loadPublicParts(planId) {
  const status = await read("GetPlanSummary", { planId });
  const [events, run] = await Promise.all([
    cached([planId, status.lastReview], () =>
      readAll("events", (after) => read("ListPlanEvents", { planId, after, limit: 1000 })),
    ),
    status.runId && optional(read("GetRun", { runId: status.runId })),
  ]);
  const decisions = events.filter(({ type }) => type in DISPOSITIONS);
  const past = decisions.map(({ type, timestamp, data }) => ({
    review: { ...data, disposition: DISPOSITIONS[type], decidedAt: timestamp },
  }));
  return { status, run, past: past.reverse() };
}

function auditorsView({ status, run, past, progress }) {
  return [
    heading(["Plan ", id(status.planId)], progressBadge(progress)),
    notice("idle", "Its content is private", "Reviewers and admins may read it, and the reasons for its reviews."),
    h(
      "div.columns",
      card({ title: "Summary" }, summary(status, run?.gating, progress === "run_deleted")),
      card({ title: "Reviews" }, reviews(past)),
    ),
  ];
}

function reviewersView({ status, planDocument, past, progress }) {
  const { content } = planDocument;
  const hasChanged = (digests().reading ?? planDocument.digest) !== planDocument.digest;
  const { request } = content.provenance;
  return [
    heading(["Plan ", id(status.planId)], progressBadge(progress), actions(status, planDocument, progress, hasChanged)),
    hasChanged &&
      notice(
        "bad",
        "The plan changed after you opened it",
        "This is the new version. Read it again from the top.",
        button("Review the new version", () => acceptNewVersion(planDocument)),
      ),
    notices(status, planDocument, progress),
    h(
      "div.plan-facts",
      card(
        { title: "Summary" },
        request && h("div", h("h3", "Its author says it was asked for"), h("p.request", { dir: "auto" }, request)),
        summary(status, content.graph.target, status.runDeleted),
      ),
      card({ title: "Authority" }, authority(planDocument, showInProse)),
      status.execution && runProgress(status.execution, status.runId),
      card({ title: "Reviews" }, reviews(past)),
    ),
    graphAndProse(planDocument, status.execution?.nodes),
  ];
}

const canStillRun = ({ runId, execution }) => !runId || isOpenRun(execution);

function actions(status, planDocument, progress, hasChanged) {
  if (!may("review.approve") || status.digest !== planDocument.digest) return null;
  const isApproved = status.review?.disposition === "approved" && progress !== "expired";
  return [
    isApproved && canStillRun(status) && button("Withdraw approval", () => withdraw(planDocument, status.runId), "warning"),
    !status.runId && button("Reject", () => reject(planDocument), "warning"),
    !status.cannotApprove && !hasChanged && button("Approve", () => approve(planDocument), "primary"),
  ];
}

function acceptNewVersion({ digest }) {
  digests().reading = digest;
  dismiss();
  redraw();
  document.querySelector("main").focus();
}

function notices(status, { issues }, progress) {
  const { changedTools, cannotApprove, lastReview, runId } = status;
  const awaitsApproval = status.state === "reviewable" || progress === "expired";
  const toolsMatter = changedTools.length > 0 && canStillRun(status);
  const remedy = runId
    ? "Its run can start no more steps until an admin restores the definition."
    : "The plan cannot be approved or run. An admin can restore the definition, or you can reject the plan so that it is frozen anew.";
  return [
    toolsMatter && notice("bad", `Changed in the catalogue since the freeze: ${changedTools.join(", ")}`, remedy),
    awaitsApproval &&
      cannotApprove &&
      !toolsMatter &&
      notice("warn", "You cannot approve this plan", explain({ code: "forbidden", message: cannotApprove })),
    progress === "expired" && notice("warn", "Its approval has expired", "It cannot run until it is approved again."),
    lastReview?.disposition === "approved" &&
      !status.review &&
      notice("warn", `The approval by ${lastReview.decidedBy} no longer holds`, "The plan was unfrozen after it."),
    status.state === "reviewable" &&
      lastReview?.disposition === "rejected" &&
      notice(
        "warn",
        `${lastReview.decidedBy} rejected this plan earlier`,
        lastReview.digest === status.digest
          ? "It has come back unchanged."
          : "The reason, and what has changed, are under Reviews.",
      ),
    issues.length > 0 &&
      notice(
        "warn",
        `${counted(issues.length, "issue")}, listed near the end of the prose`,
        isolated(issues[0].message),
      ),
  ];
}

/** `target` has the tenant and the workspace. An auditor learns them only from the plan's run. */
function summary(status, target, runDeleted) {
  return facts({
    Tenant: target && id(target.tenantId),
    Workspace: target && id(target.workspace),
    Digest: status.digest && id(status.digest),
    Created: time(status.createdAt),
    "Cloned from": status.lineage && link("plan", status.lineage.parentId),
    Run: status.runId && (runDeleted ? [id(status.runId), ", which has been deleted"] : link("run", status.runId)),
  });
}

function runProgress({ status, cause, steps, blocked }, runId) {
  const stuck = (frame) => h("div", id(frame.node), `: ${words(frame.failure ?? frame.status)}`);
  return card(
    { title: "Progress", aside: badge(status, status === "waiting" ? "In progress" : undefined) },
    facts({
      Steps: steps,
      [status === "halted" ? "Why it halted" : "Why it is halting"]: cause && session.vocabulary.halts[cause],
      "Blocked at": status === "halted" && blocked.length > 0 && blocked.map(stuck),
    }),
    h("div.remedies", pageLink("run", "See each step's result or error", null, { id: runId })),
  );
}
