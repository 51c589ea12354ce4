/** These need a stack with open gates and active routing. tests/typescript/test_client.py starts one. */
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { connect } from "node:net";
import { test, type TestContext } from "node:test";
import type { Worker } from "node:worker_threads";
import { Environment } from "../../src/environment.js";
import {
  type ArtifactRef,
  Client,
  type ClientOptions,
  PortalKit,
  type StartRun,
  type Task,
} from "../../src/index.js";
import { checkTask, observation } from "../../src/portal/task.js";
import {
  eventually,
  INVALID_TASKS,
  recordingLogger,
  refusal,
  serve,
  temporaryDirectory,
  variables,
} from "../support.js";

const stack = new Environment();
const [url, natsUrl] = [stack.required("URL"), stack.required("NATS_URL")];

function clientFor(t: TestContext, options: Partial<ClientOptions> = {}): Client {
  const token = stack.required(`${(options.role ?? "service").toUpperCase()}_TOKEN`);
  const client = new Client({ token, url, ...options });
  t.after(() => client.close());
  return client;
}

function observing(runId: string = randomUUID(), taskType = "page_data"): StartRun {
  return observation(checkTask({ runId, taskType, userId: "u1" }), 0);
}

function proxyTo(t: TestContext, address: string) {
  return serve(t, (socket) => {
    const upstream = connect(Number(new URL(address).port), "127.0.0.1").on("error", () => socket.destroy());
    socket
      .on("close", () => upstream.destroy())
      .pipe(upstream)
      .pipe(socket);
  });
}

async function next<T>(iterator: AsyncIterator<T, void>): Promise<T> {
  const { value } = await iterator.next();
  return value ?? assert.fail("the stream ended");
}

for (const [transport, options] of Object.entries({ HTTP: {}, NATS: { natsUrl } })) {
  test(`commands, reads and refusals over ${transport}`, async (t) => {
    const client = clientFor(t, options);
    const request = observing(`a/b c?é#${randomUUID()}`);
    const { runId } = request;
    assert.equal((await client.send("run.start", request)).created, true);
    assert.equal((await client.send("run.start", request)).created, false);
    assert.equal((await client.read("GetRun", { runId })).status, "succeeded");
    assert.equal((await client.waitForRun(runId)).runId, runId);
    assert.equal((await client.send("run.result", { runId })).nativeMayRun, false);
    await assert.rejects(
      client.send("run.start", observing(runId, "other")),
      refusal("idempotency_conflict"),
    );
    await assert.rejects(client.send("routing.stop"), refusal("forbidden"));
    const huge = { ...request, instruction: "x".repeat(2 ** 20) };
    await assert.rejects(client.send("run.start", huge), refusal("too_large"));
    // @ts-expect-error The types know each command's fields.
    await assert.rejects(client.send("run.cancel", { runId, why: 1 }), refusal("invalid_request", /why/));
    await client.send("run.delete", { runId });
    await assert.rejects(client.read("GetRun", { runId }), refusal("run_deleted"));
  });

  test(`tokens over ${transport}`, async (t) => {
    const start = (more: Partial<ClientOptions>) =>
      clientFor(t, { ...options, ...more }).send("run.start", observing());
    await assert.rejects(start({ token: "not-a-token-of-this-stack" }), refusal("unauthorized"));
    assert.ok((await start({ token: `${stack.required("SERVICE_NEXT_TOKEN")}\n` })).created);
    assert.ok((await start({ role: "admin" })).created);
  });
}

test("a command reconnects to the broker", async (t) => {
  const proxy = await proxyTo(t, natsUrl);
  const client = clientFor(t, { natsUrl: proxy.url.replace("http", "nats") });
  await client.send("run.start", observing());
  proxy.cut();
  assert.equal((await client.send("run.start", observing())).status, "succeeded");
});

test("a tls:// address does not fall back to plain text", async (t) => {
  const client = clientFor(t, { natsUrl: natsUrl.replace("nats:", "tls:"), timeoutMs: 1000 });
  await assert.rejects(client.send("run.start", observing()), refusal("unavailable"));
});

