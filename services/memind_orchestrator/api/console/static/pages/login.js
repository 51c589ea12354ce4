// Exchanges a token for a session. The token is sent once, in a header, and is not stored.

import { redraw } from "../lib/address.js";
import { logIn, sessionLost } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { explain } from "../lib/errors.js";
import { field, notice } from "../parts/elements.js";
import { brand } from "../parts/shell.js";

const EXPLANATIONS = {
  unauthorized: "This token is not known, or was revoked.",
  forbidden: "This token is a program's. Use an admin's, a reviewer's or an auditor's.",
};

const SESSION_LOST = "It expired, it was logged out in another tab, or its token was revoked. Log in to go on.";

let problem = null;

/** Extracts the token, since people often paste a whole line of an env file. */
function tokenIn(pasted) {
  return pasted
    .trim()
    .replace(/^(export\s+)?\w+_TOKEN\s*=\s*|^Bearer\s+/i, "")
    .replace(/^(["'])(.*)\1$/, "$2");
}

async function onsubmit(event) {
  event.preventDefault();
  const token = tokenIn(event.target.elements.token.value);
  problem = /^[!-~]+$/.test(token) ? null : "A token has no spaces, and only ASCII characters.";
  if (!problem) await logIn(token).catch((error) => (problem = EXPLANATIONS[error.code] ?? explain(error)));
  redraw();
}

export function login() {
  return h(
    "main.login",
    h(
      "form.card.stack",
      { method: "post", onsubmit },
      h("h1", brand()),
      field(
        "Token",
        h("input", {
          type: "password",
          name: "token",
          required: true,
          autofocus: true,
          autocomplete: "current-password",
        }),
        "Your own, or the admin token in the data directory's env file.",
      ),
      h(
        "div",
        { role: "alert" },
        problem
          ? notice("bad", "Not logged in", problem)
          : sessionLost && notice("warn", "Your session has ended", SESSION_LOST),
      ),
      h("button.primary", "Log in"),
    ),
  );
}
