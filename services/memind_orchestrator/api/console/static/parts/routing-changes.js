// The dialogs that change routing. Each sends the version that it showed, so a concurrent change is not overwritten.

import { may, read, send } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { counted, words } from "../lib/format.js";
import { ask } from "./dialog.js";
import { button, checkbox, field, notice } from "./elements.js";
import { differences, effect, handsOver } from "./routing-effects.js";

const MODES = ["off", "shadow", "canary", "active"];
const USERS_SHOWN = 20;

const names = (text, separator) =>
  [...new Set(text.split(separator).map((name) => name.trim()))].filter(Boolean).sort();

/** Null if readiness cannot be read. That must not block a change to routing. */
const readiness = () => read("GetReadiness", { consistency: "eventual" }).catch(() => null);

function consequences(before, wanted, verdict, more) {
  const after = { ...wanted, killSwitch: before.killSwitch, stopped: false };
  const failing = verdict?.checks.filter((check) => !check.passed).map((check) => words(check.id));
  return [
    h("h3", "What changes"),
    differences(before, after, more),
    notice("busy", "Afterwards", effect(after)),
    handsOver(after) && !verdict?.ready && notice("warn", "Readiness does not support a handover", failing?.join(", ")),
  ];
}

function userRows(before, after) {
  const row = (name, these, others) => {
    const known = new Set(others);
    const only = these.filter((user) => !known.has(user));
    const rest = only.length > USERS_SHOWN ? ` and ${only.length - USERS_SHOWN} more` : "";
    return only.length ? [[name, "", only.slice(0, USERS_SHOWN).join(", ") + rest]] : [];
  };
  return [...row("Users added", after, before), ...row("Users removed", before, after)];
}

export const edit = () => ask(editing);

async function editing() {
  const [saved, verdict] = await Promise.all([read("GetRouting"), readiness()]);
  const users = h("textarea", { name: "users", rows: 3, spellcheck: "false" });
  users.value = saved.userAllowlist.join("\n");
  const untouched = users.value; // if the field is not edited, the ids are sent back unchanged, including spaces

  const wanted = (form) => ({
    mode: form.mode,
    executionEnabled: "execution" in form,
    rolloutPercent: Number(form.percent),
    workflowAllowlist: names(form.workflows, /[\s,]/),
    userAllowlist: form.users === untouched ? saved.userAllowlist : names(form.users, "\n"),
  });
  const summary = (config) => ({ ...config, userCount: config.userAllowlist.length });
  const option = (mode) => h("option", { value: mode, selected: mode === saved.mode }, words(mode));
  const percent = { type: "number", name: "percent", min: 0, max: 100, required: true, value: saved.rolloutPercent };

  return {
    title: `Edit routing, from version ${saved.version}`,
    body: [
      h(
        "div.pair",
        field("Mode", h("select", { name: "mode" }, MODES.map(option))),
        field("Rollout percent", h("input", percent)),
      ),
      checkbox("execution", "Execution enabled", saved.executionEnabled),
      field("Workflows", h("input", { name: "workflows", value: saved.workflowAllowlist.join(", ") })),
      field("Named users", users, "One id a line. A canary always selects them."),
    ],
    preview(form) {
      const after = wanted(form);
      return consequences(summary(saved), summary(after), verdict, userRows(saved.userAllowlist, after.userAllowlist));
    },
    confirm: "Apply",
    act: (form) => send("routing.set", { expectedVersion: saved.version, ...wanted(form) }),
  };
}

export async function rollBack(current, earlier) {
  const verdict = await readiness();
  ask({
    title: `Roll back to version ${earlier.version}?`,
    body: h(
      "p",
      `Its settings and its ${counted(earlier.userCount, "named user")} become version ${current.version + 1}.`,
    ),
    preview: () => consequences(current, earlier, verdict),
    confirm: "Roll back",
    act: () => send("routing.rollback", { expectedVersion: current.version, toVersion: earlier.version }),
  });
}

export function stopButton() {
  const stop = () =>
    ask({
      title: "Stop all handovers?",
      body: [
        h(
          "p",
          "Runs that have not started are declined and go back to Native. No more are taken until routing is set.",
        ),
        checkbox("cancelRunning", "Cancel the jobs that are running, too. Those that had no effect go back to Native", false),
      ],
      confirm: "Stop",
      danger: true,
      act: (form) => send("routing.stop", { cancelRunning: "cancelRunning" in form }),
    });
  return may("routing.stop") && button("Emergency stop", stop, "warning");
}
