import assert from "node:assert/strict";
import { test, type TestContext } from "node:test";
import { Environment } from "../src/environment.js";
import { type Logger, PortalKit, type Task } from "../src/index.js";
import { checkTask } from "../src/portal/task.js";
import { readSettings } from "../src/portal/settings.js";
import { INVALID_TASKS, recordingLogger, serve, temporaryDirectory, variables } from "./support.js";

const TASK = { runId: "r1", taskType: "page_data", userId: "u1" };
const SETTINGS = {
  SHADOW_OBSERVATION_ENABLED: 1,
  URL: "https://api.example",
  SERVICE_TOKEN: "a-token-of-some-length",
  SESSION_SECRET: "known-to-portal-alone",
};

async function kitInAnOutage(t: TestContext, logger: Logger) {
  const { url } = await serve(t, (socket) => socket.destroy());
  const env = variables({
    ...SETTINGS,
    URL: url,
    SHADOW_TIMEOUT_MS: 50,
    PORTAL_STATE_DIR: temporaryDirectory(t),
  });
  return PortalKit.start({ env, logger });
}

test("observe and finished never throw, and log nothing of a bad task", async (t) => {
  const logger = recordingLogger();
  const kit = await kitInAnOutage(t, logger);
  for (const task of INVALID_TASKS) {
    assert.equal(kit.observe(task as Task).reason, "invalid_task");
    kit.finished(task as Task, "succeeded");
  }
  kit.finished(TASK, "private" as "failed");
  assert.equal(kit.observe(TASK).reason, "routing_unavailable");
  await Promise.all([kit.close(), kit.close()]);
  assert.equal(kit.observe(TASK).reason, "not_wired");
  const losses = logger.lines.filter((line) => line.includes("missing from the evidence"));
  assert.equal(losses.length, 2 * INVALID_TASKS.length + 2);
  assert.doesNotMatch(logger.lines.join(), /private/);
});

test("a logger that throws does not reach the caller", async (t) => {
  const fail = () => assert.fail("the disk is full");
  const kit = await kitInAnOutage(t, { warn: fail, error: fail });
  assert.equal(kit.observe({ ...TASK, runId: "" }).reason, "invalid_task");
  await kit.close();
});

test("a kit that is off reads no other setting, and answers Native", async () => {
  const kit = await PortalKit.start({ env: variables({ URL: "nonsense", SHADOW_QUEUE: "many" }) });
  assert.equal(kit.observe(TASK).reason, "not_wired");
  assert.deepEqual(await kit.validatePageData(TASK, []), { cleared: true, outcome: "not_enforced" });
  await assert.rejects(kit.settle(TASK), { name: "HandoffInDoubt" });
});

test("an id's length is counted in characters", () => {
  assert.equal(checkTask({ ...TASK, userId: "🙂".repeat(512) }).userId.length, 1024);
  assert.throws(() => checkTask({ ...TASK, userId: "🙂".repeat(513) }), /userId/);
});

test("a bad setting is named", () => {
  const bad = {
    SESSION_SECRET: SETTINGS.SERVICE_TOKEN,
    SERVICE_TOKEN: "short",
    URL: "https://user:password@api.example",
    NATS_URL: "http://nats.example",
    KILL_SWITCH: "maybe",
    SHADOW_QUEUE: "-1",
    EVENT_BUFFER: "1.5",
    PORTAL_ID: "a\u0007b",
  };
  for (const [name, value] of Object.entries(bad)) {
    const environment = new Environment({ env: variables({ ...SETTINGS, [name]: value }) });
    const message = new RegExp(`^MEMIND_ORCHESTRATOR_${name}: `);
    assert.throws(() => readSettings(environment, {}), { name: "SetupError", message });
  }
});

test("an address must be loopback, or be declared with its scheme and port", () => {
  const environment = new Environment({
    env: variables({ ...SETTINGS, ALLOWED_ORIGINS: "tls://nats.example" }),
  });
  const chosen = (url: string, natsUrl?: string) => readSettings(environment, { url, natsUrl }).connection;
  assert.equal(chosen("https://API.example:443/base/").url, "https://api.example:443/base");
  assert.equal(chosen("http://[::1]:1", "tls://nats.example:4222").natsUrl, "tls://nats.example:4222");
  for (const url of ["http://api.example", "https://api.example:444", "http://127.0.0.1.example"]) {
    assert.throws(() => chosen(url), /is not loopback/);
  }
  assert.throws(
    () => chosen("http://localhost", "tls://nats.example,nats://nats.example"),
    /is not loopback/,
  );
});
