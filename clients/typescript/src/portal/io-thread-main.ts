/** The script of the kit's worker thread. It sends commands and follows routing, until it is terminated. */
import { setTimeout as delay } from "node:timers/promises";
import { parentPort, workerData } from "node:worker_threads";
import { Client } from "../client/client.js";
import { NatsTransport } from "../client/nats.js";
import { commaList } from "../environment.js";
import { messageOf, Refusal } from "../errors.js";
import { ROUTING_SUBJECT } from "../generated/tables.js";
import { within } from "../timing.js";
import type { ThreadMessage, ThreadOptions, ThreadRequest } from "./io-thread.js";

const RETRY_MS = 500;

const { connection, routingPollMs } = workerData as ThreadOptions;
const client = new Client(connection);
let readRoutingAgain: () => void = () => undefined;

function post(message: ThreadMessage): void {
  parentPort?.postMessage(message);
}

async function send({ id, command, request, timeoutMs }: ThreadRequest): Promise<void> {
  try {
    post({ type: "reply", id, reply: await client.send(command, request, { timeoutMs }) });
  } catch (error) {
    const code = error instanceof Refusal ? error.code : "internal_error";
    post({ type: "refusal", id, problem: { code, message: messageOf(error) } });
  }
}

async function pollRouting(): Promise<never> {
  let posted;
  for (;;) {
    const changed = new Promise<void>((resolve) => (readRoutingAgain = resolve));
    try {
      const routing = await client.read("GetRouting");
      const json = JSON.stringify(routing);
      if (json !== posted) post({ type: "routing", routing });
      posted = json;
      await within(routingPollMs, changed);
    } catch (error) {
      posted = undefined;
      post({ type: "routing_unreadable", cause: messageOf(error) });
      await delay(RETRY_MS);
    }
  }
}

/** Read routing as soon as the broker announces a change. Polling goes on, so a lost message does no harm. */
async function watchRouting(servers: string[]): Promise<never> {
  const nats = new NatsTransport({
    servers,
    role: "service",
    token: connection.token,
    tls: connection.natsTls,
  });
  for (;;) {
    try {
      const broker = await nats.connection();
      broker.subscribe(ROUTING_SUBJECT, { callback: () => readRoutingAgain() });
      await broker.flush();
      readRoutingAgain(); // it may have changed before the subscription
      await broker.closed();
    } catch {
      // The commands that fail report the broker's outage.
    }
    await delay(RETRY_MS);
  }
}

parentPort?.on("message", (request: ThreadRequest) => void send(request));
post({ type: "ready" });
void pollRouting();
if (connection.natsUrl) void watchRouting(commaList(connection.natsUrl));
