// The frame of every page: the navigation, who is logged in, and whether the page is current.

import { address, reload } from "../lib/address.js";
import { logOut, session } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { explain, isOutage } from "../lib/errors.js";
import { clock, words } from "../lib/format.js";
import { announce } from "./announcements.js";
import { button, heading, notice } from "./elements.js";

const SECTIONS = ["overview", "rollout", "routing", "runs", "jobs", "plans", "workers", "system"];
const TONES = {
  Live: "good",
  Held: "idle",
  Paused: "idle",
  Loading: "idle",
  Stale: "bad",
  Offline: "bad",
  Error: "bad",
};

const TITLES = {
  not_found: "Not found",
  run_deleted: "This run was deleted",
  forbidden: "Your role may not see this",
  invalid_request: "This address is not valid",
};

export function brand() {
  return h("span.brand", h("img", { src: "icon.svg", alt: "", width: 24, height: 24 }), "Memind Orchestrator");
}

/** `content` is the page as of `readAt`, if it has ever loaded. `leaving` means that another page is loading. */
export function shell(state) {
  const { page, key, content, error, paused, leaving } = state;
  return [
    bar(state),
    h(
      "main",
      { tabindex: -1, "data-key": key, inert: leaving },
      error && !content && heading(page.title),
      h("div", { role: "alert" }, error && failure(state)),
      h("div.page", { class: (error || paused) && "stale" }, content),
    ),
  ];
}

function freshness({ content, error, paused, held, leaving }) {
  if (leaving) return "Loading";
  if (error && content) return "Stale";
  if (error) return isOutage(error) ? "Offline" : "Error";
  if (paused) return "Paused";
  return held ? "Held" : "Live";
}

function bar(state) {
  const label = freshness(state);
  const link = (section) =>
    h("a", { href: address(section), "aria-current": section === state.page.section && "page" }, words(section));
  return h(
    "header.bar",
    button("Skip to the page", () => document.querySelector("main").focus(), "skip"),
    brand(),
    h("nav", { "aria-label": "Sections" }, SECTIONS.map(link)),
    h(
      "div.account",
      h(
        "button.quiet",
        { onclick: state.togglePause, title: `${state.paused ? "Resume" : "Pause"} live updates` },
        h(`span.dot.${TONES[label]}`),
        label,
      ),
      h("span.who", session.name, session.name !== session.role && h("small", ` ${session.role}`)),
      button("Log out", leave, "quiet"),
    ),
  );
}

/** Only the api can end a session, since a script cannot delete its cookie. */
function leave() {
  logOut().catch((error) => announce("bad", "You are still logged in", `${explain(error)} Log out again later.`));
}

function failure({ page, content, error, readAt }) {
  const retry = button("Try again", reload);
  if (content) return notice("bad", `Not current: this is how things stood at ${clock(readAt)}`, explain(error), retry);
  const way = isOutage(error) ? retry : h("a.button", { href: address(page.section) }, `Go to ${words(page.section)}`);
  return notice("bad", TITLES[error.code] ?? "This page cannot be shown", explain(error), way);
}

/** In place of any page, while the api cannot say whether there is a session. */
export function unavailable(error) {
  const problem = notice("bad", "The console cannot start", `${explain(error)} It will keep trying.`);
  return h(
    "main.login",
    { "data-key": "unavailable" },
    h("div.card", h("h1", brand()), h("div", { role: "alert" }, problem)),
  );
}
