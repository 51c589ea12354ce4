// Keeps a file of the runs that were offered to an agent, and prints how each tenant's have ended.
// It goes on from where it last stopped.
//
//   ops/setup-node
//   node examples/node/read-model.js FILE [--follow]
import { existsSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { Client } from "memind-orchestrator";

const [file, option] = process.argv.slice(2);
const saved = existsSync(file) ? JSON.parse(readFileSync(file, "utf8")) : {};
const runs = new Map(saved.runs);

function apply({ type, data, runId }) {
  if (type === "workflow_plan_built" && data.gating) {
    runs.set(runId, { tenant: data.gating.tenantId, status: "waiting" });
  } else if (type === "workflow_run_finalized" && runs.has(runId)) {
    runs.get(runId).status = data.status;
  } else if (type === "stream_erased") {
    runs.delete(runId);
  }
}

const client = Client.fromEnv();
const pages = client.events({ after: saved.cursor, kinds: ["run"], follow: option === "--follow" });
for await (const { events, cursor } of pages) {
  events.forEach(apply);
  // One rename saves the runs and the cursor together, so each event counts once.
  writeFileSync(`${file}.new`, JSON.stringify({ cursor, runs: [...runs] }));
  renameSync(`${file}.new`, file);
}
await client.close();

const tenants = new Map();
for (const { tenant, status } of runs.values()) {
  const counts = tenants.get(tenant) ?? {};
  tenants.set(tenant, { ...counts, [status]: (counts[status] ?? 0) + 1 });
}
for (const [tenant, counts] of tenants) {
  for (const [status, count] of Object.entries(counts)) console.log(`${JSON.stringify(tenant)}: ${count} ${status}`);
}
