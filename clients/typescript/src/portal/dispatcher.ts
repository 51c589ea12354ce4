import { Queue } from "./queue.js";

export interface BackgroundCall {
  /** It must not reject. */
  run(): Promise<unknown>;
  /** Called if the call is dropped, or has not finished at shutdown. */
  skip(cause: "queue_full" | "shutdown"): void;
}

/** Runs `concurrency` calls at a time, queues up to `queueLength` more, and skips the rest. */
export class Dispatcher {
  readonly #concurrency: number;
  readonly #queueLength: number;
  readonly #queue = new Queue<BackgroundCall>();
  readonly #running = new Map<BackgroundCall, Promise<void>>();
  #closed = false;

  constructor(concurrency: number, queueLength: number) {
    this.#concurrency = concurrency;
    this.#queueLength = queueLength;
  }

  get closed(): boolean {
    return this.#closed;
  }

  submit(call: BackgroundCall): void {
    if (this.#closed) call.skip("shutdown");
    else if (this.#running.size < this.#concurrency) this.#start(call);
    else if (this.#queue.size < this.#queueLength) this.#queue.push(call);
    else call.skip("queue_full");
  }

  async drained(): Promise<void> {
    while (this.#running.size > 0) await Promise.all(this.#running.values());
  }

  /** Skip every call that has not finished, and all later ones. */
  close(): void {
    this.#closed = true;
    for (const call of [...this.#running.keys(), ...this.#queue.take()]) call.skip("shutdown");
    this.#running.clear();
  }

  #start(call: BackgroundCall): void {
    const finished = call.run().then(() => {
      this.#running.delete(call);
      const next = this.#queue.shift();
      if (next) this.#start(next);
    });
    this.#running.set(call, finished);
  }
}