test("pages are followed to the last", async (t) => {
  const [client, taskType] = [clientFor(t), randomUUID()];
  for (let n = 0; n < 5; n++) await client.send("run.start", observing(undefined, taskType));
  const sizes = [];
  for await (const { runs } of client.pages("ListRuns", { taskType, limit: 2 })) sizes.push(runs.length);
  assert.deepEqual(sizes, [2, 2, 1]);
});

test("a subscription misses nothing across a broken connection, and resumes from its cursor", async (t) => {
  const [client, proxy] = [clientFor(t), await proxyTo(t, url)];
  const subscription = await clientFor(t, { url: proxy.url }).subscribe("runs");
  const updates = subscription[Symbol.asyncIterator]();
  const nextKey = async (wanted: string) => {
    while ((await next(updates)).key !== wanted);
  };
  await nextKey((await client.send("run.start", observing())).runId);
  const { cursor } = subscription;
  proxy.cut();
  const { runId } = await client.send("run.start", observing());
  await nextKey(runId);
  const pending = updates.next();
  subscription.close();
  assert.equal((await pending).done, true);

  for (const options of [{ cursor }, { key: runId, fromCurrent: true }]) {
    const resumed = await client.subscribe("runs", options);
    assert.equal((await next(resumed[Symbol.asyncIterator]())).state?.runId, runId);
  }
  await assert.rejects(client.subscribe("runs", { cursor: "other.1.0" }), refusal("cursor_expired"));
});

test("aborting a subscription throws the signal's reason", async (t) => {
  const controller = new AbortController();
  const subscription = await clientFor(t).subscribe("runs", { key: randomUUID(), signal: controller.signal });
  const pending = subscription[Symbol.asyncIterator]().next();
  controller.abort(new Error("enough"));
  await assert.rejects(pending, /enough/);
});

test("a job's output resumes after a broken connection, and its artifact is fetched", async (t) => {
  const [client, worker] = [clientFor(t), clientFor(t, { role: "worker", natsUrl })];
  const identity = { workerId: "w1", executors: ["aider"] };
  await worker.send("worker.heartbeat", identity);
  await client.send("run.start", {
    ...observing(),
    instruction: "Fix the title",
    policy: { sideEffectsAllowed: true },
    execution: {
      version: "workflow-execution-request-v1",
      executor: "aider",
      workspace: "site-a",
      portalGateOpen: true,
      subject: { tenantId: "t1", userId: "u1" },
      authorization: { granted: true },
    },
  });
  const { jobs } = await worker.send("worker.claim", { ...identity, claimId: randomUUID() });
  const { jobId, leaseToken } = jobs[0] ?? assert.fail("no job was claimed");
  await worker.send("worker.start", { jobId, leaseToken });
  const upload = async (method: string, path: string, body: string) => {
    const authorization = `Bearer ${stack.required("WORKER_TOKEN")}`;
    const headers = { authorization, "memind-lease-token": leaseToken, "content-type": "text/plain" };
    const response = await fetch(`${url}/v1/worker/jobs/${jobId}/${path}`, { method, headers, body });
    assert.ok(response.ok);
    return response.json();
  };

  const proxy = await proxyTo(t, url);
  const output = clientFor(t, { url: proxy.url }).jobOutput(jobId);
  await upload("POST", "output", JSON.stringify({ offset: 0, text: "é\n\n" }));
  const events = [await next(output)];
  proxy.cut();
  await upload("POST", "output", JSON.stringify({ offset: 4, text: "more", last: true }));
  const artifact = (await upload("PUT", "artifacts/diff", '{"error":1}')) as ArtifactRef;
  await worker.send("worker.complete", { jobId, leaseToken, outcome: "succeeded", artifacts: [artifact] });
  for await (const event of output) events.push(event);
  const seen = events.map((event) => (event.type === "text" ? event.text : event.type));
  assert.deepEqual(seen, ["é\n\n", "more", "end"]);
  assert.equal((await client.fetchArtifact(artifact)).toString(), '{"error":1}');
});

