import { Refusal } from "../errors.js";
import type { Feeds } from "../generated/types.js";
import { Deadline } from "../timing.js";
import { reconnecting } from "./event-stream.js";
import type { HttpTransport, Operation, ServerEvent } from "./http.js";

export interface SubscribeOptions {
  /** Follow only this run, job or plan. */
  key?: string;
  /** Resume after this cursor. It takes precedence over `fromCurrent`. */
  cursor?: string;
  /** Yield the present state of every key first. */
  fromCurrent?: boolean;
  /** Aborting it makes the iteration throw its reason. */
  signal?: AbortSignal;
}

/** Repeats are dropped for at least this many of the most recently seen keys. */
const TRACKED_KEYS = 100_000;

/** The updates of a feed. It waits out outages without losing any. Leaving a `for await` loop closes it. */
export class Subscription<Feed extends keyof Feeds> implements AsyncIterable<Feeds[Feed]> {
  readonly #closing = new AbortController();
  readonly #lifetime: Deadline;
  readonly #events: AsyncGenerator<ServerEvent, never>;
  #cursor: string | undefined;
  #revisions = new Map<string, number>();
  #olderRevisions = new Map<string, number>();
  #started = false;

  private constructor(
    http: HttpTransport,
    feed: Feed,
    { key, cursor, fromCurrent, signal }: SubscribeOptions,
    timeoutMs: number,
    clientClosed: AbortSignal,
  ) {
    const operation = `Follow${feed.charAt(0).toUpperCase()}${feed.slice(1)}` as Operation;
    this.#cursor = cursor;
    this.#lifetime = new Deadline(signal, clientClosed, this.#closing.signal);
    const connect = () => {
      if (this.#cursor === undefined && this.#revisions.size > 0) {
        // A second listing would not show that a key of the first was deleted in between.
        throw new Refusal("cursor_expired", "the stream broke while it listed the present state");
      }
      return http.events(
        operation,
        { key, cursor: this.#cursor, current: fromCurrent },
        this.#lifetime.signal,
      );
    };
    this.#events = reconnecting(connect, () => (this.#started ? Infinity : timeoutMs), this.#lifetime.signal);
  }

  /** Resolves once the api has fixed the starting point. Use `Client.subscribe`. */
  static async open<Feed extends keyof Feeds>(
    http: HttpTransport,
    feed: Feed,
    options: SubscribeOptions,
    timeoutMs: number,
    clientClosed: AbortSignal,
  ): Promise<Subscription<Feed>> {
    const subscription = new Subscription(http, feed, options, timeoutMs, clientClosed);
    try {
      // The api opens a stream with a `cursor` event.
      subscription.#cursor = (await subscription.#events.next()).value.id;
    } catch (error) {
      subscription.close();
      throw error;
    }
    subscription.#started = true;
    return subscription;
  }

  /** A cursor that resumes after the last update yielded. Undefined until the present state has been listed. */
  get cursor(): string | undefined {
    return this.#cursor;
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<Feeds[Feed], void> {
    try {
      for await (const { name, id, data } of this.#events) {
        this.#cursor = id ?? this.#cursor;
        if (name === "update" && this.#isNew(data as Feeds[Feed])) yield data as Feeds[Feed];
      }
    } catch (error) {
      if (!this.#closing.signal.aborted) throw error;
    } finally {
      this.close();
    }
  }

  /** Disconnect. An iteration in progress ends without an error. */
  close(): void {
    this.#closing.abort();
    this.#lifetime.dispose();
  }

  [Symbol.dispose](): void {
    this.close();
  }

  #isNew({ key, revision }: Feeds[Feed]): boolean {
    if (revision <= (this.#revisions.get(key) ?? this.#olderRevisions.get(key) ?? -1)) return false;
    if (this.#revisions.size >= TRACKED_KEYS) {
      this.#olderRevisions = this.#revisions;
      this.#revisions = new Map();
    }
    this.#revisions.set(key, revision);
    return true;
  }
}
