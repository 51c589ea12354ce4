// The review queue, and the other plans.

import { address } from "../lib/address.js";
import { read } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { badge, heading, link, table, tabs } from "../parts/elements.js";
import { LIMIT, pager } from "../parts/listing.js";

export const STAGES = { reviewable: "Awaiting review", executable: "Approved", editable: "Draft" };

const COLUMNS = {
  Plan: (plan) => link("plan", plan.planId),
  Digest: (plan) => plan.digest && h("span.id.muted", plan.digest.slice(0, 19)),
  State: (plan) => badge(plan.state, STAGES[plan.state]),
};

export const plans = {
  title: "Plans",
  section: "plans",

  load: ({ state = "reviewable", after }) => read("ListPlans", { state, after, limit: LIMIT }),

  view(page, { state = "reviewable", after }) {
    const tab = ([each, label]) => [label, address("plans", { state: each }), each === state];
    const none = state === "reviewable" ? "No plan awaits review." : "No plans here.";
    return [
      heading("Plans"),
      tabs("State", Object.entries(STAGES).map(tab)),
      h("section.card", table(COLUMNS, page.plans, { none, moving: true })),
      pager("plans", { state, after }, page.nextCursor),
    ];
  },
};
