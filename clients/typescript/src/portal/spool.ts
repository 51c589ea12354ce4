import { randomBytes } from "node:crypto";
import { rmSync, writeFileSync } from "node:fs";
import { mkdir, readdir, readFile, rename, rm, writeFile } from "node:fs/promises";
import type { Server } from "node:net";
import { join, resolve } from "node:path";
import { invalidSetting } from "../environment.js";
import { messageOf } from "../errors.js";
import { announce, isAlive } from "./liveness.js";
import type { Log } from "./log.js";
import type { Outbox, PortalEvent } from "./outbox.js";

/**
 * A file for each Portal process, which keeps its unsent events and reveals a crash.
 *
 * A gap is visible only below a serial that did arrive, so the loss of a process's last events would go unseen.
 * While a process runs, its file `OWNER.0.events` is empty. On shutdown it deletes the file, or writes its unsent
 * events there. The next process takes over the files of dead owners, by renaming them, and sends their events.
 * An empty one means a crash, so it skips a serial to leave a gap.
 */
export class Spool {
  readonly #directory: string;
  readonly #log: Log;
  readonly #owner = randomBytes(8).toString("hex");
  readonly #orphans = new Map<string, PortalEvent[]>();
  #server: Server | undefined;

  private constructor(directory: string, log: Log) {
    this.#directory = directory;
    this.#log = log;
  }

  /** Each api address has its own folder, so that one deployment's events are never sent to another. */
  static async open(stateDir: string, url: string, log: Log): Promise<Spool> {
    const spool = new Spool(resolve(stateDir, "node", encodeURIComponent(url)), log);
    try {
      await mkdir(spool.#directory, { recursive: true, mode: 0o700 });
      spool.#server = await announce(spool.#socket(spool.#owner));
      await spool.#adoptOrphans();
      await writeFile(spool.#file(0), "");
    } catch (error) {
      spool.#server?.close();
      throw invalidSetting("PORTAL_STATE_DIR", `${messageOf(error)}; name a directory that Portal can write`);
    }
    return spool;
  }

  /** Leave a gap for each process that crashed, and send the events that others left. It never rejects. */
  async recover(outbox: Outbox): Promise<void> {
    const shortestFirst = [...this.#orphans].sort(([, a], [, b]) => a.length - b.length);
    this.#orphans.clear();
    for (const [path, events] of shortestFirst) {
      if (events.length === 0) {
        outbox.skipSerial();
        this.#log.write("error", "an earlier Portal process crashed, so the evidence will show a gap");
      } else if (!(await outbox.resend(events))) {
        return;
      }
      this.#attempt(() => rmSync(path, { force: true }));
    }
  }

  /** It is synchronous, so that it can run while the process exits. */
  close(unsent: PortalEvent[]): void {
    const path = this.#file(0);
    this.#attempt(() => {
      if (unsent.length === 0) {
        rmSync(path, { force: true });
      } else {
        // Newest first: if the write is cut short, the highest serial shows what is missing.
        const lines = unsent.map((event) => `${JSON.stringify(event)}\n`).reverse();
        writeFileSync(path, lines.join(""));
        this.#log.write("warn", `${unsent.length} unsent events are left in ${path} for the next start`);
      }
      rmSync(this.#socket(this.#owner), { force: true });
    });
    this.#server?.close();
  }

  async #adoptOrphans(): Promise<void> {
    for (const name of await readdir(this.#directory)) {
      const owner = /^(\w+)\.\d+\.events$/.exec(name)?.[1];
      if (!owner || (await isAlive(this.#socket(owner)))) continue;
      const path = this.#file(this.#orphans.size + 1);
      try {
        await rename(join(this.#directory, name), path);
      } catch (error) {
        // Another process took it first, or its owner has just ended cleanly.
        if ((error as NodeJS.ErrnoException).code === "ENOENT") continue;
        throw error;
      }
      this.#orphans.set(path, (await readFile(path, "utf8")).split("\n").flatMap(parseLine));
      await rm(this.#socket(owner), { force: true });
    }
  }

  #file(number: number): string {
    return join(this.#directory, `${this.#owner}.${number}.events`);
  }

  #socket(owner: string): string {
    return join(this.#directory, `${owner}.sock`);
  }

  #attempt(change: () => void): void {
    try {
      change();
    } catch (error) {
      this.#log.write("error", `the state directory cannot be written: ${messageOf(error)}`);
    }
  }
}

/** A line that was cut short is left out, which leaves a gap. */
function parseLine(line: string): PortalEvent[] {
  try {
    return [JSON.parse(line) as PortalEvent];
  } catch {
    return [];
  }
}
