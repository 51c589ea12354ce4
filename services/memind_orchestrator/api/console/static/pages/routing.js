// The current routing configuration and its history.

import { address } from "../lib/address.js";
import { may, read } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { counted, listed, onOff } from "../lib/format.js";
import { badge, button, card, facts, heading, table, time } from "../parts/elements.js";
import { gates } from "../parts/operations.js";
import { effect, overrides } from "../parts/routing-effects.js";
import { edit, rollBack, stopButton } from "../parts/routing-changes.js";

const PAGE = 25;

export const routing = {
  title: "Routing",
  section: "routing",

  async load({ through }) {
    const status = await read("GetStatus");
    const end = Number(through) || status.routing.revision;
    const after = Math.max(0, end - PAGE);
    const { events } = await read("ListRoutingEvents", { after, limit: end - after || 1 });
    return { status, events: events.toReversed(), after };
  },

  view({ status, events, after }, { through }) {
    const current = status.routing;
    const aside = [
      through && h("a", { href: address("routing") }, "Newest"),
      after > 0 && h("a", { href: address("routing", { through: after }) }, "Older"),
    ];
    return [
      heading("Routing", stopButton(), may("routing.set") && button("Edit", edit, "primary")),
      overrides(current),
      h(
        "div.columns.uneven",
        h(
          "div.stack",
          card(
            { title: "In force", aside: `version ${current.version}` },
            h("p.lead", effect(current)),
            facts({
              Mode: badge(current.mode),
              Execution: badge(onOff(current.executionEnabled)),
              Rollout: `${current.rolloutPercent}%`,
              Workflows: listed(current.workflowAllowlist),
              "Named users": current.userCount,
            }),
          ),
          card({ title: "History", aside }, history(events, current)),
        ),
        gates(status.gates),
      ),
    ];
  },
};

function history(events, current) {
  const restorable = ({ type, data }) =>
    type === "routing_set" && data.version !== current.version && may("routing.rollback");
  return table(
    {
      Version: ({ data }) => data.version,
      Change: describe,
      By: (event) => event.actor,
      When: (event) => time(event.timestamp),
      "": (event) => restorable(event) && button("Roll back to this", () => rollBack(current, event.data), "quiet"),
    },
    events,
    { none: "Routing has never been set.", moving: true },
  );
}

function describe({ type, data }) {
  const reason = data.reason ? ` Reason: ${data.reason}` : "";
  if (type === "execution_stopped") {
    return [badge("stopped", "Emergency stop"), data.cancelRunning && " Running jobs were cancelled.", reason];
  }
  if (type === "gates_configured") {
    const settings = `execution ${onOff(data.executionEnabled)}, kill switch ${onOff(data.killSwitch)}`;
    const changed = data.changed?.length ? ` Changed: ${listed(data.changed)}.` : "";
    return h("span.muted", `Gate settings: ${settings}, executors ${listed(data.executors)}.${changed}${reason}`);
  }
  if (type === "restore_detected") return [badge("stopped", "Restore"), " The log was found to have gone back."];
  if (type === "restore_finished") return `The restore was finished. Reason: ${data.reason}`;
  return [
    badge(data.mode),
    ` ${data.rolloutPercent}%, ${counted(data.userCount, "named user")}, execution ${onOff(data.executionEnabled)}`,
    data.rolledBackTo != null && ` (back to version ${data.rolledBackTo})`,
    reason && `.${reason}`,
  ];
}
