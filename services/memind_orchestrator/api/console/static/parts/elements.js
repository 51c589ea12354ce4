// The basic elements that pages are built from.

import { address } from "../lib/address.js";
import { h } from "../lib/dom.js";
import { NOTHING, moment, words } from "../lib/format.js";

const TONES = {
  good: ["succeeded", "open", "healthy", "passed", "executable", "approved", "done", "on"],
  bad: ["failed", "timed_out", "rejected", "stopped"],
  warn: ["halted", "retryable", "closed", "reviewable", "indeterminate", "inconclusive", "silent"],
  busy: ["waiting", "queued", "leased", "running", "pending", "shadow", "canary", "active"],
};

export const toneOf = (state) => Object.keys(TONES).find((tone) => TONES[tone].includes(state)) ?? "idle";

export const badge = (state, label = words(state)) => h(`span.badge.${toneOf(state)}`, label);

/** An id, isolated so that right-to-left text cannot reorder its surroundings. */
export const id = (text) => (text == null ? NOTHING : h("bdi.id", text));

/** A link to the page of a run, a job or a plan. */
export const link = (page, key) => (key == null ? NOTHING : h("a.clip", { href: address(page, { id: key }) }, id(key)));

export const time = (at) => (at ? h("time", { datetime: at, title: at }, moment(at)) : NOTHING);

export const empty = (text) => h("p.empty", text);

export const notice = (tone, title, text) => h(`div.notice.${tone}`, h("strong", title), h("p", text));

export const button = (label, onclick, kind = "plain") => h(`button.${kind}`, { type: "button", onclick }, label);

export const heading = (title, ...actions) => h("div.heading", h("h1", title), h("div.actions", actions));

export function card({ title, aside }, ...body) {
  return h("section.card", { "aria-label": title }, h("header", h("h2", title), h("div.aside", aside)), body);
}

/** Pairs of name and value. Those without a value are left out. */
export function facts(pairs) {
  const given = Object.entries(pairs).filter(([, value]) => value != null && value !== false);
  return h(
    "dl.facts",
    given.map(([name, value]) => [h("dt", name), h("dd", value)]),
  );
}

export function figures(pairs) {
  return h(
    "dl.figures",
    Object.entries(pairs).map(([name, value]) => h("div", h("dt", name), h("dd", value))),
  );
}

/** `columns` maps each heading to the function that fills its cell. */
export function table(columns, rows, { none = "None.", moving = false } = {}) {
  if (!rows.length) return empty(none);
  const cells = (row) => Object.values(columns).map((cell) => h("td", cell(row) ?? NOTHING));
  return h(
    "div.scroll",
    h(
      "table",
      h(
        "thead",
        h(
          "tr",
          Object.keys(columns).map((name) => h("th", { scope: "col" }, name)),
        ),
      ),
      h(
        "tbody",
        { class: moving && "moving" },
        rows.map((row) => h("tr", cells(row))),
      ),
    ),
  );
}

/** Links of which one is current. Each choice is `[label, href, isCurrent]`. */
export function tabs(label, choices) {
  const tab = ([text, href, current]) => h("a", { href, "aria-current": current && "true" }, text);
  return h("nav.tabs", { "aria-label": label }, choices.map(tab));
}

export const field = (label, control, hint) => h("label.field", h("span", label), control, hint && h("small", hint));

export const checkbox = (name, label, checked) =>
  h("label.check", h("input", { type: "checkbox", name, checked }), label);
