import { setTimeout as delay } from "node:timers/promises";
import { Refusal } from "./errors.js";

/** Node runs a longer timer at once. */
const LONGEST_TIMER_MS = 2 ** 31 - 1;

/** A signal that aborts when any of its parents does, or when its timer runs out. Dispose of it after use. */
export class Deadline {
  readonly #controller = new AbortController();
  readonly #parents: readonly (AbortSignal | undefined)[];
  #timer: NodeJS.Timeout | undefined;

  constructor(...parents: (AbortSignal | undefined)[]) {
    this.#parents = parents;
    for (const parent of parents) parent?.addEventListener("abort", this.#follow);
    this.#follow();
  }

  get signal(): AbortSignal {
    return this.#controller.signal;
  }

  start(ms: number): void {
    this.stop();
    const expire = () => this.#controller.abort(new Refusal("unavailable", "no answer in time"));
    this.#timer = setTimeout(expire, Math.min(ms, LONGEST_TIMER_MS));
  }

  stop(): void {
    clearTimeout(this.#timer);
  }

  dispose(): void {
    this.stop();
    for (const parent of this.#parents) parent?.removeEventListener("abort", this.#follow);
  }

  readonly #follow = (): void => {
    const aborted = this.#parents.find((parent) => parent?.aborted);
    if (aborted) this.#controller.abort(aborted.reason);
  };
}

/** Stop waiting for `work`, which cannot itself be aborted, when `signal` aborts. */
export function abortable<T>(work: Promise<T>, signal: AbortSignal | undefined): Promise<T> {
  if (!signal) return work;
  return new Promise((resolve, reject) => {
    const abort = () => reject(signal.reason as Error);
    signal.addEventListener("abort", abort);
    if (signal.aborted) abort();
    void work.then(resolve, reject).finally(() => signal.removeEventListener("abort", abort));
  });
}

/** Resolve as `work` does, or with undefined after `ms`. */
export async function within<T>(ms: number, work: Promise<T>): Promise<T | undefined> {
  let timer: NodeJS.Timeout | undefined;
  const timeout = new Promise<undefined>((resolve) => (timer = setTimeout(resolve, ms, undefined)));
  try {
    return await Promise.race([work, timeout]);
  } finally {
    clearTimeout(timer);
  }
}

/** Keep the process alive until `work` has settled. */
export async function keepAlive<T>(work: Promise<T>): Promise<T> {
  const timer = setInterval(() => undefined, LONGEST_TIMER_MS);
  try {
    return await work;
  } finally {
    clearInterval(timer);
  }
}

/** Unlike Node's own timers, it rejects with the signal's reason, as `fetch` does. */
export async function sleep(ms: number, signal: AbortSignal): Promise<void> {
  await delay(ms, undefined, { signal }).catch(() => signal.throwIfAborted());
}
