// What a routing configuration does, in words, and how two of them differ.

import { h } from "../lib/dom.js";
import { counted, listed, onOff, words } from "../lib/format.js";
import { notice, table } from "./elements.js";

export const handsOver = ({ mode, executionEnabled }) => ["canary", "active"].includes(mode) && executionEnabled;

export function effect(config) {
  if (config.killSwitch || config.stopped) return "Native runs everything.";
  if (config.mode === "off") return "Native runs everything, and nothing is observed.";
  if (config.mode === "shadow") return "Native runs everything, and the orchestrator observes.";
  if (!config.executionEnabled) return "Native runs everything, because execution is off.";
  const some = `${config.rolloutPercent}% of users and ${counted(config.userCount, "named user")}`;
  return `Runs of ${config.mode === "active" ? "all users" : some} are handed over, where the gates allow.`;
}

/** Notices for the kill switch and the emergency stop, which override the configuration. */
export function overrides({ killSwitch, stopped, restoring }) {
  return [
    killSwitch &&
      notice("bad", "The kill switch is on", "Nothing is handed over until every engine that had it restarts without it."),
    restoring &&
      notice(
        "bad",
        "The log has gone back, so execution is stopped",
        "Some runs may already have run. Decide them with memind-orchestrator doubts, before routing can be set again.",
      ),
    stopped &&
      !restoring &&
      notice("bad", "An emergency stop is in force", "Nothing is handed over until routing is set again."),
  ];
}

const SHOWN = {
  Mode: (config) => words(config.mode),
  Execution: (config) => onOff(config.executionEnabled),
  Rollout: (config) => `${config.rolloutPercent}%`,
  Workflows: (config) => listed(config.workflowAllowlist),
  "Named users": (config) => config.userCount,
  "Emergency stop": (config) => onOff(config.stopped),
};

/** A table of the settings that differ. `more` adds rows of `[setting, before, after]`. */
export function differences(before, after, more = []) {
  const rows = Object.entries(SHOWN).map(([name, show]) => [name, show(before), show(after)]);
  return table(
    { Setting: ([name]) => name, Now: ([, was]) => h("span.muted", was), After: ([, , will]) => h("strong", will) },
    [...rows.filter(([, was, will]) => was !== will), ...more],
    { none: "No setting differs." },
  );
}
