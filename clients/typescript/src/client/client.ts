import { createHash } from "node:crypto";
import { setMaxListeners } from "node:events";
import { commaList, Environment, type EnvironmentOptions, PREFIX } from "../environment.js";
import { Refusal, SetupError } from "../errors.js";
import { COMMANDS, FEED_WAIT_MS } from "../generated/tables.js";
import type * as api from "../generated/types.js";
import type { Commands, Feeds, Reads } from "../generated/types.js";
import { Deadline } from "../timing.js";
import { decodeReply, encode } from "./codec.js";
import { reconnecting } from "./event-stream.js";
import { HttpTransport, type Operation } from "./http.js";
import { NatsTransport } from "./nats.js";
import { API_SCHEMES, BROKER_SCHEMES, optionsFrom, parseAddress, parseToken } from "./options.js";
import type { ClientOptions, Role } from "./options.js";
import { retryTransient } from "./retry.js";
import { type SubscribeOptions, Subscription } from "./subscription.js";

export interface CallOptions {
  /** Aborting it rejects the call with its reason. A command may still be committed. */
  signal?: AbortSignal;
  /** Replaces the client's `timeoutMs` for this call. */
  timeoutMs?: number;
}

export interface OutputOptions extends CallOptions {
  /** Resume after the event with this cursor. */
  cursor?: string;
  /** If false, end after the output so far, and do not wait for the job to end. */
  follow?: boolean;
}

export type OutputEvent = api.OutputText | api.OutputGap | api.OutputEnd;

export type UserExportLine =
  | api.ExportedListing
  | api.ExportedRun
  | api.ExportedEvent
  | api.ExportedArtifact
  | api.ExportedOutput
  | api.ExportReceipt;

export interface EventOptions extends CallOptions {
  /** A page's cursor. Without it, the feed starts at the beginning of the log. */
  after?: string;
  kinds?: readonly string[];
  types?: readonly api.PublicEvent["type"][];
  /** Wait for new events, and do not end at the head of the log. */
  follow?: boolean;
}

/** The reads whose replies come in pages. */
export type PagedRead = {
  [Name in keyof Reads]: "nextCursor" extends keyof Reads[Name]["reply"] ? Name : never;
}[keyof Reads];

/** A request and its options. A request that has no required field may be left out. */
type Arguments<Request> =
  Partial<Request> extends Request
    ? [request?: Request, options?: CallOptions]
    : [request: Request, options?: CallOptions];

const DEFAULT_TIMEOUT_MS = 15_000;

/** The timeout of one attempt over NATS. A command that is sent while no engine listens is never answered. */
const NATS_ATTEMPT_MS = 2000;

/** An export that is silent for this long is broken. */
const EXPORT_SILENCE_MS = 60_000;

/** Sends any command or read, and follows streams. It retries transient failures, and throws `Refusal`. */
export class Client {
  readonly #http: HttpTransport | undefined;
  readonly #nats: NatsTransport | undefined;
  readonly #role: Role;
  readonly #timeoutMs: number;
  readonly #closing = new AbortController();

