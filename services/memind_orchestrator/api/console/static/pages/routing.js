// The routing in force, its history, and any earlier version.

import { address } from "../lib/address.js";
import { may, optional, query, read } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { counted, listed, onOff, words } from "../lib/format.js";
import { badge, card, facts, heading, loaded, names, table, time } from "../parts/elements.js";
import { gates, readGatesIfAllowed } from "../parts/gates.js";
import { editRoutingButton, rollBackButton, stopButton } from "../parts/routing-changes.js";
import { overrides } from "../parts/deployment.js";

const PAGE = 25;

export const routing = {
  title: "Routing",
  section: "routing",

  async load({ through, version }) {
    const status = await read("GetStatus");
    const end = Number(through) || status.routing.revision;
    const after = Math.max(0, end - PAGE);
    const [{ events }, settings, current, chosen] = await Promise.all([
      read("ListRoutingEvents", { after, limit: end - after || 1 }),
      readGatesIfAllowed(),
      may("GetRouting") && optional(read("GetRouting", { consistency: "eventual" })),
      version && may("GetRoutingVersion") && optional(query("GetRoutingVersion", { version: Number(version) })),
    ]);
    return { status, settings, current, chosen, events: events.toReversed(), after };
  },

  view({ status, settings, current, chosen, events, after }, { through, version }) {
    const aside = [
      through && h("a", { href: address("routing") }, "Newest"),
      after > 0 && h("a", { href: address("routing", { through: after }) }, "Older"),
    ];
    const row = (event) =>
      event.type === "routing_set" && Number(version) === event.data.version && chosen && earlier(chosen);
    return [
      heading("Routing", stopButton(), editRoutingButton("Edit", {}, "primary")),
      overrides(status),
      h(
        "div.columns.uneven",
        h(
          "div.stack",
          card(
            { title: "In force", aside: `version ${status.routing.version}` },
            h("p.lead", status.routing.effect),
            configuration({
              ...status.routing,
              userAllowlist: current.version === status.routing.version && current.userAllowlist,
            }),
          ),
          chosen && !events.some(row) && card({ title: `Version ${version}` }, earlier(chosen)),
          card({ title: "History", aside }, history(events, status.routing, through, row)),
        ),
        gates(status, settings),
      ),
    ];
  },
};

const earlier = (version) => h("div.inset", loaded(version, configuration));

function configuration({ mode, executionEnabled, rolloutPercent, workflowAllowlist, userAllowlist, userCount }) {
  return facts({
    Mode: badge(mode),
    Execution: badge(onOff(executionEnabled)),
    "Percent of users": `${rolloutPercent}%`,
    Workflows: names(workflowAllowlist),
    "Named users": userAllowlist ? names(userAllowlist) : userCount,
  });
}

/** `details(event)` is what to show under a change, if it is the chosen one. */
function history(events, current, through, details) {
  const isEarlier = ({ type, data }) => type === "routing_set" && data.version !== current.version;
  const versionLink = ({ type, data: { version } }) =>
    type === "routing_set" && may("GetRoutingVersion")
      ? h("a", { href: address("routing", { through, version }), "aria-label": `Show version ${version}` }, version)
      : version;
  return table(
    {
      Version: versionLink,
      Change: (event) => [
        change(event),
        event.data.reason && h("div.muted", "Reason: ", event.data.reason),
        details(event),
      ],
      By: (event) => event.actor,
      When: (event) => time(event.timestamp),
      "": (event) => isEarlier(event) && rollBackButton(event.data.version, "quiet"),
    },
    events,
    { none: "Routing has never been set.", moving: true, key: (event) => event.sequence },
  );
}

function change({ type, data }) {
  switch (type) {
    case "execution_stopped":
      return [badge("stopped", "Emergency stop"), data.cancelRunning && " Running jobs were asked to stop."];
    case "gates_configured":
      return [badge("gates"), data.changed?.length > 0 && ` Changed ${listed(data.changed.map(words)).toLowerCase()}`];
    case "restore_detected":
      return [badge("stopped", "Restore"), " The log was found to have gone back."];
    case "restore_finished":
      return [badge("restore"), " It was finished."];
    default:
      return [
        badge(data.mode),
        ` ${data.rolloutPercent}%, ${counted(data.userCount, "named user")}, execution ${onOff(data.executionEnabled)}`,
        data.rolledBackTo != null && ` (back to version ${data.rolledBackTo})`,
      ];
  }
}
