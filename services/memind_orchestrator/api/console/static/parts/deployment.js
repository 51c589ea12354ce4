// What the status says of the whole deployment: what overrides routing, what needs attention, and the next step.

import { here } from "../lib/address.js";
import { h } from "../lib/dom.js";
import { counted, duration, listed, sentence, words } from "../lib/format.js";
import { checkOf, failingChecks } from "./checks.js";
import { badge, card, names, notice, pageLink, withCode } from "./elements.js";
import { closedGates, editGatesButton, endKillSwitchButton } from "./gates.js";
import { editRoutingButton } from "./routing-changes.js";

const LAGGING_SECONDS = 2;

export const isLagging = (projector) => projector.lagSeconds >= LAGGING_SECONDS;

/** Names the executors that the gates allow and no healthy worker offers. */
export function unserved({ executorsWithoutWorker: all }) {
  return ["No healthy worker offers ", all.includes("*") ? "any executor " : names(all), "in an allowed workspace"];
}

/** Notices for the kill switch, a restore and the emergency stop, which override routing. */
export function overrides({ routing, engines }) {
  const holders = engines.filter((engine) => engine.killSwitch).map((engine) => engine.engine);
  const killSwitch = holders.length
    ? [withCode(`To end it, restart ${listed(holders)} without \`MEMIND_ORCHESTRATOR_KILL_SWITCH\`.`)]
    : ["No running engine has it any more.", endKillSwitchButton()];
  return [
    routing.killSwitch && notice("bad", "The kill switch is on", ...killSwitch),
    routing.restoring &&
      notice(
        "bad",
        "The log has gone back, so execution is stopped",
        "Some runs may already have run. Routing cannot be set until the restore is finished.",
        pageLink("doubts", "Resolve the restore", "button"),
      ),
    routing.stopped &&
      !routing.restoring &&
      notice(
        "bad",
        "An emergency stop is in force",
        "Nothing is handed over until routing is set again.",
        editRoutingButton("Resume", { executionEnabled: true }),
      ),
  ];
}

/** A page's verdict, beside the state of routing and the gates. */
export function verdict({ tone, title, text }, status) {
  return h(
    `section.verdict.${tone}`,
    { "aria-label": "Verdict" },
    h("span.sign", { "aria-hidden": "true" }, { good: "✓", bad: "✕", warn: "!" }[tone] ?? "?"),
    h("div", { role: "status" }, h("h2", title), h("p", text)),
    h(
      "div.routing-state",
      h("p.badges", badge(status.routing.mode), gatesBadge(status)),
      h("p.muted", status.routing.effect),
    ),
  );
}

function gatesBadge(status) {
  const [closed, partial] = [closedGates(status).length, status.gates.filter((gate) => gate.partial).length];
  if (closed) return badge("closed", `${counted(closed, "gate")} closed`);
  return partial ? badge("closed", `${counted(partial, "gate")} partly open`) : badge("open", "No gate is closed");
}

/** `canary` and `webhooks` may be refusals, which have no executors or endpoints to report. */
export function attention(status, canary, webhooks) {
  const { fleet, runs, runsInDoubt } = status;
  const item = (text, page, label, parameters) =>
    h("li", h("span.dot.warn"), h("div", h("span", text)), pageLink(page, label, "measure", parameters));
  const items = [
    runsInDoubt > 0 && item(`${counted(runsInDoubt, "run")} in doubt after a restore.`, "doubts", "Resolve"),
    (canary.executors ?? [])
      .filter(({ guard, verdict }) => guard.trippedAt || verdict === "worse")
      .map(({ executor, guard }) =>
        item(
          guard.trippedAt
            ? ["The guard has closed ", names([executor]), "to handoffs."]
            : ["Handoffs to ", names([executor]), "do worse than Native."],
          "rollout",
          "Rollout",
        ),
      ),
    status.executorsWithoutWorker.length > 0 && item([unserved(status), "."], "workers", "Workers"),
    fleet.heldWorkspaces.length > 0 &&
      item(`${counted(fleet.heldWorkspaces.length, "workspace")} held.`, "workers", "Workers"),
    fleet.storageConflicts.map(({ explanation }) => item(sentence(explanation), "workers", "Workers")),
    runs.halted > 0 && item(`${counted(runs.halted, "run")} halted.`, "runs", "Runs", { status: "halted" }),
    !status.engines.length && item("No engine is running.", "system", "System"),
    status.disagreements.map(({ setting }) =>
      item(withCode(`The engines disagree on \`${setting}\`.`), "system", "System"),
    ),
    status.projectors
      .filter(isLagging)
      .map(({ name, lagSeconds }) =>
        item(`${words(name)} projector: ${duration(lagSeconds)} behind.`, "system", "System"),
      ),
    (webhooks.webhooks ?? [])
      .filter((webhook) => webhook.lastError)
      .map(({ name }) => item(`The webhook ${name} is failing.`, "system", "System")),
  ]
    .flat()
    .filter(Boolean);
  return items.length > 0 && card({ title: "Needs attention" }, h("ul.rows", items));
}

/** The first thing that is missing between a new deployment and its first handoff. */
export function nextStep(status, readiness) {
  const { routing } = status;
  const step = (title, text, ...actions) => notice("busy", `Next step: ${title}`, withCode(text), ...actions);
  const isClosed = (...wanted) =>
    closedGates(status).some(({ gate, temporary }) => wanted.includes(gate) && !temporary);
  if (isClosed("kill_switch") || ["canary", "active"].includes(routing.mode)) return null;
  if (routing.mode === "off") {
    const text = "In shadow mode Native still runs every task, and the orchestrator gathers evidence.";
    return step("observe", text, editRoutingButton("Turn on shadow mode", { mode: "shadow" }, "primary"));
  }
  if (!readiness.wiring.effective) {
    return step("connect Portal", checkOf(readiness, "shadow_wiring_enabled").remedy);
  }
  if (!readiness.ready) {
    const needs = failingChecks(readiness).map((check) => check.missing);
    const checks = here().page !== "overview" && pageLink("overview", "See the checks", "button");
    return step("gather evidence", `Readiness needs ${needs.join("; ")}.`, checks);
  }
  if (isClosed("orchestrator_gate", "adapter", "admission")) {
    return step(
      "open the gates",
      "Allow execution, an executor, and some tenants, users and workspaces.",
      editGatesButton("primary"),
    );
  }
  if (isClosed("worker_health"))
    return step("start a worker", "Run `memind-orchestrator worker` with an allowed executor and workspace.");
  if (isClosed("admin_switch")) {
    const text = "While the mode is shadow, that hands no task over.";
    return step(
      "enable execution in routing",
      text,
      editRoutingButton("Enable execution", { executionEnabled: true }, "primary"),
    );
  }
  return step(
    "start a rollout",
    "It widens the canary step by step, while the evidence allows.",
    pageLink("rollout", "Rollout", "button"),
  );
}
