// Says how a command ended, in a corner that stays in view wherever the page is scrolled.

import { h, patch } from "../lib/dom.js";
import { button, notice } from "./elements.js";

const SHOWN_MS = 8000;

const region = document.body.appendChild(h("div.announcements", { "aria-live": "polite" }));
let timer;

/** Replaces the previous announcement. Only a good one goes away by itself. */
export function announce(tone, title, text) {
  dismiss();
  patch(region, notice(tone, title, text, button("Dismiss", dismiss, "quiet")));
  if (tone === "good") timer = setTimeout(dismiss, SHOWN_MS);
}

export function dismiss() {
  clearTimeout(timer);
  patch(region, null);
}

addEventListener("sessionchange", dismiss);
