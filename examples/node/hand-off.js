// Hands a task to an agent over HTTP, and says whether Native has to run it instead.
//
//   set -a; . ~/.local/share/memind-orchestrator/env; set +a
//   node hand-off.js aider site-a "Fix the title"
//
// A real Portal notes the run id in its own database first, and reports its decision, as portal.js does.
import { randomUUID } from "node:crypto";

const [executor, workspace, instruction] = process.argv.slice(2);
if (!instruction) throw new Error("usage: node hand-off.js EXECUTOR WORKSPACE INSTRUCTION");

async function call(method, path, body) {
  const response = await fetch(`${process.env.MEMIND_ORCHESTRATOR_URL}/v1${path}`, {
    method,
    headers: {
      authorization: `Bearer ${process.env.MEMIND_ORCHESTRATOR_SERVICE_TOKEN}`,
      "content-type": "application/json",
    },
    body: body && JSON.stringify(body),
    signal: AbortSignal.timeout(30_000),
  });
  const reply = await response.json();
  if (reply.error) throw Object.assign(new Error(reply.error.message), { code: reply.error.code });
  return reply;
}

// If this throws, the handoff is in doubt: Native must not run the task. Withdraw the run again later.
async function handOff(request) {
  let run;
  try {
    run = await call("POST", "/runs", request);
  } catch (error) {
    console.error(`withdrawing the run, which may have arrived: ${error.message}`);
    run = await call("POST", `/runs/${request.runId}/withdraw`).catch((refusal) => {
      if (refusal.code !== "already_started") throw refusal;
    });
  }
  while (!run || run.status === "waiting") run = await call("POST", `/runs/${request.runId}/wait`);
  return run;
}

const runId = randomUUID();
const run = await handOff({
  version: "orchestrator-run-v1",
  runId,
  requestId: runId,
  workflow: { name: "code-run-v1", version: 1 },
  taskType: "page_data",
  configVersion: (await call("GET", "/routing")).version,
  instruction,
  policy: { sideEffectsAllowed: true },
  execution: {
    version: "workflow-execution-request-v1",
    executor,
    workspace,
    portalGateOpen: true,
    subject: { tenantId: "t1", userId: "u1" },
    authorization: { granted: true },
  },
});

if (run.nativeMayRun) {
  console.log(`${run.status} (${run.reason}): Native runs the task`);
} else {
  const result = await call("GET", `/runs/${runId}/result`);
  console.log(`${run.status} on the orchestrator; files changed: ${result.filesChangedCount}`);
}
