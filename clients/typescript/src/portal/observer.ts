import { Refusal } from "../errors.js";
import { NATIVE_STATUSES } from "../generated/tables.js";
import type { Decision, NativeOutcome, ShadowOutcome, StartRun } from "../generated/types.js";
import type { Dispatcher } from "./dispatcher.js";
import { checkChoice } from "./fields.js";
import type { IoThread } from "./io-thread.js";
import { DedupedWarning, type Log } from "./log.js";
import type { Outbox } from "./outbox.js";
import { isRecorded, isShadowed, type Routing } from "./routing.js";
import type { Settings } from "./settings.js";
import { type CheckedTask, observation, sessionBucket } from "./task.js";

export type NativeStatus = NativeOutcome["status"];

/** Turns each of Portal's runs into evidence: its decision, its shadow outcome and its Native outcome. */
export class Observer {
  readonly #warning: DedupedWarning;

  constructor(
    private readonly settings: Settings,
    private readonly thread: IoThread,
    private readonly dispatcher: Dispatcher,
    private readonly outbox: Outbox,
    log: Log,
  ) {
    this.#warning = new DedupedWarning(log, "observations are failing");
  }

  /** `observeAs` names the observe-only run, when the task's own id is taken. */
  observe(task: CheckedTask, routing: Routing | undefined, decision: Decision, observeAs?: string): void {
    if (routing && !isRecorded(routing, task)) return;
    const { runId, taskType, synthetic } = task;
    const sample = { taskType, synthetic, sessionBucket: sessionBucket(task, this.settings.sessionSecret) };
    const skip = (errorCode: string) =>
      this.outbox.add({ type: "workflow_shadow_skipped", runId, data: { errorCode, ...sample } });
    if (!routing) {
      // Routing might have selected this run. Record a skip, so that the outage shows in the metrics.
      skip("routing_unavailable");
      return;
    }
    const { engine, candidateEngine, reason, dryRun, handoffAllowed } = decision;
    const { mode, version: configVersion } = routing;
    this.outbox.add({
      type: "workflow_execution_planned",
      runId,
      data: { mode, configVersion, engine, candidateEngine, reason, dryRun, handoffAllowed, ...sample },
    });
    if (isShadowed(routing, task)) {
      const run = () => this.#shadow(runId, observation(task, configVersion, observeAs), sample);
      this.dispatcher.submit({ run, skip });
    }
  }

  finished(task: CheckedTask, routing: Routing | undefined, status: NativeStatus): void {
    if (routing && !isRecorded(routing, task)) return;
    const data = { status: checkChoice("status", NATIVE_STATUSES, status) };
    this.outbox.add({ type: "native_run_finished", runId: task.runId, data });
  }

  async #shadow(runId: string, request: StartRun, sample: ShadowOutcome): Promise<void> {
    const began = performance.now();
    let errorCode;
    try {
      const { status } = await this.thread.send("run.start", request, this.settings.shadowTimeoutMs);
      if (status !== "succeeded") errorCode = `run_${status}`;
      this.#warning.clear();
    } catch (error) {
      errorCode = error instanceof Refusal ? error.code : "internal_error";
      if (!this.dispatcher.closed) this.#warning.log(error);
    }
    if (this.dispatcher.closed) return; // it has been recorded as skipped
    const data = { latencyMs: Math.round((performance.now() - began) * 100) / 100, errorCode, ...sample };
    this.outbox.add({
      type: errorCode ? "workflow_shadow_failed" : "workflow_shadow_completed",
      runId,
      data,
    });
  }
}
