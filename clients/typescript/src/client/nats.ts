import { AuthorizationError, connect, type NatsConnection, type TlsOptions } from "@nats-io/transport-node";
import { messageOf, Refusal } from "../errors.js";
import { abortable, Deadline } from "../timing.js";

export interface NatsOptions {
  servers: string[];
  role: string;
  token: string;
  tls: TlsOptions | undefined;
}

const CONNECT_TIMEOUT_MS = 2000;
const PING_INTERVAL_MS = 5000;

/**
 * The NATS transport. It makes one attempt at each command; the caller retries.
 *
 * The library's own reconnection is off. It would buffer commands during an outage, and send them after
 * their callers had given up.
 */
export class NatsTransport {
  readonly #options: NatsOptions;
  #connection: Promise<NatsConnection> | undefined;

  constructor(options: NatsOptions) {
    this.#options = options;
  }

  /** The open connection, or a new one. Callers share one attempt, which goes on if they stop waiting. */
  connection(): Promise<NatsConnection> {
    if (!this.#connection) {
      const forget = () => (this.#connection = undefined);
      this.#connection = this.#connect();
      this.#connection.then((connection) => connection.closed()).then(forget, forget);
    }
    return this.#connection;
  }

  async request(subject: string, body: string, timeoutMs: number, signal: AbortSignal): Promise<string> {
    const deadline = new Deadline(signal);
    try {
      deadline.start(timeoutMs);
      const connection = await abortable(this.connection(), deadline.signal);
      const limit = connection.info?.max_payload ?? Infinity;
      if (Buffer.byteLength(body) > limit) {
        throw new Refusal("too_large", `the message is over the broker's limit of ${limit} bytes`);
      }
      const reply = connection.request(subject, body, { timeout: Math.max(timeoutMs, 1) });
      return (await abortable(reply, deadline.signal)).string();
    } catch (cause) {
      if (cause instanceof Refusal && cause.code !== "unavailable") throw cause;
      throw new Refusal("unavailable", `NATS: ${messageOf(cause)}`, { cause });
    } finally {
      deadline.dispose();
    }
  }

  async close(): Promise<void> {
    const connection = await this.#connection?.catch(() => undefined);
    await connection?.close();
  }

  /** Try each server in turn. */
  async #connect(): Promise<NatsConnection> {
    let failure;
    for (const server of this.#options.servers) {
      try {
        return await this.#connectTo(new URL(server));
      } catch (error) {
        failure = error;
      }
    }
    throw failure;
  }

  async #connectTo(server: URL): Promise<NatsConnection> {
    const { role, token, tls } = this.#options;
    // Without `host`, the library checks the certificate of an IP address against the name "localhost".
    const verified = { ...tls, host: server.hostname.replace(/^\[|\]$/g, "") };
    // While a token is being rotated, the next one belongs to a second user.
    for (const user of [role, `${role}-next`]) {
      try {
        return await connect({
          servers: server.host,
          user,
          pass: token,
          tls: tls || server.protocol === "tls:" ? verified : undefined,
          inboxPrefix: role === "service" ? "_INBOX" : `_INBOX_${role}`,
          reconnect: false,
          ignoreClusterUpdates: true,
          noAsyncTraces: true,
          timeout: CONNECT_TIMEOUT_MS,
          pingInterval: PING_INTERVAL_MS,
        });
      } catch (error) {
        if (!(error instanceof AuthorizationError)) throw error;
      }
    }
    throw new Refusal("unauthorized", `NATS refused the token of the user ${role}`);
  }
}
