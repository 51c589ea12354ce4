// The frame of every page: the navigation, who is logged in, and whether the page is current.

import { address, reload } from "../lib/address.js";
import { logOut, session } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { clock, words } from "../lib/format.js";
import { notice } from "./elements.js";

const TONES = { Live: "good", Held: "idle", Paused: "idle", Stale: "bad" };
const SECTIONS = ["overview", "runs", "jobs", "routing", "plans"];

export function brand() {
  return h("span.brand", h("img", { src: "icon.svg", alt: "", width: 24, height: 24 }), "Memind Orchestrator");
}

export function shell({ page, parameters, data, error, readAt, paused, held, togglePause }) {
  const state = paused ? "Paused" : held ? "Held" : error && data ? "Stale" : "Live";
  const link = (section) =>
    h("a", { href: address(section), "aria-current": section === page.section && "page" }, words(section));
  return [
    h(
      "header.bar",
      brand(),
      h("nav", { "aria-label": "Sections" }, SECTIONS.map(link)),
      h(
        "div.account",
        h(
          "button.quiet",
          { onclick: togglePause, title: "Pause or resume live updates" },
          h(`span.dot.${TONES[state]}`),
          state,
        ),
        h("span.who", session.name, session.name !== session.role && h("small", ` ${session.role}`)),
        h("button.quiet", { onclick: () => logOut().finally(reload) }, "Log out"),
      ),
    ),
    h(
      "main",
      { tabindex: -1, "data-key": page.title },
      h("div", { role: "alert" }, error && errorNotice(error, data && readAt)),
      h("div.page", { class: (error || paused) && "stale" }, data && page.view(data, parameters)),
    ),
  ];
}

function errorNotice(error, readAt) {
  const title = readAt ? `Not current: this is how things stood at ${clock(readAt)}` : "This page cannot be shown";
  return notice("bad", title, error.message);
}
