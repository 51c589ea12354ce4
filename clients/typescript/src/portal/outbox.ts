import { randomUUID } from "node:crypto";
import { setTimeout as delay } from "node:timers/promises";
import { isRefusal } from "../errors.js";
import type { Commands } from "../generated/types.js";
import { DedupedWarning, type Log } from "./log.js";
import { Queue } from "./queue.js";

export type PortalEvent = Commands["portal.record"]["request"];

/** An event without the envelope that the outbox adds. */
type Payload<Event = PortalEvent> = Event extends PortalEvent
  ? Omit<Event, "version" | "eventId" | "timestamp">
  : never;

const BATCH = 64;
const RETRY_MS = 250;

/**
 * Numbers Portal's events, and keeps each until the engine has committed it.
 *
 * Readiness sees a serial that never arrives as a gap.
 */
export class Outbox {
  readonly #record: (event: PortalEvent) => Promise<unknown>;
  readonly #capacity: number;
  readonly #warning: DedupedWarning;
  readonly #bootId = randomUUID();
  readonly #waiting = new Queue<PortalEvent>();
  #sending: PortalEvent[] = [];
  #draining: Promise<void> | undefined;
  #serial = 0;
  #closed = false;

  constructor(record: (event: PortalEvent) => Promise<unknown>, capacity: number, log: Log) {
    this.#record = record;
    this.#capacity = capacity;
    this.#warning = new DedupedWarning(log, "events are kept for later");
  }

  add(payload: Payload): void {
    const serial = ++this.#serial;
    // Dropping the oldest event lets the first one that is delivered reveal the gap.
    if (this.#waiting.size >= this.#capacity) this.#waiting.shift();
    this.#waiting.push({
      version: "orchestrator-event-v1",
      eventId: `${this.#bootId}-${serial}`,
      timestamp: Date.now(),
      bootId: this.#bootId,
      serial,
      ...payload,
    });
    // It starts after Portal's synchronous code, so that it sends a whole batch, and costs the caller nothing.
    this.#draining ??= Promise.resolve().then(() => this.#drain());
  }

  /** Leave a gap, for an event that is lost. */
  skipSerial(): void {
    this.#serial += 1;
  }

  async drained(): Promise<void> {
    await this.#draining;
  }

  /** Send events that an earlier process numbered. Resolves with false if the outbox closed first. */
  async resend(events: PortalEvent[]): Promise<boolean> {
    for (let first = 0; first < events.length; first += BATCH) {
      await this.#deliver(events.slice(first, first + BATCH));
    }
    return !this.#closed;
  }

  /** Stop sending, and return the events that may not have arrived. */
  close(): PortalEvent[] {
    this.#closed = true;
    return [...this.#sending, ...this.#waiting.take()];
  }

  async #drain(): Promise<void> {
    while ((this.#sending = this.#waiting.take(BATCH)).length > 0) await this.#deliver(this.#sending);
    this.#draining = undefined;
  }

  /** Retry until all have arrived. The orchestrator ignores duplicates. */
  async #deliver(events: PortalEvent[]): Promise<void> {
    while (events[0] && !this.#closed) {
      // Send the first alone, so that during an outage only one request is tried at a time.
      if (await this.#trySend(events[0])) {
        const others = events.slice(1);
        const arrived = await Promise.all(others.map((event) => this.#trySend(event)));
        events = others.filter((_, index) => !arrived[index]);
      } else {
        await delay(RETRY_MS, undefined, { ref: false });
      }
    }
  }

  async #trySend(event: PortalEvent): Promise<boolean> {
    try {
      await this.#record(event);
    } catch (error) {
      if (!this.#closed) this.#warning.log(error);
      return isRefusal(error, "invalid_request", "idempotency_conflict"); // the engine recorded its refusal
    }
    this.#warning.clear();
    return true;
  }
}
