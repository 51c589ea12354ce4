import { once } from "node:events";
import { join } from "node:path";
import { Worker } from "node:worker_threads";
import type { ClientOptions } from "../client/options.js";
import { messageOf, Refusal, SetupError } from "../errors.js";
import type { Commands, Problem, RoutingSnapshot } from "../generated/types.js";

export interface ThreadOptions {
  connection: ClientOptions;
  routingPollMs: number;
}

export interface ThreadRequest {
  id: number;
  command: keyof Commands;
  request: object;
  timeoutMs: number;
}

export type ThreadMessage =
  | { type: "ready" }
  | { type: "reply"; id: number; reply: unknown }
  | { type: "refusal"; id: number; problem: Problem }
  | { type: "routing"; routing: RoutingSnapshot }
  | { type: "routing_unreadable"; cause: string };

export interface ThreadListener {
  routing(snapshot: RoutingSnapshot): void;
  routingUnreadable(cause: string): void;
  failed(error: unknown): void;
}

/**
 * The worker thread that does all of the kit's network I/O.
 *
 * The sockets and timers of `fetch` and of the NATS client would keep Portal's process alive, and neither can be
 * told not to. A worker thread can. It also keeps their CPU time off Portal's event loop.
 */
export class IoThread {
  readonly #worker: Worker;
  readonly #pending = new Map<number, { resolve(reply: unknown): void; reject(error: Refusal): void }>();
  #lastId = 0;
  #holds = 0;
  #stopped = false;

  constructor(workerData: ThreadOptions, listener: ThreadListener) {
    // Portal's own options, such as loaders and --input-type, are not for this script.
    this.#worker = new Worker(join(__dirname, "io-thread-main.js"), { workerData, execArgv: [] });
    this.#worker.on("message", (message: ThreadMessage) => this.#receive(message, listener));
    this.#worker.on("error", (error) => listener.failed(error));
    this.#worker.on("exit", () => this.#refuseAll());
  }

  /** Wait until the thread runs. From then on it keeps the process alive only during `hold`. */
  async started(): Promise<void> {
    try {
      await this.hold(once(this.#worker, "message"));
    } catch (cause) {
      const advice = "if Portal is bundled, leave the package memind-orchestrator out of the bundle";
      throw new SetupError(`the kit's thread did not start: ${messageOf(cause)}; ${advice}`, { cause });
    }
  }

  /** Send a command, which is retried for `timeoutMs`. This does not keep the process alive. */
  send<Name extends keyof Commands>(
    command: Name,
    request: Commands[Name]["request"],
    timeoutMs: number,
  ): Promise<Commands[Name]["reply"]> {
    return new Promise((resolve, reject) => {
      if (this.#stopped) throw notRunning();
      const id = ++this.#lastId;
      this.#worker.postMessage({ id, command, request, timeoutMs } satisfies ThreadRequest);
      this.#pending.set(id, { resolve, reject });
    });
  }

  /** Keep the process alive until `work`, which Portal awaits, has settled. */
  async hold<T>(work: Promise<T>): Promise<T> {
    if (this.#holds++ === 0) this.#worker.ref();
    try {
      return await work;
    } finally {
      if (--this.#holds === 0) this.#worker.unref();
    }
  }

  async stop(): Promise<void> {
    this.#refuseAll();
    await this.hold(this.#worker.terminate());
  }

  #receive(message: ThreadMessage, listener: ThreadListener): void {
    if (this.#stopped) return;
    if (message.type === "routing") listener.routing(message.routing);
    if (message.type === "routing_unreadable") listener.routingUnreadable(message.cause);
    if ("id" in message) {
      const call = this.#pending.get(message.id);
      this.#pending.delete(message.id);
      if (message.type === "reply") call?.resolve(message.reply);
      else call?.reject(new Refusal(message.problem.code, message.problem.message));
    }
  }

  #refuseAll(): void {
    this.#stopped = true;
    for (const call of this.#pending.values()) call.reject(notRunning());
    this.#pending.clear();
  }
}

function notRunning(): Refusal {
  return new Refusal("unavailable", "the kit has stopped");
}
