// The gates: whether each is open, what opens one that is closed, and the dialogs that change their settings.

import { here } from "../lib/address.js";
import { may, read, send, session } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { words } from "../lib/format.js";
import { changedNames } from "../lib/settings.js";
import { ask, reasonField } from "./dialog.js";
import { badge, button, card, disclosure, facts, names, pageLink, withCode } from "./elements.js";
import { editRoutingButton } from "./routing-changes.js";
import { SettingsForm, differences, settingValue } from "./settings-form.js";

const LISTS = {
  executors: { label: "Executors" },
  allowedTenants: { label: "Tenants" },
  allowedUsers: { label: "Users" },
  allowedWorkspaces: { label: "Workspaces" },
};

function gateSettings() {
  const limit = ([name, hint]) => [name, { label: words(name).replace(/ ms$/, " (ms)"), hint }];
  const limits = Object.entries(session.vocabulary.gateLimits).map(limit);
  return { executionEnabled: { label: "Execution allowed" }, ...LISTS, ...Object.fromEntries(limits) };
}

const readGates = () => read("GetGates");

/** The gate settings, or null for a role that may not see the allowed users. */
export const readGatesIfAllowed = () => (may("GetGates") ? readGates() : null);

export const closedGates = (status) => status.gates.filter((gate) => gate.state === "closed");

/** The controls that open a closed gate, or lead to its cause. */
function remedies(gate, { routing, executors }) {
  switch (gate) {
    case "kill_switch":
      return [
        routing.killSwitch && pageLink("system", "See the engines"),
        routing.restoring && pageLink("doubts", "Resolve the restore"),
        routing.stopped && !routing.restoring && editRoutingButton("Resume", { executionEnabled: true }, "quiet"),
      ];
    case "routing":
    case "admin_switch":
      return editRoutingButton("Edit routing", {}, "quiet");
    case "worker_health":
      return pageLink("workers", "See the workers");
    case "adapter":
      return [
        editGatesButton("quiet"),
        executors.length > 0 && here().page !== "rollout" && pageLink("rollout", "See the guard"),
      ];
    default:
      return editGatesButton("quiet");
  }
}

/** `settings` is the gate settings in force, if the page shows them. */
export function gates(status, settings) {
  const row = ({ gate, state, detail, partial }) =>
    h(
      "li",
      { "data-key": gate },
      h(
        "div",
        h("span", words(gate)),
        h("small", withCode(detail)),
        (state === "closed" || partial) && h("div.remedies", remedies(gate, status)),
      ),
      partial ? badge("closed", "Partly open") : badge(state),
    );
  return card(
    { title: "Gates", aside: editGatesButton("quiet") },
    h("ul.rows", status.gates.map(row)),
    settings && disclosure({ summary: `Settings, version ${settings.version}` }, settingsInForce(settings)),
  );
}

function settingsInForce(settings) {
  const row = ([name, { label }]) => [
    label,
    [settingValue(settings[name]), settings.overridden.includes(name) && h("small", " overrides the engines' setting")],
  ];
  return facts(Object.fromEntries(Object.entries(gateSettings()).map(row)));
}

export const editGatesButton = (kind) => may("gates.set") && button("Edit gates", () => ask(editing), kind);

const inForce = ({ version }) => `The gates are at version ${version}.`;

async function editing() {
  const settings = gateSettings();
  const form = new SettingsForm(settings, await readGates(), readGates);
  const controls = (described) =>
    h(
      "div.pair",
      Object.keys(described).map((name) => form.control(name)),
    );
  return {
    title: "Edit the gates",
    body: [
      h("p", "A gate that closes declines the runs that wait. Separate names by lines or commas; * allows all."),
      form.control("executionEnabled"),
      controls(LISTS),
      disclosure({ summary: "Limits and timeouts" }, controls(session.vocabulary.gateLimits)),
      reasonField({ required: true }),
    ],
    preview: (values) => [h("h3", "What changes"), differences(settings, form.saved, form.wanted(values))],
    confirm: "Apply",
    async act(values) {
      const wanted = form.wanted(values);
      const changes = changedNames(Object.keys(wanted), form.saved, wanted).map((name) => [name, wanted[name]]);
      return send("gates.set", {
        expectedVersion: form.saved.version,
        reason: values.reason,
        ...Object.fromEntries(changes),
      });
    },
    done: (reply) => (reply.version === form.saved.version ? "Nothing was changed." : inForce(reply)),
    onConflict: (element) => form.catchUp(element),
  };
}

export function endKillSwitchButton() {
  async function ending() {
    const { version, killSwitchEngines } = await readGates();
    return {
      title: "End the kill switch?",
      subject: { "Held by": names(killSwitchEngines) },
      body: [h("p", "Runs are then handed over as routing says."), reasonField({ required: true })],
      confirm: "End it",
      danger: true,
      act: ({ reason }) => send("gates.set", { expectedVersion: version, reason, killSwitch: "off" }),
      done: inForce,
    };
  }
  return may("gates.set") && button("End the kill switch", () => ask(ending));
}
