import { messageOf, Refusal } from "../errors.js";
import { ROUTES } from "../generated/tables.js";
import { Deadline } from "../timing.js";
import { decodeReply, encode, isFailure } from "./codec.js";

export type Operation = keyof typeof ROUTES;

export interface ServerEvent {
  name: string;
  id: string | undefined;
  data: unknown;
}

/** The api sends an event every two seconds, so a stream that is silent for this long is broken. */
const EVENT_SILENCE_MS = 10_000;

/** The HTTP transport. It makes one attempt at each request; the caller retries. */
export class HttpTransport {
  readonly #base: string;
  readonly #headers: Record<string, string>;

  constructor(url: URL, token: string) {
    this.#base = url.origin + url.pathname.replace(/\/+$/, "");
    this.#headers = { authorization: `Bearer ${token}`, "content-type": "application/json" };
  }

  async call(operation: Operation, fields: object, timeoutMs: number, signal: AbortSignal): Promise<Buffer> {
    const deadline = new Deadline(signal);
    try {
      deadline.start(timeoutMs);
      const response = await this.#request(operation, fields, deadline.signal);
      return Buffer.from(await response.arrayBuffer().catch(this.#unavailable));
    } finally {
      deadline.dispose();
    }
  }

  /** Yield the server-sent events of one connection. It ends only by throwing. */
  async *events(
    operation: Operation,
    fields: object,
    signal: AbortSignal,
  ): AsyncGenerator<ServerEvent, never> {
    let block: string[] = [];
    for await (const line of this.lines(operation, fields, EVENT_SILENCE_MS, signal)) {
      if (line) {
        block.push(line);
      } else {
        yield* parseEvent(block);
        block = [];
      }
    }
    throw new Refusal("unavailable", "the api closed the stream");
  }

  /** Yield each whole line of a response, however long it is. It throws if nothing arrives for `silenceMs`. */
  async *lines(
    operation: Operation,
    fields: object,
    silenceMs: number,
    signal: AbortSignal,
  ): AsyncGenerator<string, void> {
    const silence = new Deadline(signal);
    let reader;
    try {
      silence.start(silenceMs);
      const response = await this.#request(operation, fields, silence.signal);
      reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
      let unfinished = "";
      for (;;) {
        const received = await reader?.read().catch(this.#unavailable);
        if (!received || received.done) return;
        silence.stop(); // a slow consumer is not silence
        const ends = received.value.split("\n");
        const rest = ends.pop() ?? "";
        for (const end of ends) {
          signal.throwIfAborted();
          yield unfinished + end;
          unfinished = "";
        }
        unfinished += rest;
        silence.start(silenceMs);
      }
    } finally {
      silence.dispose();
      reader?.cancel().catch(() => undefined); // it rejects if the stream has failed
    }
  }

  async #request(operation: Operation, fields: object, signal: AbortSignal): Promise<Response> {
    const { method, target, body } = toRequest(operation, fields);
    const options = { method, body, signal, headers: this.#headers, redirect: "manual" } as const;
    const response = await fetch(this.#base + target, options).catch(this.#unavailable);
    if (response.ok) return response;
    const reply = await response.text().catch(this.#unavailable);
    if (isFailure(reply)) decodeReply(reply);
    throw new Refusal("unavailable", `${this.#base} answered ${response.status}, and not as the api does`);
  }

  readonly #unavailable = (error: unknown): never => {
    const cause = error instanceof Error ? (error.cause ?? error) : error; // fetch's own message names no cause
    throw new Refusal("unavailable", `${this.#base}: ${messageOf(cause) || "no connection"}`, { cause });
  };
}

/** Put fields into the route's path, and the others into the query of a GET, or else into the body. */
export function toRequest(
  operation: Operation,
  fields: object,
): { method: string; target: string; body?: string } {
  if (!Object.hasOwn(ROUTES, operation)) throw new Refusal("invalid_request", `there is no "${operation}"`);
  const { method, path } = ROUTES[operation];
  const rest = new Map<string, unknown>(Object.entries(fields));
  const target = path.replace(/\{(\w+)\}/g, (_, name: string) => {
    const segment = escape(name, rest.get(name) ?? "");
    // fetch resolves these segments, even when they are escaped, and would reach another route.
    if (/^\.{0,2}$/.test(segment)) {
      throw new Refusal("invalid_request", `${name}: must not be missing, empty, "." or ".."`);
    }
    rest.delete(name);
    return segment;
  });
  if (method !== "GET") return { method, target, body: encode(Object.fromEntries(rest)) };
  const query = [...rest]
    .filter(([, value]) => value !== undefined && value !== null)
    .map(([name, value]) => `${escape(name, name)}=${escape(name, value)}`);
  return { method, target: query.length > 0 ? `${target}?${query.join("&")}` : target };
}

function escape(name: string, value: unknown): string {
  const text = String(value);
  if (!text.isWellFormed()) throw new Refusal("invalid_request", `${name}: holds a lone surrogate`);
  return encodeURIComponent(text);
}

/** Parse one event, in the form that the api writes. A `failure` event is thrown. */
function* parseEvent(lines: string[]): Generator<ServerEvent> {
  const line = (field: string) =>
    lines.find((each) => each.startsWith(`${field}: `))?.slice(field.length + 2);
  const data = line("data");
  if (data !== undefined) yield { name: line("event") ?? "", id: line("id"), data: decodeReply(data) };
}
