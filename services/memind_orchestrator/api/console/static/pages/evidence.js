// The holes in Portal's evidence: the events that were refused and why, and acknowledging that they are gone.

import { address } from "../lib/address.js";
import { may, read, refusal, send } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { checkOf } from "../parts/checks.js";
import { ask } from "../parts/dialog.js";
import { badge, button, card, heading, id, notice, table, time, withCode } from "../parts/elements.js";

const COLUMNS = {
  Refused: (event) => time(event.refusedAt),
  Event: (event) => h("span.clip", id(event.eventId)),
  Cause: (event) => h("span.whole", withCode(event.cause)),
  State: ({ mended, acknowledged }) => {
    if (mended) return badge("done", "Sent again");
    return acknowledged ? badge("acknowledged") : badge("failed", "Unrepaired");
  },
};

export const evidence = {
  title: "Holes in the evidence",
  section: "overview",

  async load({ after }) {
    const [readiness, refused] = await Promise.all([
      read("GetReadiness", { consistency: "eventual" }),
      read("ListRefusedEvents", { after, limit: 50, consistency: "eventual" }),
    ]);
    return { readiness, refused };
  },

  view({ readiness, refused }, { after }) {
    const check = checkOf(readiness, "evidence_complete");
    const accept = may("portal.acknowledge") && check.actual > 0 && button("Acknowledge", () => ask(acknowledging));
    const aside = [
      after && h("a", { href: address("evidence") }, "Newest"),
      refused.nextCursor && h("a", { href: address("evidence", { after: refused.nextCursor }) }, "Older"),
    ];
    return [
      heading(this.title),
      check.passed
        ? notice("good", "No hole blocks readiness")
        : notice("warn", `Readiness needs ${check.missing}`, withCode(check.remedy), accept),
      card(
        { title: "Refused events", aside },
        table(COLUMNS, refused.events, {
          none: "No event was refused in the last 30 days.",
          key: (event) => event.position,
        }),
      ),
    ];
  },
};

/**
 * The page's verdict waits for no projector, so its position, which is the slowest one's, can be before holes that it
 * counts. This read waits until all have reached the end of the log.
 */
async function acknowledging() {
  const readiness = await read("GetReadiness", { consistency: "strong" });
  const [{ position }, holes] = [readiness, checkOf(readiness, "evidence_complete")];
  if (holes.passed) throw refusal("no hole is left to acknowledge");
  return {
    title: "Acknowledge these holes?",
    subject: { Holes: count(holes.actual), "Up to position": count(position) },
    body: [
      h("p", "They stop blocking readiness, although what they held stays unknown. Skips and failures still count."),
      !checkOf(readiness, "service_healthy").passed &&
        notice("warn", "A service is down or behind", "The newest holes may be after this position. Those will remain."),
    ],
    confirm: "Acknowledge",
    act: () => send("portal.acknowledge", { through: position }),
    done: ({ through }) => `The holes up to position ${count(through)} are acknowledged.`,
  };
}
