import { isTransient, Refusal } from "../errors.js";
import { sleep } from "../timing.js";

const FIRST_PAUSE_MS = 20;
const LONGEST_PAUSE_MS = 500;

/** Repeat `attempt` after transient failures, with jittered backoff. It is told how much of the time is left. */
export async function retryTransient<T>(
  attempt: (leftMs: number) => Promise<T>,
  timeoutMs: number,
  signal: AbortSignal,
): Promise<T> {
  const deadline = performance.now() + timeoutMs;
  const left = () => Math.max(deadline - performance.now(), 0);
  let earlier: Refusal | undefined;
  for (let pause = FIRST_PAUSE_MS; ; pause = Math.min(2 * pause, LONGEST_PAUSE_MS)) {
    signal.throwIfAborted();
    try {
      return await attempt(left());
    } catch (error) {
      signal.throwIfAborted();
      if (!isTransient(error)) throw error;
      if (error.code !== "unavailable") earlier = error;
      await sleep(Math.min((pause * (1 + Math.random())) / 2, left()), signal);
      if (left() < FIRST_PAUSE_MS) throw mostInformative(error, earlier);
    }
  }
}

/** The deadline may have interrupted the last attempt, which hides why the earlier ones failed. */
function mostInformative(last: Refusal, earlier: Refusal | undefined): Refusal {
  if (!earlier || earlier === last) return last;
  if (earlier.code === "projection_lagging") return earlier;
  // An interrupted command may have been committed, so its code stays `unavailable`.
  return new Refusal(last.code, `${last.message}; before that, ${earlier.code}: ${earlier.message}`);
}
