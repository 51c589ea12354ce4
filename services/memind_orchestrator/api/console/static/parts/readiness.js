// The cards drawn from readiness: the verdict, its checks, and the wiring.

import { h } from "../lib/dom.js";
import { clock, count, counted, duration, milliseconds, onOff, percent, words } from "../lib/format.js";
import { badge, card, figures, id, table } from "./elements.js";
import { closedGates } from "./operations.js";
import { effect, handsOver } from "./routing-effects.js";

// For each check: how to format its figures, and the comparison with its threshold that passes.
const UNITS = {
  sample_volume: [count, "≥"],
  session_coverage: [count, "≥"],
  success_rate: [percent, "≥"],
  skip_rate: [percent, "≤"],
  evidence_complete: [count, "≤"],
  latency_coverage: [percent, "≥"],
  latency_p95: [milliseconds, "≤"],
  native_terminal_coverage: [percent, "≥"],
  sample_freshness: [duration, "<"],
};

const TITLES = { success_rate: "Success rate, lower bound" };

const mark = (passed) =>
  h(
    `span.mark.${passed ? "good" : "bad"}`,
    { role: "img", "aria-label": passed ? "passed" : "failed" },
    passed ? "✓" : "✕",
  );

export function verdict(readiness, { routing, gates }) {
  const failing = readiness.checks.filter((check) => !check.passed);
  const closed = closedGates(gates).length;
  const advice = handsOver(routing) ? "Routing hands over all the same." : "Keep runs on Native.";
  const [tone, title, text] = readiness.ready
    ? ["good", "Ready for a canary review", "Every check passes. The decision to hand over is yours."]
    : [
        "warn",
        "Not ready to hand over",
        `${counted(failing.length, "check")} of ${readiness.checks.length} ${failing.length === 1 ? "fails" : "fail"}. ${advice}`,
      ];
  return h(
    `section.verdict.${tone}`,
    { "aria-label": "Verdict" },
    h("span.sign", { "aria-hidden": "true" }, readiness.ready ? "✓" : "!"),
    h("div", { role: "status" }, h("h2", title), h("p", text)),
    h(
      "div.standing",
      h(
        "p",
        badge(routing.mode),
        " ",
        closed ? badge("closed", `${counted(closed, "gate")} closed`) : badge("open", "Gates open"),
      ),
      h("p.muted", effect(routing)),
    ),
  );
}

export function checks({ checks: all, evaluatedAt, windowSeconds }) {
  const row = (check) => {
    const [show, side] = UNITS[check.id] ?? [];
    return h(
      "li",
      mark(check.passed),
      h("div", h("span", TITLES[check.id] ?? words(check.id)), check.missing && h("small", `Needs ${check.missing}.`)),
      show && h("span.measure", show(check.actual), h("small", ` ${side} ${show(check.required)}`)),
    );
  };
  const aside = `over ${duration(windowSeconds)}, at ${clock(evaluatedAt)}`;
  return card({ title: "Readiness", aside }, h("ul.rows", all.map(row)));
}

export function wiring({ requested, effective, portals }) {
  const flag = (name) => (portal) =>
    portal.silent ? h("span.muted", onOff(portal[name])) : badge(onOff(portal[name]));
  const columns = {
    Portal: (portal) => [h("span.clip", id(portal.portalId)), portal.silent && badge("silent")],
    Shadow: flag("shadowWiringEnabled"),
    Validation: flag("validationGateEnabled"),
    Handoff: flag("handoffEnabled"),
  };
  return card(
    { title: "Shadow wiring" },
    figures({
      Requested: badge(onOff(requested)),
      Effective: badge(requested && !effective ? "failed" : onOff(effective), words(onOff(effective))),
    }),
    table(columns, portals, { none: "No Portal has reported its wiring." }),
  );
}
