// Starts a run over NATS, then sees it arrive on the projection stream.
//
//   npm install
//   set -a; . ~/.local/share/memind-orchestrator/env; set +a
//   node start-run.js
import { randomUUID } from "node:crypto";
import { jetstream } from "@nats-io/jetstream";
import { connect } from "@nats-io/transport-node";

const nats = await connect({
  servers: process.env.MEMIND_ORCHESTRATOR_NATS_URL,
  user: "service",
  pass: process.env.MEMIND_ORCHESTRATOR_SERVICE_TOKEN,
});

const runId = randomUUID();
const request = {
  version: "orchestrator-run-v1",
  runId,
  requestId: randomUUID(),
  workflow: { name: "code-run-v1", version: 1 },
  taskType: "page_data",
  configVersion: 0,
  instruction: "[control-plane-only-v1]",
  policy: { sideEffectsAllowed: false },
};
const reply = (await nats.request("memind.cmd.run.start", JSON.stringify(request), { timeout: 5000 })).json();
if (reply.error) throw new Error(`${reply.error.code}: ${reply.error.message}`);
console.log(`started ${runId}: ${reply.status} at position ${reply.position}`);

// An ordered consumer starts from the stream's beginning, so subscribing after the fact misses nothing.
const consumer = await jetstream(nats).consumers.get("MEMIND_PROJECTIONS", {
  filter_subjects: `memind.proj.runs.${runId}`,
});
const update = (await consumer.next({ expires: 10_000 })).json();
console.log(`streamed ${update.key}: ${update.state.status} at revision ${update.revision}`);

await nats.close();
