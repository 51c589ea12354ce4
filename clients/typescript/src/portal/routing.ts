/** Routing's rules, as docs/routing.md defines them. They run in Portal, so a decision needs no network call. */
import { createHash } from "node:crypto";
import type { Decision, RoutingSnapshot } from "../generated/types.js";
import { type CheckedTask, CODE_RUN } from "./task.js";

/** The fields of routing that decisions depend on. `killSwitch` is Portal's or the engine's. */
export interface Routing extends Pick<
  RoutingSnapshot,
  "version" | "mode" | "rolloutPercent" | "executionEnabled" | "stopped" | "killSwitch"
> {
  workflows: ReadonlySet<string>;
  users: ReadonlySet<string>;
}

/** Routing for a Portal whose own kill switch is on, which needs no answer from the orchestrator. */
export const KILLED: Routing = {
  version: 0,
  mode: "off",
  rolloutPercent: 0,
  executionEnabled: false,
  stopped: false,
  killSwitch: true,
  workflows: new Set(),
  users: new Set(),
};

export function routingOf(snapshot: RoutingSnapshot, ownKillSwitch: boolean): Routing {
  const { version, mode, rolloutPercent, executionEnabled, stopped } = snapshot;
  return {
    version,
    mode,
    rolloutPercent,
    executionEnabled,
    stopped,
    killSwitch: ownKillSwitch || snapshot.killSwitch,
    workflows: new Set(snapshot.workflowAllowlist),
    users: new Set(snapshot.userAllowlist),
  };
}

/** The user's rollout bucket, 0 to 99. It is stable, so raising the percentage only adds users. */
export function userBucket(workflow: string, userId: string): number {
  return Number(createHash("sha256").update(`${workflow}:${userId}`).digest().readBigUInt64BE() % 100n);
}

/** A decision that names the candidate engine, but leaves the task on Native. */
export function dryRun(candidateEngine: Decision["candidateEngine"], reason: string): Decision {
  return { engine: "native", candidateEngine, dryRun: true, handoffAllowed: false, reason, closedGates: [] };
}

export function decide(routing: Routing | undefined, { workflow, userId }: CheckedTask): Decision {
  if (!routing) return dryRun("native", "routing_unavailable");
  if (routing.killSwitch) return dryRun("native", "kill_switch");
  if (routing.mode === "off") return dryRun("native", "mode_off");
  if (!routing.workflows.has(workflow)) return dryRun("native", "workflow_not_allowlisted");
  if (routing.stopped) return dryRun("native", "stopped");
  if (routing.mode === "active") return dryRun("orchestrator", "active");
  if (routing.users.has(userId)) return dryRun("orchestrator", "user_allowlisted");
  if (userBucket(workflow, userId) < routing.rolloutPercent) return dryRun("orchestrator", "rollout_percent");
  return dryRun("native", "canary_not_selected");
}

/** Whether the task is reported as evidence. Leaving out code runs that are not listed would inflate the rates. */
export function isRecorded(routing: Routing, { workflow }: CheckedTask): boolean {
  const isOn = !routing.killSwitch && routing.mode !== "off";
  return isOn && (workflow === CODE_RUN || routing.workflows.has(workflow));
}

/** Whether a task that stays on Native also gets an observe-only run. */
export function isShadowed(routing: Routing, task: CheckedTask): boolean {
  return isRecorded(routing, task) && routing.workflows.has(task.workflow);
}

export function isOffered(routing: Routing, task: CheckedTask): boolean {
  const handsOver = (routing.mode === "canary" || routing.mode === "active") && routing.executionEnabled;
  return handsOver && decide(routing, task).candidateEngine === "orchestrator";
}
