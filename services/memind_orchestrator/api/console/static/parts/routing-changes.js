// The dialogs that change routing. Each sends the version that it showed, so a concurrent change is not overwritten.

import { may, query, read, send, session } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { notReadyWarning } from "./checks.js";
import { ask, reasonField } from "./dialog.js";
import { button, checkbox, notice } from "./elements.js";
import { SettingsForm, differences, conflictNotice } from "./settings-form.js";

const editable = () => ({
  mode: { label: "Mode", choices: session.vocabulary.modes },
  rolloutPercent: { label: "Percent of users", max: 100 },
  executionEnabled: { label: "Execution enabled" },
  workflowAllowlist: { label: "Workflows" },
  userAllowlist: { label: "Named users", hint: "Separate names by lines or commas. A canary always selects them." },
});

/** The settings of a version, as pages show them. */
const routingSettings = () => ({ ...editable(), stopped: { label: "Emergency stop" } });

const readRouting = () => read("GetRouting");

/** Null if readiness cannot be read. That must not block a change to routing. */
const readReadiness = () => read("GetReadiness", { consistency: "eventual" }).catch(() => null);

/** The request that replaces `current` with the settings in `wanted`. */
function replacement(current, wanted) {
  const settings = Object.keys(editable()).map((name) => [name, wanted[name]]);
  return { expectedVersion: current.version, ...Object.fromEntries(settings) };
}

async function consequences(current, wanted, readiness) {
  // If it is refused, so is the command, which then says why.
  const preview = await query("PreviewRouting", replacement(current, wanted)).catch(() => ({}));
  return [
    h("h3", "What changes"),
    differences(routingSettings(), current, { ...wanted, stopped: false }),
    preview.effect &&
      notice("busy", "Afterwards", [preview.effect, preview.pausesRollout && " The rollout is paused."]),
    preview.beginsHandoff && notReadyWarning(readiness),
    current.stopped && agreement("endStop", "End the emergency stop"),
    preview.objection && [
      notice("warn", "The evidence does not support this", preview.objection),
      agreement("overrule", "Hand more work over anyway"),
    ],
  ];
}

function agreement(name, label) {
  return h("label.check", { "data-key": name }, h("input", { type: "checkbox", name, required: true }), label);
}

const inForce = (routing) => `Routing is at version ${routing.version}.`;

/** `preset` holds the settings that the form starts with, in place of the saved ones. */
export function editRoutingButton(label, preset = {}, kind = "plain") {
  return may("routing.set") && button(label, () => ask(() => editing(preset)), kind);
}

async function editing(preset) {
  const [saved, readiness] = await Promise.all([readRouting(), readReadiness()]);
  const form = new SettingsForm(editable(), saved, readRouting);
  const control = (name) => form.control(name, preset[name]);
  return {
    title: "Edit routing",
    body: [
      h("div.pair", control("mode"), control("rolloutPercent")),
      ["executionEnabled", "workflowAllowlist", "userAllowlist"].map(control),
      reasonField(),
    ],
    preview: (values) => consequences(form.saved, form.wanted(values), readiness),
    confirm: "Apply",
    act: (values) =>
      send("routing.set", { ...replacement(form.saved, form.wanted(values)), reason: values.reason || null }),
    done: inForce,
    onConflict: (element) => form.catchUp(element, routingSettings()),
  };
}

export function rollBackButton(version, kind) {
  return may("routing.rollback") && button("Roll back to this", () => ask(() => rollingBack(version)), kind);
}

async function rollingBack(version) {
  const [earlier, readiness] = await Promise.all([query("GetRoutingVersion", { version }), readReadiness()]);
  let current = await readRouting();
  return {
    title: `Roll routing back to version ${version}?`,
    body: [h("p", "Its settings and its named users become a new version."), reasonField()],
    preview: () => consequences(current, earlier, readiness),
    confirm: "Roll back",
    act: ({ reason }) =>
      send("routing.rollback", { expectedVersion: current.version, toVersion: version, reason: reason || null }),
    done: inForce,
    async onConflict() {
      const base = current;
      current = await readRouting();
      return conflictNotice(routingSettings(), base, current, "Check what changes, and roll back again.");
    },
  };
}

export function stopButton() {
  const stop = () =>
    ask({
      title: "Stop all handovers?",
      subject: { Deployment: location.host },
      body: [
        h(
          "p",
          "Runs that have not started are declined and go back to Native. No more are taken until routing is set.",
        ),
        checkbox("cancelRunning", "Cancel the jobs that are running, too. Those that had no effect go back to Native"),
        reasonField(),
      ],
      confirm: "Stop",
      danger: true,
      act: (values) =>
        send("routing.stop", { cancelRunning: "cancelRunning" in values, reason: values.reason || null }),
      done: ({ version }) => `Execution is stopped, at routing version ${version}.`,
    });
  return may("routing.stop") && button("Emergency stop", stop, "warning");
}
