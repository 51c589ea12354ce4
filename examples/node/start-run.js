// Starts a run on the local stack, and sees it arrive on the projection stream.
//
//   ops/setup-node
//   node examples/node/start-run.js
import { randomUUID } from "node:crypto";
import { Client } from "memind-orchestrator";

const client = Client.fromEnv();
const runId = randomUUID();
const updates = await client.subscribe("runs", { key: runId });

const run = await client.send("run.start", {
  version: "orchestrator-run-v1",
  runId,
  requestId: runId,
  workflow: { name: "code-run-v1", version: 1 },
  taskType: "page_data",
  configVersion: 0,
  instruction: "[control-plane-only-v1]",
  policy: { sideEffectsAllowed: false },
});
console.log(`started ${runId}: ${run.status} at position ${run.position}`);

for await (const { key, state, revision } of updates) {
  console.log(`streamed ${key}: ${state.status} at revision ${revision}`);
  break;
}
await client.close();
