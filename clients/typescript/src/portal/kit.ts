import { Environment, type EnvironmentOptions, PREFIX } from "../environment.js";
import { Refusal } from "../errors.js";
import type { Check, Decision, RunResult } from "../generated/types.js";
import { type Handoff, HandoffInDoubt, offer, settle, type Work } from "./handoff.js";
import { Log, type Logger } from "./log.js";
import type { NativeStatus } from "./observer.js";
import type { Addresses } from "./origins.js";
import { decide, dryRun, isOffered } from "./routing.js";
import { KitRuntime } from "./runtime.js";
import { readSettings } from "./settings.js";
import { type CheckedTask, checkTask, type Task } from "./task.js";
import { type Clearance, clearanceOf, type PageCounts } from "./validation-gate.js";

/** An address that is given here must be loopback, or be declared in the environment. */
export interface KitOptions extends Partial<Addresses>, EnvironmentOptions {
  /** The default is `console`. */
  logger?: Logger;
}

interface Abortable {
  signal?: AbortSignal;
}

const NOT_RUNNING = `the kit is closed, or was started without ${PREFIX}SHADOW_OBSERVATION_ENABLED=1`;

/** Observes, validates and hands over a Portal's runs. Start it once, for the life of the process. */
export class PortalKit {
  readonly #log: Log;
  readonly #isGateEnabled: boolean;
  #runtime: KitRuntime | undefined;
  #closing: Promise<void> | undefined;

  private constructor(runtime: KitRuntime | undefined, log: Log) {
    this.#runtime = runtime;
    this.#log = log;
    this.#isGateEnabled = runtime?.settings.validationGateEnabled ?? false;
  }

  /** Reads the environment, and rejects with `SetupError` if it is wrong or an address is not allowed. */
  static async start(options: KitOptions = {}): Promise<PortalKit> {
    const environment = new Environment(options);
    const log = new Log(options.logger ?? console);
    // This is read first, so that an invalid setting cannot break a Portal whose kit is off.
    if (!environment.flag("SHADOW_OBSERVATION_ENABLED")) return new PortalKit(undefined, log);
    return new PortalKit(await KitRuntime.start(readSettings(environment, options), log), log);
  }

  /** The routing version that decisions use, or undefined until routing has been read. */
  get routingVersion(): number | undefined {
    return this.#runtime?.routing?.version;
  }

  /** Shadow a run that Native executes. It never waits, never throws, and never keeps the process alive. */
  observe(task: Task): Decision {
    const runtime = this.#running();
    if (!runtime) return dryRun("native", "not_wired");
    try {
      const checked = checkTask(task);
      const decision = decide(runtime.routing, checked);
      runtime.observer.observe(checked, runtime.routing, decision);
      return decision;
    } catch (error) {
      this.#recordLoss(runtime, error);
      return dryRun("native", "invalid_task");
    }
  }

  /** Report how Native's run ended. It never waits and never throws. */
  finished(task: Task, status: NativeStatus): void {
    const runtime = this.#running();
    if (!runtime) return;
    try {
      runtime.observer.finished(checkTask(task), runtime.routing, status);
    } catch (error) {
      this.#recordLoss(runtime, error);
    }
  }

  /** Report the results of Portal's checks. It waits for the verdict only if the gate is enforced. */
  async validatePageData(task: Task, checks: readonly Check[], counts: PageCounts = {}): Promise<Clearance> {
    const runtime = this.#running();
    if (runtime) return runtime.gate.clear(task, runtime.routing, checks, counts);
    return clearanceOf(this.#isGateEnabled ? "unavailable" : "not_enforced");
  }

  /**
   * Offer a task to the orchestrator. Call it once for each task, in place of `observe`.
   *
   * Resolves when the orchestrator's run has ended. The answer is `native` if the task was not offered, or the
   * run was declined, or it failed without any effect. Rejects with `HandoffInDoubt` if it cannot tell, or if
   * `signal` aborts, which does not cancel the run.
   */
  async handOff(task: Task, work: Work, { signal }: Abortable = {}): Promise<Handoff> {
    const runtime = this.#runtime;
    const routing = runtime?.settings.handoffEnabled ? runtime.routing : undefined;
    const checked = validOrUndefined(task);
    if (!runtime || !routing || !checked || !isOffered(routing, checked)) {
      return { engine: "native", decision: this.observe(task), run: null, cause: null };
    }
    return offer(runtime, checked, work, routing.version, signal);
  }

  /**
   * Get the result of a `handOff` that was in doubt, or died with its process.
   *
   * It asks the orchestrator even if routing no longer selects the task, which may have been handed over before.
   */
  async settle(task: Task, { signal }: Abortable = {}): Promise<Handoff> {
    if (!this.#runtime) throw new HandoffInDoubt(NOT_RUNNING);
    return settle(this.#runtime, checkTask(task), { withdraw: true, signal });
  }

  /** Get the summary, changed files, checks and usage of a task that was handed over. Rejects with `Refusal`. */
  async result(task: Task, { signal }: Abortable = {}): Promise<RunResult> {
    if (!this.#runtime) throw new Refusal("unavailable", NOT_RUNNING);
    return this.#runtime.request("run.result", { runId: checkTask(task).runId }, signal);
  }

  /** Wait briefly for observations to end and events to be sent, and keep the rest for the next process. */
  close(): Promise<void> {
    const runtime = this.#runtime;
    this.#closing ??= runtime?.stop().finally(() => (this.#runtime = undefined));
    return this.#closing ?? Promise.resolve();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  #running(): KitRuntime | undefined {
    if (this.#closing && !this.#runtime) {
      this.#log.write("error", "a run is missing from the evidence: the kit was used after `close`");
    }
    return this.#runtime;
  }

  #recordLoss(runtime: KitRuntime, error: unknown): void {
    runtime.outbox.skipSerial();
    // Only a refusal's message is known to hold nothing private.
    const cause = error instanceof Refusal ? error.message : "the task cannot be read";
    this.#log.write("error", `a run is missing from the evidence: ${cause}`);
  }
}

/** An invalid task is not offered. `observe` reports it. */
function validOrUndefined(task: Task): CheckedTask | undefined {
  try {
    return checkTask(task);
  } catch {
    return undefined;
  }
}
