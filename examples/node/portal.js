// A minimal Portal, using the official NATS client. Each line of input is a user id, and starts a run.
//
//   npm install
//   set -a; . ~/.local/share/memind-orchestrator/env; set +a
//   export MEMIND_ORCHESTRATOR_SESSION_SECRET=$(openssl rand -hex 32)
//   memind-orchestrator routing set --mode shadow --percent 50
//   node portal.js
//
// It shows the protocol. A real Portal also bounds its observations, and keeps unsent events for later.
import { createHmac, randomUUID } from "node:crypto";
import { createInterface } from "node:readline";
import { DeliverPolicy, jetstream } from "@nats-io/jetstream";
import { connect } from "@nats-io/transport-node";
import { nominate, observes } from "./rollout.js";

const WORKFLOW = "code-run-v1";

function setting(name) {
  const value = process.env[`MEMIND_ORCHESTRATOR_${name}`];
  if (!value) throw new Error(`MEMIND_ORCHESTRATOR_${name} is not set`);
  return value;
}

const secret = setting("SESSION_SECRET");
const token = setting("SERVICE_TOKEN");
const nats = await connect({ servers: setting("NATS_URL").split(","), user: "service", pass: token });
const js = jetstream(nats);

// Subscribe first and read second, so that a change between the two is not missed.
const consumer = await js.consumers.get("MEMIND_PROJECTIONS", {
  filter_subjects: "memind.proj.routing.current",
  deliver_policy: DeliverPolicy.Last,
});
let routing = { revision: -1 };
function adopt(state) {
  if (state.revision <= routing.revision) return;
  routing = state;
  console.log(`routing ${routing.version}: ${routing.mode}`);
}
const updates = await consumer.consume({ callback: (message) => adopt(message.json().state) });
const response = await fetch(`${setting("URL")}/v1/routing`, { headers: { authorization: `Bearer ${token}` } });
if (!response.ok) throw new Error(await response.text());
adopt(await response.json());

const bootId = randomUUID();
let serial = 0;
const inFlight = new Set();

function inBackground(work) {
  const settled = work.catch(console.error).finally(() => inFlight.delete(settled));
  inFlight.add(settled);
}

function publish(type, runId, data) {
  const envelope = { version: "orchestrator-event-v1", bootId, serial: ++serial, timestamp: Date.now() };
  const event = { ...envelope, eventId: `${bootId}-${serial}`, type, runId, data };
  inBackground(js.publish("memind.ingest.portal", JSON.stringify(event)));
}

function reportWiring() {
  publish("portal_wiring_reported", undefined, { portalId: "node-example", shadowWiringEnabled: !routing.killSwitch });
}

async function shadow(runId, sample) {
  const request = {
    version: "orchestrator-run-v1",
    runId,
    requestId: runId,
    workflow: { name: WORKFLOW, version: 1 },
    taskType: sample.taskType,
    configVersion: routing.version,
    instruction: "[control-plane-only-v1]",
    policy: { sideEffectsAllowed: false },
  };
  const began = performance.now();
  const errorCode = await nats.request("memind.cmd.run.start", JSON.stringify(request), { timeout: 5000 }).then(
    (reply) => reply.json().error?.code,
    () => "unavailable",
  );
  const outcome = { ...sample, latencyMs: performance.now() - began, errorCode };
  publish(errorCode ? "workflow_shadow_failed" : "workflow_shadow_completed", runId, outcome);
}

function serve(userId, sessionId) {
  const runId = randomUUID();
  const [candidateEngine, reason] = nominate(routing, WORKFLOW, userId);
  console.log(`run ${runId}: ${reason}`);
  if (routing.killSwitch || routing.mode === "off") return;

  const sessionBucket = Number(createHmac("sha256", secret).update(sessionId).digest().readBigUInt64BE() % 1024n);
  const sample = { taskType: "page_data", sessionBucket };
  const decision = { engine: "native", candidateEngine, reason, dryRun: true, handoffAllowed: false };
  publish("workflow_execution_planned", runId, { ...sample, ...decision, mode: routing.mode, configVersion: routing.version });
  if (observes(routing, WORKFLOW)) inBackground(shadow(runId, sample));
  // A real Portal's agent works here.
  publish("native_run_finished", runId, { status: "succeeded" });
}

reportWiring();
const reporting = setInterval(reportWiring, 30_000);
for await (const userId of createInterface({ input: process.stdin })) serve(userId, `session-of-${userId}`);

clearInterval(reporting);
while (inFlight.size) await Promise.all(inFlight);
await updates.close();
await nats.close();
