// A list's filters, which live in the address. Each is `{name, label, kind, suggestions}`.
// The value of a `private` one stays in this tab's memory, and the address has only a random key to it.

import { address, go } from "../lib/address.js";
import { refusal } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { disclosure, field } from "./elements.js";

const WIDE = matchMedia("(width >= 48rem)");

const privateValues = new Map();
addEventListener("sessionchange", () => privateValues.clear());

function keepPrivately(value) {
  const known = [...privateValues.keys()].find((key) => privateValues.get(key) === value);
  const key = known ?? Math.random().toString(36).slice(2);
  privateValues.set(key, value);
  return key;
}

function localTime(instant) {
  const date = new Date(instant);
  return Number.isNaN(+date) ? "" : new Date(date - date.getTimezoneOffset() * 60_000).toISOString().slice(0, 16);
}

const same = (value) => value;
const KINDS = {
  text: { type: "search", toAddress: same, toInput: same },
  private: { type: "search", toAddress: keepPrivately, toInput: (key) => privateValues.get(key) },
  time: { type: "datetime-local", toAddress: (local) => new Date(local).toISOString(), toInput: localTime },
};

/** The filters as a request. Throws if a private value is no longer known, so that the list is not wider than it seems. */
export function filterValues(filters, parameters) {
  const value = ({ name, label, kind }) => {
    if (kind !== "private") return parameters[name];
    if (privateValues.has(parameters[name])) return privateValues.get(parameters[name]);
    const message = `the ${label.toLowerCase()} is not kept in the address, so enter it again`;
    throw refusal(message);
  };
  return Object.fromEntries(filters.filter(({ name }) => parameters[name]).map((each) => [each.name, value(each)]));
}

export function filterForm(page, filters, parameters) {
  const { status } = parameters;
  const inUse = filters.filter(({ name }) => parameters[name]);

  function onsubmit(event) {
    event.preventDefault();
    const entered = filters.map(({ name, kind = "text" }) => {
      const value = event.target.elements[name].value.trim();
      return [name, value && KINDS[kind].toAddress(value)];
    });
    go(page, { status, ...Object.fromEntries(entered) });
  }

  function control({ name, label, kind = "text", suggestions }) {
    const { type, toInput } = KINDS[kind];
    const value = parameters[name] && toInput(parameters[name]);
    const list = suggestions && `${name}-suggestions`;
    const options = suggestions?.map((each) => h("option", { value: each }));
    const max = kind === "time" && "9999-12-31T23:59";
    return [
      field(label, h("input", { type, name, value, list, max, maxlength: 512, autocomplete: "off" })),
      list && h("datalist", { id: list }, options),
    ];
  }

  const form = h(
    "form.filters",
    {
      onsubmit,
      "aria-label": "Filters",
      "data-key": JSON.stringify(inUse.map(({ name }) => [name, parameters[name]])),
    },
    filters.map(control),
    h("div.actions", h("button", "Apply"), inUse.length > 0 && h("a", { href: address(page, { status }) }, "Clear")),
  );
  const summary = inUse.length ? `Filters: ${inUse.map(({ label }) => label.toLowerCase()).join(", ")}` : "Filters";
  return h("section.card.filter-card", disclosure({ summary, open: WIDE.matches }, form));
}
