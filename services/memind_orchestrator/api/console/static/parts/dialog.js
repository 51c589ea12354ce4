// The dialog that confirms a command. It is outside the page, so live updates cannot change what the user confirms.
// There is at most one, and it closes when the address changes or the session ends.

import { reload } from "../lib/address.js";
import { session } from "../lib/api.js";
import { h, patch } from "../lib/dom.js";
import { explain, fieldOf } from "../lib/errors.js";
import { clickEnded } from "../lib/pointer.js";
import { announce } from "./announcements.js";
import { button, facts, field, notice } from "./elements.js";

// After these, the engine may have recorded the command although no reply says so.
const UNKNOWN_OUTCOMES = ["unreachable", "unavailable", "internal_error"];

const current = () => document.querySelector("dialog[open]");

for (const event of ["hashchange", "sessionchange"]) addEventListener(event, () => current()?.close());

/**
 * Opens the dialog. `question` is these options, or an async function that reads what it needs and returns them.
 *
 * - `title`, `body`, `confirm` (the button's label), `danger`.
 * - `subject`: what the command is about, as pairs of name and value.
 * - `preview(values)`: shown below the body, and drawn again as the form changes. It may be async.
 * - `act(values)`: sends the command. If it throws, the dialog stays and says why.
 * - `done(reply)`: what to announce. Word it from the reply.
 * - `onConflict(form)`: after a `version_conflict`, catches up and returns what to show instead of the refusal.
 */
export async function ask(question) {
  if (current()) return;
  const dialog = h("dialog", { "aria-labelledby": "dialog-title", onclose: () => close(dialog) });
  dialog.addEventListener("click", ignoreDoubleClick, { capture: true });
  dialog.addEventListener("keydown", ignoreHeldEnter);
  dialog.addEventListener("invalid", reveal, { capture: true });
  document.body.append(dialog);
  if (typeof question !== "function") {
    dialog.append(form(dialog, question));
    return dialog.showModal();
  }
  const waiting = (title, text) =>
    h(
      "div.stack",
      titled(title),
      text,
      h(
        "div.actions",
        button("Back", () => dialog.close()),
      ),
    );
  dialog.append(waiting("Loading…"));
  dialog.showModal();
  const content = await question().then(
    (options) => form(dialog, options),
    (error) => waiting("This cannot be done now", h("p", { role: "alert" }, explain(error))),
  );
  dialog.replaceChildren(content);
  if (dialog.open) dialog.querySelector("input, select, textarea, button").focus();
}

/** The field in which an operator says why, for the log. */
export function reasonField({
  required = false,
  label = required ? "Reason" : "Reason, if any",
  hint = "It stays in the log, where auditors can read it.",
} = {}) {
  return field(label, h("input", { name: "reason", maxlength: 500, required, autocomplete: "off" }), hint);
}

const titled = (title) => h("h2", { id: "dialog-title" }, title);

function close(dialog) {
  dialog.remove();
  if (document.activeElement === document.body) document.querySelector("main")?.focus({ preventScroll: true });
}

/** The second click of a double click lands on the dialog that the first one opened. */
function ignoreDoubleClick(event) {
  if (event.detail < 2 || !event.target.closest("button, .check")) return;
  event.preventDefault();
  event.stopPropagation();
}

/** Enter, if it is held down, would open the dialog and then confirm it. */
function ignoreHeldEnter(event) {
  if (event.repeat && event.key === "Enter") event.preventDefault();
}

/** The browser cannot point out an invalid field that is in a closed section. */
function reveal({ target }) {
  target.closest("details")?.toggleAttribute("open", true);
}

function form(dialog, { title, subject, body, preview, confirm, danger = false, act, done, onConflict }) {
  const [previewed, problem] = [h("div.stack", { "aria-live": "polite" }), h("div", { role: "alert" })];
  const submit = h(`button.${danger ? "danger" : "primary"}`, confirm);
  const values = () => Object.fromEntries(new FormData(element));
  let previewing;

  function oninput(event) {
    if (previewed.contains(event?.target)) return;
    const latest = Promise.resolve(preview?.(values())).then(async (content) => {
      await clickEnded();
      if (previewing === latest) patch(previewed, content);
    });
    previewing = latest;
  }

  async function onsubmit(event) {
    event.preventDefault();
    if (submit.ariaDisabled) return;
    submit.ariaDisabled = "true"; // `disabled` would drop the focus
    await previewing; // it may add a warning that must be agreed to
    if (dialog.open && element.reportValidity()) await carryOut().catch(report);
    submit.ariaDisabled = null;
    reload();
  }

  async function carryOut() {
    patch(problem, null);
    const reply = await act(values());
    dialog.close();
    if (done && session) announce("good", done(reply));
  }

  async function report(error) {
    const control = element.elements.namedItem(fieldOf(error));
    const text = explain(error, control?.closest?.(".field")?.firstChild.textContent);
    const [outcome, advice] = UNKNOWN_OUTCOMES.includes(error.code)
      ? ["It is not known whether this was done", " It is safe to send it again."]
      : ["Not done", ""];
    if (!dialog.open) return session && announce("bad", `${confirm}: ${outcome.toLowerCase()}`, text);
    const caughtUp = error.code === "version_conflict" && (await onConflict?.(element).catch(() => null));
    patch(problem, caughtUp || notice("bad", outcome, text + advice));
    oninput();
    await previewing;
    problem.scrollIntoView({ block: "center" });
    control?.focus?.();
  }

  const element = h(
    "form.stack",
    { oninput, onsubmit },
    titled(title),
    subject && h("div.inset", facts(subject)),
    body,
    previewed,
    problem,
    h(
      "div.actions",
      button("Back", () => dialog.close()),
      submit,
    ),
  );
  oninput();
  return element;
}
