// The titles of the readiness checks.

import { words } from "../lib/format.js";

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
