// The basic elements that pages are built from.

import { address } from "../lib/address.js";
import { Refusal } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { explain } from "../lib/errors.js";
import { NOTHING, count, moment, words } from "../lib/format.js";

const NAMES_SHOWN = 12;

const TONES = {
  good: ["succeeded", "open", "healthy", "passed", "executable", "approved", "done", "on", "no_worse", "completed"],
  bad: ["failed", "timed_out", "rejected", "stopped", "worse"],
  warn: ["halted", "retryable", "closed", "reviewable", "indeterminate", "inconclusive", "silent", "paused", "held"],
  busy: ["waiting", "queued", "leased", "running", "pending", "shadow", "canary", "active"],
};

export const toneOf = (state) => Object.keys(TONES).find((tone) => TONES[tone].includes(state)) ?? "idle";

export const badge = (state, label = words(state)) => h(`span.badge.${toneOf(state)}`, label);

/** An id, isolated so that right-to-left text cannot reorder its surroundings. */
export const id = (text) => (text == null ? NOTHING : h("bdi.id", text));

/** A link to the page of a run, a job or a plan. */
export const link = (page, key) => (key == null ? NOTHING : h("a.clip", { href: address(page, { id: key }) }, id(key)));

/** A link to one of the console's pages. `kind` is a class, such as `button`. */
export function pageLink(page, label, kind, parameters) {
  return h("a", { href: address(page, parameters), class: kind }, label);
}

/** A list of names, each set apart so that none can pass for two. A long one opens on request. */
export function names(all) {
  const chips = (some) =>
    h(
      "span.names",
      some.map((name) => [h("bdi.id", name), " "]),
    );
  if (all.length <= NAMES_SHOWN) return all.length ? chips(all) : "none";
  const rest = h(
    "details",
    h("summary", `and ${count(all.length - NAMES_SHOWN)} more`),
    h("pre", all.slice(NAMES_SHOWN).join("\n")),
  );
  return [chips(all.slice(0, NAMES_SHOWN)), rest];
}

/** The server's wording, with its `commands` and `settings` shown as code. */
export const withCode = (text) => text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? h("code", part) : part));

export const time = (at) => (at ? h("time", { datetime: at, title: at }, moment(at)) : NOTHING);

export const empty = (text) => h("p.empty", text);

export function notice(tone, title, text, ...actions) {
  return h(`div.notice.${tone}`, h("div", h("strong", title), text && h("p", text)), h("div.actions", actions));
}

/** `view(data)`, or else why the data could not be read. `data` comes from `optional`. */
export function loaded(data, view) {
  return data instanceof Refusal ? notice("warn", "This cannot be shown", explain(data)) : view(data);
}

/** A section that the reader opens and closes. `open` is only how it starts. */
export function disclosure({ summary, key, open = false }, ...body) {
  return h("details", { "data-key": key, open }, h("summary", summary), h("div.stack", body));
}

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

/**
 * `columns` maps each heading to the function that fills its cell, and `key` gives a row's identity. A table that is
 * `moving` holds live updates while it is in use. On a phone, one with over three columns shows each row as a block.
 */
export function table(columns, rows, { none = "None.", moving = false, key } = {}) {
  if (!rows.length) return empty(none);
  const cells = (row) =>
    Object.entries(columns).map(([name, cell]) => h("td", { "data-label": name }, cell(row) ?? NOTHING));
  return h(
    "div.scroll",
    h(
      "table",
      { class: Object.keys(columns).length > 3 && "wide" },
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
        rows.map((row) => h("tr", { "data-key": key?.(row) }, cells(row))),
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
