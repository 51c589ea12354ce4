// A page that lists runs or jobs: newest first by status and filters, or else by the start of an id.

import { address, go } from "../lib/address.js";
import { Refusal, optional, read } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { explain, fieldOf } from "../lib/errors.js";
import { words } from "../lib/format.js";
import { heading, id, notice, pageLink, table, tabs } from "./elements.js";
import { filterForm, filterValues } from "./filters.js";
import { statusLabel } from "./outcome.js";

export const LIMIT = 50;

export const reasonCell = ({ reason }) => (reason ? h("span.clip", id(reason)) : "");

export function listing({ section, list, find, key, statuses, filters, columns }) {
  const title = words(section);

  async function readPage({ prefix, status, after, ...parameters }) {
    if (prefix) return read(find, { prefix, limit: LIMIT });
    return list({ ...filterValues(filters(), parameters), status, after: after && Number(after), limit: LIMIT });
  }

  function search(value = "") {
    const onsubmit = (event) => {
      event.preventDefault();
      go(section, { prefix: event.target.elements.prefix.value.trim() });
    };
    const label = "Id, or its start";
    const input = { type: "search", name: "prefix", value, maxlength: 512, placeholder: label, "aria-label": label };
    return h("form", { role: "search", onsubmit, "data-key": value }, h("input", input));
  }

  function view(data, parameters) {
    const { prefix, after, ...rest } = parameters;
    const chosen = prefix ? {} : rest;
    const tab = (status) => [
      statusLabel(status ?? "all"),
      address(section, { ...chosen, status }),
      !prefix && chosen.status === status,
    ];
    return [
      heading(title, search(prefix)),
      filterForm(section, filters(), chosen),
      h(
        "div.heading",
        tabs("Status", [undefined, ...statuses].map(tab)),
        after && pager(section, parameters, data.nextCursor, { landing: true }),
      ),
      data instanceof Refusal ? refused(data) : found(data, parameters),
    ];
  }

  function found(data, parameters) {
    const none = Object.keys(parameters).length ? `No ${section} match.` : `There are no ${section} yet.`;
    return [
      h("section.card.listing", table(columns, data[section], { none, moving: true, key })),
      data.more && h("p.muted", `These are the first ${LIMIT}. Type more of the id to narrow them down.`),
      pager(section, parameters, data.nextCursor),
    ];
  }

  function refused(error) {
    const label = filters().find(({ name }) => name === fieldOf(error))?.label;
    const text = explain(error, label && `The filter “${label}”`);
    const all = pageLink(section, `Show all ${section}`, "button");
    return h("div", { role: "alert" }, notice("warn", `No ${section} can be listed for this`, text, all));
  }

  return { title, section, load: (parameters) => optional(readPage(parameters)), view };
}

/** The last link of a `landing` pager takes the focus when a page is turned, so that Enter turns the next. */
export function pager(section, { after, ...chosen }, nextCursor, { landing = false } = {}) {
  const to = (label, cursor, isLast) =>
    h("a.button", { href: address(section, { ...chosen, after: cursor }), "data-landing": landing && isLast }, label);
  return h("div.actions", after && to("Newest", null, !nextCursor), nextCursor && to("Older", nextCursor, true));
}
