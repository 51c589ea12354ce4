import { messageOf } from "../errors.js";
import type { Commands, RoutingSnapshot } from "../generated/types.js";
import { abortable, keepAlive, within } from "../timing.js";
import { Dispatcher } from "./dispatcher.js";
import { IoThread } from "./io-thread.js";
import { DedupedWarning, type Log } from "./log.js";
import { Observer } from "./observer.js";
import { Outbox, type PortalEvent } from "./outbox.js";
import { KILLED, type Routing, routingOf } from "./routing.js";
import type { Settings } from "./settings.js";
import { Spool } from "./spool.js";
import { ValidationGate } from "./validation-gate.js";

/** How long starting the kit waits for routing. Until routing is read, observations count as skipped. */
const ROUTING_WAIT_MS = 2000;

/** Builds the kit's components, and starts and stops them in order. It exists only if observation is enabled. */
export class KitRuntime {
  readonly outbox: Outbox;
  readonly observer: Observer;
  readonly gate: ValidationGate;
  /** Undefined until routing is first read. During an outage it keeps its last value. */
  routing: Routing | undefined;

  readonly #thread: IoThread;
  readonly #dispatcher: Dispatcher;
  readonly #spool: Spool;
  #recovered: Promise<void> | undefined;
  #reporting: NodeJS.Timeout | undefined;
  #onRouting: () => void = () => undefined;

  private constructor(
    readonly settings: Settings,
    spool: Spool,
    readonly log: Log,
  ) {
    const { connection, routingPollMs, shadowTimeoutMs } = settings;
    const unreadable = new DedupedWarning(log, "routing cannot be read");
    this.#thread = new IoThread(
      { connection: { ...connection, timeoutMs: shadowTimeoutMs }, routingPollMs },
      {
        routing: (snapshot) => {
          unreadable.clear();
          this.#adopt(snapshot);
        },
        routingUnreadable: (cause) => unreadable.log(cause),
        failed: (error) => log.write("error", `the kit's thread has failed: ${messageOf(error)}`),
      },
    );
    const record = (event: PortalEvent) => this.#thread.send("portal.record", event, shadowTimeoutMs);
    this.#spool = spool;
    this.#dispatcher = new Dispatcher(settings.shadowConcurrency, settings.shadowQueue);
    this.outbox = new Outbox(record, settings.eventBuffer, log);
    this.observer = new Observer(settings, this.#thread, this.#dispatcher, this.outbox, log);
    this.gate = new ValidationGate(settings, this.#thread, this.#dispatcher, log);
    this.routing = settings.killSwitch ? KILLED : undefined;
  }

  static async start(settings: Settings, log: Log): Promise<KitRuntime> {
    const spool = await Spool.open(settings.stateDir, settings.connection.url, log);
    try {
      const runtime = new KitRuntime(settings, spool, log);
      await runtime.#start();
      return runtime;
    } catch (error) {
      spool.close([]);
      throw error;
    }
  }

  /** Send a command that Portal awaits, so the process stays alive for its reply. */
  async request<Name extends keyof Commands>(
    command: Name,
    request: Commands[Name]["request"],
    signal: AbortSignal | undefined,
  ): Promise<Commands[Name]["reply"]> {
    signal?.throwIfAborted();
    const reply = this.#thread.send(command, request, this.settings.handoffTimeoutMs);
    return keepAlive(abortable(reply, signal));
  }

  async stop(): Promise<void> {
    await within(this.settings.shadowTimeoutMs, this.#dispatcher.drained());
    this.#endObservation();
    await within(this.settings.shadowTimeoutMs, Promise.all([this.outbox.drained(), this.#recovered]));
    this.#spoolUnsent();
    this.#thread.stop();
  }

  async #start(): Promise<void> {
    const routingRead = new Promise<void>((resolve) => (this.#onRouting = resolve));
    await this.#thread.start();
    process.on("exit", this.#spoolUnsent);
    this.#recovered = this.#spool.recover(this.outbox);
    await within(ROUTING_WAIT_MS, routingRead);
    this.#reportWiring();
    this.#onRouting = () => this.#reportWiring();
    this.#reporting = setInterval(this.#onRouting, this.settings.wiringReportMs).unref();
  }

  #adopt(snapshot: RoutingSnapshot): void {
    this.routing = routingOf(snapshot, this.settings.killSwitch);
    this.#onRouting();
  }

  #endObservation(): void {
    if (this.#dispatcher.closed) return;
    clearInterval(this.#reporting);
    this.#onRouting = () => undefined;
    this.#dispatcher.close();
    this.#reportWiring({ stopping: true }); // one last event, so that a recently skipped serial shows as a gap
  }

  /** It also runs if the process exits without `stop`, so that only a crash loses events. */
  readonly #spoolUnsent = (): void => {
    process.off("exit", this.#spoolUnsent);
    this.#endObservation();
    this.#spool.close(this.outbox.close());
  };

  #reportWiring({ stopping } = { stopping: false }): void {
    const { portalId, validationGateEnabled, handoffEnabled } = this.settings;
    const effective = this.routing?.killSwitch === false;
    this.outbox.add({
      type: "portal_wiring_reported",
      data: {
        portalId,
        shadowWiringEnabled: effective,
        validationGateEnabled: effective && validationGateEnabled,
        handoffEnabled: effective && handoffEnabled,
        stopping,
      },
    });
  }
}
