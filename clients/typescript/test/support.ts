import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { type AddressInfo, createServer, type Socket } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import type { TestContext } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { PREFIX } from "../src/environment.js";
import type { Logger, RefusalCode } from "../src/index.js";

export function variables(settings: Record<string, string | number>): Record<string, string> {
  return Object.fromEntries(Object.entries(settings).map(([name, value]) => [PREFIX + name, String(value)]));
}

export function temporaryDirectory(t: TestContext): string {
  const directory = mkdtempSync(join(tmpdir(), "memind-test-"));
  t.after(() => rmSync(directory, { recursive: true }));
  return directory;
}

export function recordingLogger(): Logger & { lines: string[] } {
  const lines: string[] = [];
  return { lines, warn: (line) => lines.push(line), error: (line) => lines.push(line) };
}

/** What `assert.rejects` and `assert.throws` expect of a refusal. */
export function refusal(code: RefusalCode, message = /./) {
  return { name: "Refusal", code, message };
}

export async function eventually(condition: () => boolean | Promise<boolean>): Promise<void> {
  const signal = AbortSignal.timeout(30_000);
  while (!(await condition())) await sleep(10, undefined, { signal });
}

/** A TCP server on loopback, for the length of the test. `cut` breaks its open connections. */
export async function serve(t: TestContext, accept: (socket: Socket) => void) {
  const sockets = new Set<Socket>();
  const server = createServer((socket) => {
    sockets.add(socket.on("error", () => undefined));
    accept(socket);
  });
  const cut = () => sockets.forEach((socket) => socket.destroy());
  t.after(() => {
    cut();
    server.close();
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return { url: `http://127.0.0.1:${(server.address() as AddressInfo).port}`, cut };
}

function throwing(thrown: unknown): never {
  throw thrown;
}

const VALID = { runId: "r1", taskType: "page_data", userId: "u1" };

/** What a JavaScript caller might pass as a task. The word `private` must never be logged. */
export const INVALID_TASKS: unknown[] = [
  undefined,
  null,
  "private",
  7n,
  Symbol("private"),
  {},
  { ...VALID, runId: "" },
  { ...VALID, runId: ".." },
  { ...VALID, runId: "private\n" },
  { ...VALID, runId: "private\ud800" },
  { ...VALID, runId: "r".repeat(513) },
  { ...VALID, taskType: "private prose" },
  { ...VALID, userId: 7 },
  { ...VALID, sessionId: { private: true } },
  { ...VALID, synthetic: "private" },
  new Proxy({}, { get: () => throwing(new Error("private")) }),
  new Proxy({}, { get: () => throwing(Object.create(null)) }),
];
