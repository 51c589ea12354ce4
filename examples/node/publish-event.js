// Subscribes to readiness, publishes one Portal event, and sees it take effect.
// The event says that a Portal is not observing, which makes readiness fail for five minutes.
//
//   npm install
//   set -a; . ~/.local/share/memind-orchestrator/env; set +a
//   node publish-event.js
import { randomUUID } from "node:crypto";
import { DeliverPolicy, jetstream } from "@nats-io/jetstream";
import { connect } from "@nats-io/transport-node";

const nats = await connect({
  servers: process.env.MEMIND_ORCHESTRATOR_NATS_URL,
  user: "service",
  pass: process.env.MEMIND_ORCHESTRATOR_SERVICE_TOKEN,
});
const js = jetstream(nats);

const consumer = await js.consumers.get("MEMIND_PROJECTIONS", {
  filter_subjects: "memind.proj.readiness.current",
  deliver_policy: DeliverPolicy.New,
});
const updates = await consumer.consume();

const bootId = randomUUID();
const portalId = `example-${bootId}`;
const event = {
  version: "orchestrator-event-v1",
  eventId: `${bootId}-1`,
  bootId,
  serial: 1,
  type: "portal_wiring_reported",
  timestamp: Date.now(),
  data: { portalId, shadowWiringEnabled: false },
};
await js.publish("memind.ingest.portal", JSON.stringify(event));
console.log(`published ${event.eventId}`);

for await (const update of updates) {
  const { state, revision } = update.json();
  if (!state.wiring.portals.some((portal) => portal.portalId === portalId)) continue;
  console.log(`streamed readiness at revision ${revision}, which lists ${portalId}`);
  break;
}

await nats.close();
