import { isTransient } from "../errors.js";
import { sleep } from "../timing.js";
import type { ServerEvent } from "./http.js";
import { retryTransient } from "./retry.js";

const RECONNECT_PAUSE_MS = 250;

/**
 * Yield server-sent events, and call `connect` again whenever the connection breaks.
 *
 * It gives up if no connection delivers an event for `timeoutMs()`.
 */
export async function* reconnecting(
  connect: () => AsyncGenerator<ServerEvent, never>,
  timeoutMs: () => number,
  signal: AbortSignal,
): AsyncGenerator<ServerEvent, never> {
  const attempt = async () => {
    const events = connect();
    return { events, first: (await events.next()).value };
  };
  for (;;) {
    const { events, first } = await retryTransient(attempt, timeoutMs(), signal);
    try {
      yield first;
      yield* events;
    } catch (error) {
      signal.throwIfAborted();
      if (!isTransient(error)) throw error;
    } finally {
      await events.return(undefined as never);
    }
    await sleep(RECONNECT_PAUSE_MS, signal);
  }
}
