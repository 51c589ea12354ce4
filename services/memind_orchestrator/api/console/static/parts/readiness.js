// The cards drawn from readiness: its checks, and the wiring.

import { h } from "../lib/dom.js";
import { clock, count, counted, duration, milliseconds, onOff, words } from "../lib/format.js";
import { checkTitle } from "./checks.js";
import { badge, card, figures, id, pageLink, table, withCode } from "./elements.js";
import { editRoutingButton } from "./routing-changes.js";

const rate = (value, digits = 6) => `${Number((value * 100).toFixed(digits))}%`;

// For each check: how to format its figures, and how to word its threshold.
const UNITS = {
  sample_volume: [count, "at least"],
  session_coverage: [count, "at least"],
  success_rate: [rate, "at least"],
  skip_rate: [rate, "at most"],
  evidence_complete: [count, "at most"],
  latency_coverage: [rate, "at least"],
  latency_p95: [milliseconds, "at most"],
  native_terminal_coverage: [rate, "at least"],
  sample_freshness: [duration, "under"],
};

export function readinessVerdict({ ready, checks: all }) {
  if (ready)
    return {
      tone: "good",
      title: "Ready for a canary review",
      text: "Every check passes. The decision to hand over is yours.",
    };
  const failing = all.filter((check) => !check.passed).length;
  const text = `${counted(failing, "check")} of ${all.length} ${failing === 1 ? "fails" : "fail"}, so the advice is to keep tasks on Native.`;
  return { tone: "warn", title: "Not ready to hand over", text };
}

/** The measured figure, with as many digits as it takes to fall on the right side of its threshold. */
function measured({ actual, required }, show) {
  if (actual == null) return "no data";
  const side = (percent) => Math.sign(Number.parseFloat(percent) - Number.parseFloat(rate(required)));
  const digits = [1, 2, 3, 4, 5].find((each) => side(rate(actual, each)) === Math.sign(actual - required));
  return show(actual, digits);
}

function cause(check, wiring) {
  if (check.id === "evidence_complete") return pageLink("evidence", "See the holes");
  if (check.id === "service_healthy") return pageLink("system", "See the services");
  if (check.id === "shadow_wiring_enabled")
    return !wiring.requested && editRoutingButton("Edit routing", { mode: "shadow" }, "quiet");
  return null;
}

export function checks({ checks: all, evaluatedAt, windowSeconds, wiring }) {
  const row = (check) => {
    const [show, side] = UNITS[check.id] ?? [];
    // Without any sample, every remedy but the one for getting samples would mislead.
    const remedy = (check.actual != null || check.id === "evidence_complete") && check.remedy;
    return h(
      "li",
      { "data-key": check.id },
      h(
        `span.mark.${check.passed ? "good" : "bad"}`,
        { role: "img", "aria-label": check.passed ? "passed" : "failed" },
        check.passed ? "✓" : "✕",
      ),
      h("span", checkTitle(check)),
      show && h("span.measure", measured(check, show), h("small", ` (needs ${side} ${show(check.required)})`)),
      !check.passed &&
        h(
          "div",
          h("small", `Needs ${check.missing}. `, remedy && withCode(remedy)),
          h("div.remedies", cause(check, wiring)),
        ),
    );
  };
  const failingFirst = all.toSorted((a, b) => a.passed - b.passed);
  const aside = `over ${duration(windowSeconds)}, at ${clock(evaluatedAt)}`;
  return card({ title: "Readiness", aside }, h("ul.rows.checks", failingFirst.map(row)));
}

export function wiring({ requested, effective, portals, unlistedPortals }) {
  const flag = (name) => (portal) =>
    portal.silent ? h("span.muted", onOff(portal[name])) : badge(onOff(portal[name]));
  const columns = {
    Portal: (portal) => [
      h("span.clip", id(portal.portalId)),
      portal.silent && (portal.stopped ? badge("off", "Stopped") : badge("silent")),
    ],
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
    unlistedPortals > 0 && h("p.muted", `And ${count(unlistedPortals)} more.`),
  );
}
