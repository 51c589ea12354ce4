import { once } from "node:events";
import { join } from "node:path";
import { Worker } from "node:worker_threads";
import type { ClientOptions } from "../client/options.js";
import { messageOf, Refusal, SetupError } from "../errors.js";
import type { Commands, Problem, RoutingSnapshot } from "../generated/types.js";
import { keepAlive } from "../timing.js";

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

const RESTART_MS = 1000;

/**
 * The worker thread that does all of the kit's network I/O.
 *
 * The sockets and timers of `fetch` and of the NATS client would keep Portal's process alive, and neither can be
 * told not to. A worker thread can. It also keeps their CPU time off Portal's event loop.
 */
export class IoThread {
  readonly #options: ThreadOptions;
  readonly #listener: ThreadListener;
  readonly #pending = new Map<number, { resolve(reply: unknown): void; reject(error: Refusal): void }>();
  #worker: Worker | undefined;
  #restart: NodeJS.Timeout | undefined;
  #lastId = 0;

  constructor(options: ThreadOptions, listener: ThreadListener) {
    this.#options = options;
    this.#listener = listener;
  }

  /** Once it has started, it does not keep the process alive, and is restarted if it fails. */
  async start(): Promise<void> {
    try {
      await keepAlive(once(this.#spawn(), "message"));
    } catch (cause) {
      this.stop();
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
      if (!this.#worker) throw notRunning();
      const id = ++this.#lastId;
      this.#worker.postMessage({ id, command, request, timeoutMs } satisfies ThreadRequest);
      this.#pending.set(id, { resolve, reject });
    });
  }

  stop(): void {
    const worker = this.#worker;
    clearTimeout(this.#restart);
    this.#forgetWorker();
    void worker?.terminate();
    worker?.unref(); // `terminate` would keep the process alive until the thread has ended
  }

  #spawn(): Worker {
    // Portal's own options, such as loaders and --input-type, are not for this script.
    const options = { workerData: this.#options, execArgv: [] };
    const worker = new Worker(join(__dirname, "io-thread-main.js"), options);
    worker.on("message", (message: ThreadMessage) => this.#receive(message));
    worker.on("error", (error) => this.#listener.failed(error));
    worker.on("exit", () => {
      if (worker !== this.#worker) return; // it was stopped
      this.#forgetWorker();
      this.#restart = setTimeout(() => this.#spawn(), RESTART_MS).unref();
    });
    worker.unref();
    return (this.#worker = worker);
  }

  #receive(message: ThreadMessage): void {
    if (message.type === "routing") this.#listener.routing(message.routing);
    if (message.type === "routing_unreadable") this.#listener.routingUnreadable(message.cause);
    if ("id" in message) {
      const call = this.#pending.get(message.id);
      this.#pending.delete(message.id);
      if (message.type === "reply") call?.resolve(message.reply);
      else call?.reject(new Refusal(message.problem.code, message.problem.message));
    }
  }

  #forgetWorker(): void {
    this.#worker = undefined;
    for (const call of this.#pending.values()) call.reject(notRunning());
    this.#pending.clear();
  }
}

function notRunning(): Refusal {
  return new Refusal("unavailable", "the kit's thread has stopped");
}