async function kitFor(t: TestContext, settings: Record<string, string | number> = {}) {
  const wiring = { SHADOW_OBSERVATION_ENABLED: 1, SESSION_SECRET: randomUUID(), HANDOFF_ENABLED: 1 };
  const env = {
    ...process.env,
    ...variables({ ...wiring, PORTAL_STATE_DIR: temporaryDirectory(t), ...settings }),
  };
  const kit = await PortalKit.start({ env, logger: recordingLogger() });
  await eventually(() => kit.routingVersion !== undefined);
  return kit;
}

test("an invalid task is never offered, and an aborted handoff is in doubt until it is settled", async (t) => {
  const [client, kit] = [clientFor(t), await kitFor(t)];
  const work = {
    instruction: "Fix",
    executor: "aider",
    workspace: "site-b",
    tenantId: "t1",
    authorized: true,
  };
  for (const task of INVALID_TASKS) {
    assert.equal((await kit.handOff(task as Task, work)).decision.reason, "invalid_task");
  }
  const task = { runId: randomUUID(), taskType: "page_data", userId: "u2" };
  const controller = new AbortController();
  await clientFor(t, { role: "worker" }).send("worker.heartbeat", { workerId: "w1", executors: ["aider"] });
  const handing = assert.rejects(kit.handOff(task, work, controller), { name: "HandoffInDoubt" });
  await eventually(() => client.read("GetRun", { runId: task.runId }).then(Boolean, () => false));
  controller.abort();
  await handing;
  assert.equal((await kit.settle(task)).engine, "native");
  await kit.close();
});

test("with a broker, a change of routing does not wait for the next poll", async (t) => {
  const [admin, kit] = [clientFor(t, { role: "admin" }), await kitFor(t, { ROUTING_POLL_MS: 3_600_000 })];
  for (const mode of ["shadow", "canary", "active"] as const) {
    const expectedVersion = kit.routingVersion ?? 0;
    const { version } = await admin.send("routing.set", { expectedVersion, mode, executionEnabled: true });
    await eventually(() => kit.routingVersion === version);
  }
  await kit.close();
});

test("the kit's thread is restarted if it dies", async (t) => {
  const [[worker], kit] = await Promise.all([once(process, "worker") as Promise<[Worker]>, kitFor(t)]);
  const task = { runId: randomUUID(), taskType: "page_data", userId: "u1" };
  await worker.terminate();
  await assert.rejects(kit.settle(task), { name: "HandoffInDoubt" });
  await eventually(() => kit.settle(task).then(Boolean, () => false));
  await kit.close();
});

test("an empty filter of the feed is no filter", async (t) => {
  const client = clientFor(t);
  const { runId, position } = await client.send("run.start", observing());
  const runIds = [];
  for await (const { events } of client.events({ after: String(position - 1), kinds: [], types: [] })) {
    runIds.push(...events.map((event) => event.runId));
  }
  assert.ok(runIds.includes(runId));
});

test("an admin, and nobody else, exports a user", async (t) => {
  const [admin, userId] = [clientFor(t, { role: "admin" }), `é ${randomUUID()}`];
  await admin.send("run.start", {
    ...observing(),
    instruction: "Fix the title",
    policy: { sideEffectsAllowed: true },
    execution: {
      version: "workflow-execution-request-v1",
      executor: "aider",
      workspace: "site",
      portalGateOpen: false,
      subject: { tenantId: "t1", userId },
      authorization: { granted: true },
    },
  });
  const kinds = new Set();
  for await (const line of admin.exportUser(userId)) kinds.add(line.kind);
  assert.deepEqual([...kinds], ["run", "event", "receipt"]);
  await assert.rejects(clientFor(t).exportUser(userId).next(), refusal("forbidden"));
});
