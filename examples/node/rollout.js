// The routing decision, as docs/routing.md defines it.
import { createHash } from "node:crypto";

export function bucket(workflow, userId) {
  return Number(createHash("sha256").update(`${workflow}:${userId}`).digest().readBigUInt64BE() % 100n);
}

export function nominate(routing, workflow, userId) {
  if (routing.killSwitch) return ["native", "kill_switch"];
  if (routing.mode === "off") return ["native", "mode_off"];
  if (!routing.workflowAllowlist.includes(workflow)) return ["native", "workflow_not_allowlisted"];
  if (routing.stopped) return ["native", "stopped"];
  if (routing.mode === "active") return ["orchestrator", "active"];
  if (routing.userAllowlist.includes(userId)) return ["orchestrator", "user_allowlisted"];
  if (bucket(workflow, userId) < routing.rolloutPercent) return ["orchestrator", "rollout_percent"];
  return ["native", "canary_not_selected"];
}

export function observes(routing, workflow) {
  return !routing.killSwitch && routing.mode !== "off" && routing.workflowAllowlist.includes(workflow);
}
