// A page that lists runs or jobs: newest first, by one filter, or by the start of an id.
// Only one filter applies at a time, because no index covers a combination.

import { address, go } from "../lib/address.js";
import { read } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { words } from "../lib/format.js";
import { heading, table, tabs } from "./elements.js";

export const LIMIT = 50;

export function listing({ section, list, find, statuses, filter, columns }) {
  const title = words(section);

  function load(parameters) {
    const { prefix, status, after, [filter.name]: value } = parameters;
    if (prefix) return read(find, { prefix, limit: LIMIT });
    return read(list, { ...(value ? { [filter.name]: value } : { status }), after, limit: LIMIT });
  }

  function search(name, label, value = "") {
    const onsubmit = (event) => {
      event.preventDefault();
      go(section, { [name]: event.target.elements[name].value.trim() });
    };
    const input = h("input", { type: "search", name, value, maxlength: 512, placeholder: label, "aria-label": label });
    return h("form", { role: "search", onsubmit, "data-key": value }, input);
  }

  function view(data, { after, ...chosen }) {
    const searching = chosen.prefix || chosen[filter.name];
    const tab = (status) => [
      words(status ?? "all"),
      address(section, { status }),
      !searching && chosen.status === status,
    ];
    return [
      heading(
        title,
        search("prefix", "Id, or its start", chosen.prefix),
        search(filter.name, filter.label, chosen[filter.name]),
      ),
      tabs("Status", [undefined, ...statuses].map(tab)),
      h("section.card", table(columns, data[section], { none: `No ${section} here.`, moving: true })),
      data.more && h("p.muted", `These are the first ${LIMIT}. Type more of the id to narrow them down.`),
      pager(section, { ...chosen, after }, data.nextCursor),
    ];
  }

  return { title, section, load, view };
}

export function pager(section, { after, ...chosen }, nextCursor) {
  return h(
    "div.actions",
    after && h("a.button", { href: address(section, chosen) }, "Newest"),
    nextCursor && h("a.button", { href: address(section, { ...chosen, after: nextCursor }) }, "Older"),
  );
}