  /** Nothing connects until the first call. */
  constructor({ url, natsUrl, natsTls, role = "service", timeoutMs, ...options }: ClientOptions) {
    const token = parseToken("token", options.token);
    const servers = commaList(natsUrl);
    for (const server of servers) parseAddress("natsUrl", server, BROKER_SCHEMES);
    if (url) this.#http = new HttpTransport(parseAddress("url", url, API_SCHEMES), token);
    if (servers.length > 0) this.#nats = new NatsTransport({ servers, role, token, tls: natsTls });
    this.#role = role;
    this.#timeoutMs = timeoutMs ?? DEFAULT_TIMEOUT_MS;
    setMaxListeners(0, this.#closing.signal); // each call in progress listens to it
  }

  /** Create a client for the deployment that the environment names, or else for the local stack. */
  static fromEnv(options: Pick<ClientOptions, "role" | "timeoutMs"> & EnvironmentOptions = {}): Client {
    const { role = "service", timeoutMs } = options;
    return new Client({ ...optionsFrom(new Environment(options), role), timeoutMs });
  }

  /** Send a command, by its name in docs/api.md, such as `run.start`. */
  send<Name extends keyof Commands>(
    name: Name,
    ...rest: Arguments<Commands[Name]["request"]>
  ): Promise<Commands[Name]["reply"]>;
  async send(name: keyof Commands, request: object = {}, options: CallOptions = {}): Promise<unknown> {
    if (!Object.hasOwn(COMMANDS, name)) throw new Refusal("invalid_request", `there is no command "${name}"`);
    const { subject, roles, waitMs: usualWaitMs } = COMMANDS[name];
    const waitMs = "waitMs" in request && typeof request.waitMs === "number" ? request.waitMs : usualWaitMs;
    const timeoutMs = waitMs + (options.timeoutMs ?? this.#timeoutMs);
    const nats = this.#nats;
    if (!nats) return this.#overHttp(name, request, { ...options, timeoutMs });
    // The broker would drop a forbidden command silently.
    if (!(roles as readonly string[]).includes(this.#role)) {
      throw new Refusal("forbidden", `this needs the ${roles[0]} role, and the token is ${this.#role}'s`);
    }
    const body = encode(request);
    return this.#retry({ ...options, timeoutMs }, async (leftMs, signal) =>
      decodeReply(await nats.request(subject, body, Math.min(leftMs, waitMs + NATS_ATTEMPT_MS), signal)),
    );
  }

  /** Call a read, by its operation id in openapi.json, such as `GetRun`. */
  read<Name extends keyof Reads>(
    name: Name,
    ...rest: Arguments<Reads[Name]["query"]>
  ): Promise<Reads[Name]["reply"]>;
  async read(name: keyof Reads, query: object = {}, options: CallOptions = {}): Promise<unknown> {
    return this.#overHttp(name, query, options);
  }

  /** Yield each page of a read, to the last. */
  pages<Name extends PagedRead>(
    name: Name,
    ...rest: Arguments<Reads[Name]["query"]>
  ): AsyncGenerator<Reads[Name]["reply"], void>;
  async *pages(
    name: PagedRead,
    query: object = {},
    options: CallOptions = {},
  ): AsyncGenerator<unknown, void> {
    for (;;) {
      const page = (await this.#overHttp(name, query, options)) as { nextCursor?: unknown };
      yield page;
      if (page.nextCursor === null || page.nextCursor === undefined) return;
      query = { ...query, after: page.nextCursor };
    }
  }

  /** Yield pages of public events, in log order. A page may be empty. */
  async *events(options: EventOptions = {}): AsyncGenerator<api.FeedPage, void> {
    const { kinds, types, follow = false, signal, timeoutMs = this.#timeoutMs } = options;
    const query = { kinds: commaListOf(kinds), types: commaListOf(types), limit: 1000, wait: follow };
    for (let { after } = options; ;) {
      const page = await this.read(
        "ListEvents",
        { ...query, after },
        { signal, timeoutMs: timeoutMs + FEED_WAIT_MS },
      );
      yield page;
      if (!page.more && !follow) return;
      after = page.cursor;
    }
  }

  /** Yield each line of a user's export. The last is the receipt, or else it throws. It needs the admin role. */
  async *exportUser(
    userId: string,
    options: Pick<CallOptions, "signal"> = {},
  ): AsyncGenerator<UserExportLine, void> {
    const lifetime = new Deadline(options.signal, this.#closing.signal);
    try {
      for await (const text of this.#api.lines(
        "ExportUser",
        { userId },
        EXPORT_SILENCE_MS,
        lifetime.signal,
      )) {
        const line = decodeReply(text) as UserExportLine;
        yield line;
        if (line.kind === "receipt") return;
      }
      throw new Refusal("unavailable", "the export was cut off; start it again");
    } catch (error) {
      lifetime.signal.throwIfAborted();
      throw error;
    } finally {
      lifetime.dispose();
    }
  }

  /** Wait until a run is no longer `waiting`. To limit the wait, pass `AbortSignal.timeout(ms)`. */
  async waitForRun(runId: string, options?: CallOptions): Promise<api.RunSnapshot> {
    for (;;) {
      const run = await this.send("run.wait", { runId }, options);
      if (run.status !== "waiting") return run;
    }
  }

  /** Download an artifact, and check it against its digest. */
  async fetchArtifact({ jobId, sha256 }: api.ArtifactRef, options: CallOptions = {}): Promise<Buffer> {
    const content = await this.#retry(options, (leftMs, signal) =>
      this.#api.call("FetchArtifact", { jobId, sha256 }, leftMs, signal),
    );
    if (createHash("sha256").update(content).digest("hex") === sha256) return content;
    throw new Refusal("internal_error", "sha256: the artifact's bytes do not match its digest");
  }

  /**
   * Yield a job's output from its start, and finally an `end` event.
   *
   * A broken connection is resumed, unless the api stays unavailable for `timeoutMs`.
   */
  async *jobOutput(jobId: string, options: OutputOptions = {}): AsyncGenerator<OutputEvent, void> {
    const { follow, timeoutMs = this.#timeoutMs } = options;
    let { cursor } = options;
    const lifetime = new Deadline(options.signal, this.#closing.signal);
    const connect = () => this.#api.events("FollowOutput", { jobId, cursor, follow }, lifetime.signal);
    try {
      for await (const { name, data } of reconnecting(connect, () => timeoutMs, lifetime.signal)) {
        if (name === "keepalive") continue;
        const event = data as OutputEvent;
        cursor = event.cursor;
        yield event;
        if (event.type === "end") return;
      }
    } finally {
      lifetime.dispose();
    }
  }

  /** Subscribe to a feed. Once this has resolved, no later update is missed. */
  async subscribe<Feed extends keyof Feeds>(
    feed: Feed,
    options: SubscribeOptions = {},
  ): Promise<Subscription<Feed>> {
    return Subscription.open(this.#api, feed, options, this.#timeoutMs, this.#closing.signal);
  }

  /** Disconnect. Calls and streams in progress throw. */
  async close(): Promise<void> {
    this.#closing.abort(new Error("the client is closed"));
    await this.#nats?.close();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  get #api(): HttpTransport {
    if (!this.#http) throw new SetupError(`this call needs the api: pass \`url\`, or set ${PREFIX}URL`);
    return this.#http;
  }

  async #overHttp(name: Operation, fields: object, options: CallOptions): Promise<unknown> {
    return this.#retry(options, async (leftMs, signal) =>
      decodeReply((await this.#api.call(name, fields, leftMs, signal)).toString()),
    );
  }

  async #retry<T>(
    { signal, timeoutMs = this.#timeoutMs }: CallOptions,
    attempt: (leftMs: number, signal: AbortSignal) => Promise<T>,
  ): Promise<T> {
    const call = new Deadline(signal, this.#closing.signal);
    try {
      return await retryTransient((leftMs) => attempt(leftMs, call.signal), timeoutMs, call.signal);
    } finally {
      call.dispose();
    }
  }
}

/** An empty list is no filter. */
function commaListOf(names: readonly string[] = []): string | undefined {
  return names.length > 0 ? names.join() : undefined;
}
