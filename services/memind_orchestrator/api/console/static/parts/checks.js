// The checks of a readiness verdict: their titles, and finding them.

import { listed, words } from "../lib/format.js";
import { notice } from "./elements.js";

// Each names what is measured, so that it reads the same whether the check passes or fails.
const TITLES = {
  shadow_wiring_enabled: "Shadow wiring",
  service_healthy: "Service health",
  durable_checkpoint: "Durability of runs",
  durable_job_store: "Durability of jobs",
  success_rate: "Success rate, lower bound",
  native_terminal_coverage: "Native outcome coverage",
  evidence_complete: "Holes in the evidence",
  sample_freshness: "Age of the newest sample",
};

export const checkTitle = (check) => TITLES[check.id] ?? words(check.id);

export const checkOf = ({ checks }, id) => checks.find((check) => check.id === id);

export const failingChecks = ({ checks }) => checks.filter((check) => !check.passed);

/** For a dialog that begins a handover. `readiness` is null if it could not be read. */
export function notReadyWarning(readiness) {
  if (readiness?.ready) return null;
  const why = readiness ? `Failing: ${listed(failingChecks(readiness).map(checkTitle))}.` : "It cannot be read.";
  return notice("warn", "Readiness does not support a handover", why);
}
