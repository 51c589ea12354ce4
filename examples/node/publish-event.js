// Subscribes to readiness on the local stack, records one Portal event, and sees it take effect.
// The event says that a Portal is not observing, which makes readiness fail for five minutes.
//
//   ops/setup-node
//   node examples/node/publish-event.js
import { randomUUID } from "node:crypto";
import { Client } from "memind-orchestrator";

const client = Client.fromEnv();
const updates = await client.subscribe("readiness");

const bootId = randomUUID();
const portalId = `example-${bootId}`;
const { eventId } = await client.send("portal.record", {
  version: "orchestrator-event-v1",
  eventId: `${bootId}-1`,
  bootId,
  serial: 1,
  type: "portal_wiring_reported",
  timestamp: Date.now(),
  data: { portalId, shadowWiringEnabled: false },
});
console.log(`published ${eventId}`);

for await (const { state, revision } of updates) {
  if (!state.wiring.portals.some((portal) => portal.portalId === portalId)) continue;
  console.log(`streamed readiness at revision ${revision}, which lists ${portalId}`);
  break;
}
await client.close();
