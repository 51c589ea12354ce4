import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { encode } from "../src/client/codec.js";
import { toRequest } from "../src/client/http.js";
import { optionsFrom } from "../src/client/options.js";
import { retryTransient } from "../src/client/retry.js";
import { Environment } from "../src/environment.js";
import { Client, Refusal, type RefusalCode } from "../src/index.js";
import { refusal, serve, temporaryDirectory, variables } from "./support.js";

const NEVER = new AbortController().signal;

test("an id stays one path segment, and other fields go in the query or the body", () => {
  assert.deepEqual(toRequest("ListRunEvents", { runId: "a/b?c#é", limit: 5, after: null }), {
    method: "GET",
    target: "/v1/runs/a%2Fb%3Fc%23%C3%A9/events?limit=5",
  });
  assert.deepEqual(toRequest("run.wait", { runId: "%2e", waitMs: 1 }), {
    method: "POST",
    target: "/v1/runs/%252e/wait",
    body: '{"waitMs":1}',
  });
});

test("an id that would reach another route is refused", () => {
  for (const runId of [undefined, "", ".", "..", "\ud800"]) {
    assert.throws(() => toRequest("run.delete", { runId }), refusal("invalid_request", /^runId/));
  }
});

test("a cap that would be sent as no cap is refused", () => {
  assert.throws(() => encode({ execution: { maxCostUsd: NaN } }), refusal("invalid_request", /^maxCostUsd/));
});

test("only transient failures are retried", async () => {
  const codes: RefusalCode[] = ["overloaded", "unavailable", "projection_lagging", "not_found", "overloaded"];
  const attempt = () => Promise.reject(new Refusal(codes.shift() ?? "internal_error", "no"));
  await assert.rejects(retryTransient(attempt, 60_000, NEVER), refusal("not_found"));
  assert.deepEqual(codes, ["overloaded"]);
});

test("the last failure names an earlier one that says more", async () => {
  const failures = [new Refusal("overloaded", "the backlog is full")];
  const attempt = () => Promise.reject(failures.shift() ?? new Refusal("unavailable", "no answer"));
  await assert.rejects(retryTransient(attempt, 500, NEVER), { message: /the backlog is full/ });
});

test("a call to a silent server ends at its timeout, its signal or the client's close", async (t) => {
  const client = new Client({ token: "t", url: (await serve(t, () => undefined)).url, timeoutMs: 600_000 });
  await assert.rejects(client.read("GetRouting", {}, { timeoutMs: 50 }), refusal("unavailable", /no answer/));
  await assert.rejects(client.read("GetRouting", {}, { signal: AbortSignal.timeout(20) }), {
    name: "TimeoutError",
  });
  const pending = assert.rejects(client.subscribe("runs"), /closed/);
  await client.close();
  await pending;
});

test("a redirect is not followed", async (t) => {
  let reached = false;
  const other = await serve(t, () => (reached = true));
  const redirect = `HTTP/1.1 307 Moved\r\nlocation: ${other.url}\r\nconnection: close\r\n\r\n`;
  const { url } = await serve(t, (socket) => socket.once("data", () => socket.end(redirect)));
  await assert.rejects(
    new Client({ token: "t", url, timeoutMs: 300 }).read("GetRouting"),
    refusal("unavailable"),
  );
  assert.equal(reached, false);
});

test("the local stack's tokens are not sent to a deployment that the environment names", (t) => {
  const DATA_DIR = temporaryDirectory(t);
  const lines = [
    "MEMIND_ORCHESTRATOR_URL=http://127.0.0.1:1",
    "export MEMIND_ORCHESTRATOR_ADMIN_TOKEN='a#b' # c",
  ];
  writeFileSync(join(DATA_DIR, "env"), lines.join("\r\n"));
  const local = optionsFrom(new Environment({ env: variables({ DATA_DIR }) }), "service");
  assert.deepEqual([local.url, local.token, local.role], ["http://127.0.0.1:1", "a#b", "admin"]);
  const env = variables({ DATA_DIR, URL: "https://other.example" });
  assert.throws(() => Client.fromEnv({ env }), { name: "SetupError", message: /SERVICE_TOKEN/ });
});

test("an export that ends without its receipt throws, after its whole lines", async (t) => {
  const text = "é".repeat(200_000); // it arrives in several parts, which may split a character
  const whole = `${JSON.stringify({ kind: "output", text })}\n`;
  for (const [ending, expected] of [
    ['{"kind":"rece', refusal("unavailable", /cut off/)],
    ['{"error":{"code":"overloaded","message":"busy"}}\n', refusal("overloaded")],
  ] as const) {
    const { url } = await serve(t, (socket) =>
      socket.once("data", () => socket.end(`HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n${whole}${ending}`)),
    );
    const lines = new Client({ token: "t", url }).exportUser("u1");
    assert.deepEqual((await lines.next()).value, { kind: "output", text });
    await assert.rejects(lines.next(), expected);
  }
});
