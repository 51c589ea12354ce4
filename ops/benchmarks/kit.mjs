// The Node half of kit.py. It starts two kits, waits for its input to end, and prints each call's nanoseconds.
import { randomUUID } from "node:crypto";
import { text } from "node:stream/consumers";
import { setImmediate as yieldToLoop } from "node:timers/promises";
import { PortalKit } from "../../clients/typescript/dist/index.js";

const calls = Number(process.argv[2]);

function kitWith(setting) {
  const env = { ...process.env, [`MEMIND_ORCHESTRATOR_${setting}`]: String(calls) };
  return PortalKit.start({ env, logger: { warn() {}, error: console.error } }); // the outage is on purpose
}

async function paced(kit) {
  const nanoseconds = [];
  while (nanoseconds.length < calls) {
    const runId = randomUUID();
    const began = process.hrtime.bigint();
    const { reason } = kit.observe({ runId, taskType: "page_data", userId: runId, sessionId: runId });
    nanoseconds.push(Number(process.hrtime.bigint() - began));
    if (reason !== "rollout_percent" && reason !== "canary_not_selected") throw new Error(reason);
    await yieldToLoop();
  }
  return nanoseconds;
}

const [withRoom, full] = [await kitWith("SHADOW_QUEUE"), await kitWith("EVENT_BUFFER")];
console.log("ready");
await text(process.stdin);
const queued = await paced(withRoom);
await paced(full);
console.log(JSON.stringify({ queued, skipped: await paced(full) }));
