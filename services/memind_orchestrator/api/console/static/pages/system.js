// The services, the webhooks, and the people who have a token.

import { may, optional, read, refusal, send, session } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, counted, duration, listed, sentence, words } from "../lib/format.js";
import { checkOf } from "../parts/checks.js";
import { ask } from "../parts/dialog.js";
import {
  badge,
  button,
  card,
  heading,
  id,
  loaded,
  notice,
  pageLink,
  table,
  time,
  withCode,
} from "../parts/elements.js";
import { isLagging, overrides } from "../parts/deployment.js";

const ENGINES = {
  Engine: ({ engine }) => h("span.whole", id(engine)),
  "Kill switch": ({ killSwitch }) => (killSwitch ? badge("stopped", "On") : badge("off")),
  "Last heard": ({ lastSeenAt }) => time(lastSeenAt),
};

const WEBHOOKS = {
  Name: ({ name }) => id(name),
  Delivered: ({ delivered, lastDeliveredAt }) => [
    count(delivered),
    lastDeliveredAt && h("small", " last at ", time(lastDeliveredAt)),
  ],
  Pending: ({ pending }) => count(pending),
  Error: ({ lastError }) => (lastError ? [badge("failed", "Failing"), " ", h("span.whole", lastError)] : "none"),
  "": (webhook) => may("webhook.remove") && button("Remove", () => remove(webhook), "quiet"),
};

const PEOPLE = {
  Name: ({ name }) => id(name),
  Role: ({ role }) => words(role),
  Issued: ({ issuedAt }) => time(issuedAt),
  Token: ({ active, revokedAt }) => (active ? badge("open", "Valid") : [badge("revoked"), " ", time(revokedAt)]),
  "": (person) => person.active && may("token.revoke") && button("Revoke", () => revoke(person), "quiet"),
};

export const system = {
  title: "System",
  section: "system",

  async load() {
    const [status, readiness, webhooks, people] = await Promise.all([
      read("GetStatus"),
      read("GetReadiness", { consistency: "eventual" }),
      optional(read("ListWebhooks")),
      optional(read("ListPeople")),
    ]);
    return { status, health: checkOf(readiness, "service_healthy"), webhooks, people };
  },

  view({ status, health, webhooks, people }) {
    const byName = { moving: true, key: (row) => row.name };
    const noWebhooks = withCode("There are none. Add one with `memind-orchestrator webhooks add`.");
    const noPeople = withCode("Nobody has a token of their own. Issue one with `memind-orchestrator tokens issue`.");
    return [
      heading(
        "System",
        status.runsInDoubt > 0 && pageLink("doubts", `${counted(status.runsInDoubt, "run")} in doubt`, "button"),
      ),
      overrides(status),
      !health.passed &&
        notice("bad", "Not every service is healthy", [
          sentence(`it needs ${health.missing}`),
          " ",
          withCode(health.remedy),
        ]),
      h("div.columns", engines(status), projectors(status)),
      card(
        { title: "Webhooks" },
        loaded(webhooks, () => table(WEBHOOKS, webhooks.webhooks, { ...byName, none: noWebhooks })),
      ),
      card(
        { title: "People" },
        loaded(people, () => table(PEOPLE, people.people, { ...byName, none: noPeople })),
      ),
    ];
  },
};

function engines({ engines: all, disagreements }) {
  const disagreement = ({ setting, groups }) =>
    notice(
      "warn",
      `They disagree on ${setting}`,
      `${groups.map(listed).join(" against ")}. Give every engine the same value.`,
    );
  return card(
    { title: "Engines" },
    disagreements.map(disagreement),
    table(ENGINES, all, { none: "No engine is running." }),
  );
}

function projectors({ projectors: all, position }) {
  const row = (projector) => {
    const behind = `${counted(projector.lag, "event")}, ${duration(projector.lagSeconds)} behind`;
    return h("li", words(projector.name), isLagging(projector) ? badge("silent", behind) : badge("healthy", "Current"));
  };
  return card({ title: "Projectors", aside: `log at ${count(position)}` }, h("ul.rows", all.map(row)));
}

function remove({ name, events, pending }) {
  ask({
    title: "Remove this webhook?",
    subject: { Webhook: id(name), Messages: listed(events), Pending: count(pending) },
    body: h("p", "Its pending messages are dropped, and its address and secret are erased."),
    confirm: "Remove",
    danger: true,
    async act() {
      const { changed } = await send("webhook.remove", { name });
      if (!changed) throw refusal("this webhook had already been removed");
    },
    done: () => `The webhook ${name} is removed.`,
  });
}

function revoke({ name, role }) {
  ask({
    title: "Revoke this token?",
    subject: { Person: id(name), Role: words(role) },
    body: h(
      "p",
      "It stops working at once, and its console sessions end.",
      name === session.name && " It is the one that you logged in with.",
    ),
    confirm: "Revoke",
    danger: true,
    act: () => send("token.revoke", { name }),
    done: (person) => `The token of ${person.name} is revoked.`,
  });
}
