// Folds a job's events into its attempts.

const ENDINGS = {
  executor_job_succeeded: "succeeded",
  executor_job_failed: "failed",
  executor_job_retry_scheduled: "failed",
  executor_job_timed_out: "timed_out",
  executor_job_cancelled: "cancelled",
};

/** The attempts, oldest first. One that has ended has an `outcome`. */
export function attemptsOf(events) {
  const attempts = [];
  for (const { type, data, timestamp } of events) {
    const open = attempts.at(-1)?.outcome ? null : attempts.at(-1);
    if (!data) continue;
    if (type === "executor_job_leased") {
      attempts.push({ number: data.attempt, workerId: data.workerId, artifacts: new Map(), checks: [] });
    } else if (type === "executor_job_unstarted_lease_expired") {
      attempts.pop(); // it was not spent, so the next lease has the same number
    } else if (open) {
      evolve(open, type, data, timestamp);
    }
  }
  return attempts;
}

function evolve(attempt, type, data, timestamp) {
  if (type in ENDINGS)
    return Object.assign(attempt, { outcome: ENDINGS[type], reason: data.reason, endedAt: timestamp });
  switch (type) {
    case "executor_job_started":
      return Object.assign(attempt, { startedAt: timestamp, workingCopy: data.workingCopy });
    case "executor_job_artifact_attached":
      return attempt.artifacts.set(data.artifact.name, data.artifact);
    case "executor_job_reported":
      return (attempt.filesChangedCount = data.filesChangedCount);
    case "executor_job_checked":
      return (attempt.checks = data.checks);
    case "executor_job_discarded":
      return (attempt.changes = "discarded");
    case "executor_job_committed":
      return (attempt.changes = "committed");
    case "executor_job_applied":
      return (attempt.changes = data.complete ? "applied" : "incomplete");
  }
}
