// Starts a kit, observes ten runs when its input ends, and never closes the kit.
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { PortalKit } from "memind-orchestrator";

const kit = await PortalKit.start();
while (kit.routingVersion === undefined) await sleep(10);
console.log("ready");
const prefix = await text(process.stdin);
for (let n = 0; n < 10; n++) kit.observe({ runId: `${prefix}-${n}`, taskType: "page_data", userId: "u1" });
await sleep(200); // so that it ends with requests in flight
