// The plans that need attention, and all the others.

import { address, go } from "../lib/address.js";
import { may, read } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { words } from "../lib/format.js";
import { card, empty, heading, id, link, table, tabs, time, toneOf } from "../parts/elements.js";
import { LIMIT, pager } from "../parts/listing.js";

const ATTENTION = "needs_attention";
const NEEDING_ATTENTION = ["halted", "expired", "awaiting_review"];
const TABS = [ATTENTION, "awaiting_review", "approved", "in_progress", "halted", "ended", "rejected", "draft", "all"];

const label = (progress) => (progress === "expired" ? "Approval expired" : words(progress));
const TONES = { expired: "warn", awaiting_review: "warn", in_progress: "busy" };
const tone = (progress) => TONES[progress] ?? toneOf(progress);

export const progressBadge = (progress) => progress && h(`span.badge.${tone(progress)}`, label(progress));

const mayReadBriefs = () => may("FindPlanBriefs");

export const plans = {
  title: "Plans",
  section: "plans",

  /** One page of plans or, for those that need attention, a page for each cause. */
  load({ progress = ATTENTION, text, after }) {
    const find = (each) =>
      read(mayReadBriefs() ? "FindPlanBriefs" : "FindPlans", {
        progress: each === "all" ? null : each,
        text,
        after,
        limit: LIMIT,
      });
    return Promise.all((progress === ATTENTION ? NEEDING_ATTENTION : [progress]).map(find));
  },

  view(pages, { progress = ATTENTION, text, after }) {
    const tab = (each) => [label(each), address("plans", { progress: each, text }), each === progress];
    return [
      heading("Plans", search(text)),
      tabs("Progress", TABS.map(tab)),
      progress === ATTENTION ? attention(pages, text) : onePage(pages[0], { progress, text, after }),
    ];
  },
};

function search(text = "") {
  const hint = mayReadBriefs() ? "Id, request, tenant or workspace" : "Part of an id";
  const onsubmit = (event) => {
    event.preventDefault();
    go("plans", { progress: "all", text: event.target.elements.text.value.trim() });
  };
  const input = { type: "search", name: "text", value: text, maxlength: 512, placeholder: hint, "aria-label": hint };
  return h("form.plan-search", { role: "search", onsubmit }, h("input", input));
}

function attention(pages, text) {
  const cards = NEEDING_ATTENTION.map((progress, index) => {
    const { plans: found, nextCursor } = pages[index];
    const older =
      nextCursor && h("a", { href: address("plans", { progress, text, after: nextCursor }) }, "Older plans");
    return (found.length > 0 || older) && card({ title: label(progress), aside: older }, list(pages[index]));
  });
  if (cards.some(Boolean)) return cards;
  return h("section.card", empty(text ? "No plan that matches needs attention." : "No plan needs attention."));
}

const onePage = (page, parameters) => [h("section.card", list(page)), pager("plans", parameters, page.nextCursor)];

function list({ plans: found, nextCursor }) {
  const columns = {
    Plan: ({ plan }) => link("plan", plan.planId),
    ...(mayReadBriefs() && {
      Request: ({ brief }) => brief.request && h("span.brief", { dir: "auto" }, brief.request),
      Workspace: ({ brief }) => [id(brief.target.workspace), h("small.tenant", "tenant ", id(brief.target.tenantId))],
    }),
    Changed: ({ plan }) => time(plan.updatedAt),
    Progress: ({ plan, progress }) => [progressBadge(progress), earlierReview(plan, progress)],
  };
  const none = nextCursor ? "None among the plans searched so far. Older ones may match." : "No plans here.";
  return h("div.plan-list", table(columns, found, { none, moving: true, key: ({ plan }) => plan.planId }));
}

function earlierReview({ lastReview }, progress) {
  const text = { rejected: "rejected before", withdrawn: "approval withdrawn" }[lastReview?.disposition];
  return text && progress !== "rejected" && h("small.earlier", text);
}
