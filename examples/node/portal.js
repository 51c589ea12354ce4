// A whole Portal. Routing decides whether each task is shadowed or handed over.
//
//   ops/setup-node
//   memind-orchestrator routing set --mode shadow
//   export MEMIND_ORCHESTRATOR_SHADOW_OBSERVATION_ENABLED=1
//   export MEMIND_ORCHESTRATOR_SESSION_SECRET=$(openssl rand -hex 32)
//   node examples/node/portal.js 120
//
// With MEMIND_ORCHESTRATOR_HANDOFF_ENABLED=1, the tasks that routing selects go to an agent (docs/rollout.md).
import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { HandoffInDoubt, PortalKit } from "memind-orchestrator";

const work = { instruction: "Fix the title", executor: "aider", workspace: "site-a", tenantId: "t1", authorized: true };
const kit = await PortalKit.start();

// A real Portal runs its agent here, and validates the result.
const runNatively = () => sleep(20, [{ id: "schema", status: "passed" }]);

// A real Portal first notes the handoff in its database, so that it can settle it after a crash.
async function settleLater(task, error) {
  if (!(error instanceof HandoffInDoubt)) throw error;
  if (error.runDeleted) return null; // its outcome is gone, and Native must not run it
  await sleep(1000);
  return kit.settle(task).catch((error) => settleLater(task, error));
}

async function serve(userId, sessionId) {
  const task = { runId: randomUUID(), taskType: "page_data", userId, sessionId };
  // A Portal that only shadows calls kit.observe(task).
  const handoff = await kit.handOff(task, work).catch((error) => settleLater(task, error));
  if (!handoff) return "deleted before it was settled";
  if (handoff.engine === "orchestrator") return `${handoff.run.status} on orchestrator (${handoff.decision.reason})`;
  const { cleared } = await kit.validatePageData(task, await runNatively(), { pageCount: 1 });
  const status = cleared ? "succeeded" : "failed";
  kit.finished(task, status);
  return `${status} on native (${handoff.cause ?? handoff.decision.reason})`;
}

const endings = new Map();
for (let n = 0; n < Number(process.argv[2] ?? 120); n++) {
  const ending = await serve(`user-${n % 20}`, `session-${n % 40}`);
  endings.set(ending, (endings.get(ending) ?? 0) + 1);
}
await kit.close();
for (const [ending, count] of endings) console.log(`${count} ${ending}`);
