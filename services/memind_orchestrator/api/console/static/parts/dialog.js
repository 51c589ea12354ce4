// A confirmation dialog for a command. It is outside the page, so live updates cannot change what the user confirms.

import { reload } from "../lib/address.js";
import { h, patch } from "../lib/dom.js";
import { button, notice } from "./elements.js";

/** `act` and `preview` are given the form's values. If `act` is refused, the dialog stays and says why. */
export function ask({ title, body, preview, confirm, danger = false, act }) {
  const [previewed, problem] = [h("div.stack", { "aria-live": "polite" }), h("div", { role: "alert" })];
  const submit = h(`button.${danger ? "danger" : "primary"}`, confirm);
  const values = () => Object.fromEntries(new FormData(form));
  const oninput = () => patch(previewed, preview?.(values()));

  async function onsubmit(event) {
    event.preventDefault();
    submit.disabled = true;
    try {
      await act(values());
      dialog.close();
    } catch (error) {
      const unknown = error.code === "unavailable";
      patch(problem, notice("bad", unknown ? "No answer; it is safe to send again" : "Refused", error.message));
    }
    submit.disabled = false;
    reload();
  }

  const back = button("Back", () => dialog.close());
  const form = h(
    "form.stack",
    { oninput, onsubmit },
    h("h2", title),
    body,
    previewed,
    problem,
    h("div.actions", back, submit),
  );
  const dialog = h("dialog", { "aria-label": title, onclose: () => dialog.remove() }, form);
  oninput();
  document.body.append(dialog);
  dialog.showModal();
}
