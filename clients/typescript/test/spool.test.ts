import assert from "node:assert/strict";
import { readdirSync, statSync, truncateSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { Log } from "../src/portal/log.js";
import { Outbox, type PortalEvent } from "../src/portal/outbox.js";
import { Spool } from "../src/portal/spool.js";
import { recordingLogger, temporaryDirectory } from "./support.js";

const URL = "http://127.0.0.1:1";
const log = new Log(recordingLogger());

function finish(outbox: Outbox, runId: string): void {
  outbox.add({ type: "native_run_finished", runId, data: { status: "succeeded" } });
}

function unsentEvents(count: number, capacity = count): PortalEvent[] {
  const outbox = new Outbox(() => assert.fail("it is closed"), capacity, log);
  for (let n = 0; n < count; n++) finish(outbox, `r${n}`);
  return outbox.close();
}

/** Start and stop a process that records one event of its own, and return the serials that it sends. */
async function nextProcess(stateDir: string, url = URL) {
  const serials: unknown[] = [];
  const outbox = new Outbox((event) => Promise.resolve(serials.push(event.serial)), 10, log);
  const spool = await Spool.open(stateDir, url, log);
  await spool.recover(outbox);
  finish(outbox, "own");
  await outbox.drained();
  spool.close(outbox.close());
  return serials;
}

function files(stateDir: string): string[] {
  const folder = join(stateDir, "node", encodeURIComponent(URL));
  return readdirSync(folder).map((name) => join(folder, name));
}

test("a full outbox drops its oldest events", () => {
  const serials = unsentEvents(5, 2).map((event) => event.serial);
  assert.deepEqual(serials, [4, 5]);
});

test("unsent events go to one later process, and only for the same address", async (t) => {
  const stateDir = temporaryDirectory(t);
  (await Spool.open(stateDir, URL, log)).close(unsentEvents(2));
  assert.deepEqual(await nextProcess(stateDir, "http://127.0.0.1:2"), [1]);
  const sent = await Promise.all([nextProcess(stateDir), nextProcess(stateDir)]);
  assert.deepEqual(sent.map(String).sort(), ["1", "2,1,1"]);
  assert.deepEqual(files(stateDir), []);
});

test("a file that was cut short keeps the highest serial", async (t) => {
  const stateDir = temporaryDirectory(t);
  (await Spool.open(stateDir, URL, log)).close(unsentEvents(3));
  for (const file of files(stateDir)) truncateSync(file, statSync(file).size - 10);
  assert.deepEqual(await nextProcess(stateDir), [3, 2, 1]);
});

test("a live process is not taken for a crash, however long the directory's path", async (t) => {
  const stateDir = join(temporaryDirectory(t), "d".repeat(200));
  const live = await Spool.open(stateDir, URL, log);
  assert.deepEqual(await nextProcess(stateDir), [1]);
  assert.equal(files(stateDir).length, 2);
  live.close([]);
  assert.deepEqual(files(stateDir), []);
});
