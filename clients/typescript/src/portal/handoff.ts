/** Hands a task over so that only one of Native and the orchestrator has any effect. */
import { isRefusal, messageOf } from "../errors.js";
import type { Decision, Execution, RunSnapshot, StartRun } from "../generated/types.js";
import type { KitRuntime } from "./runtime.js";
import { type CheckedTask, observation, sessionBucket } from "./task.js";

type Terms = Pick<
  Execution,
  | "executor"
  | "workspace"
  | "timeoutMs"
  | "queueTimeoutMs"
  | "maxAttempts"
  | "inputArtifacts"
  | "apply"
  | "allowNoChanges"
  | "allowTestChanges"
  | "maxTokens"
  | "maxCostUsd"
>;

/** What an executor needs. It leaves Portal only for a task that routing hands over. */
export interface Work extends Terms {
  instruction: string;
  tenantId: string;
  authorized: boolean;
}

/** The result of `handOff` or `settle`. */
export type Handoff =
  | { engine: "orchestrator"; decision: Decision; run: RunSnapshot; cause: null }
  | {
      /** Portal must run the task itself: the orchestrator had no effect, and never will. */
      engine: "native";
      decision: Decision;
      /** The orchestrator's ended run, or null if the task was never offered to it. */
      run: RunSnapshot | null;
      /** Why the orchestrator gave the task back, such as `queue_timeout` or `verify_failed`. */
      cause: string | null;
    };

/** The orchestrator may be running the task, so Native must not. Call `settle` until it answers. */
export class HandoffInDoubt extends Error {
  override readonly name = "HandoffInDoubt";
  /** The run has ended and been deleted. Its outcome is gone, so `settle` will never answer. */
  readonly runDeleted: boolean;

  constructor(cause: unknown) {
    const runDeleted = isRefusal(cause, "run_deleted");
    const message = runDeleted
      ? "the run was deleted, so its outcome is gone; do not run it, and stop calling `settle`"
      : `cannot tell if the run started (${messageOf(cause)}); do not run it, and call \`settle\` later`;
    super(message, { cause });
    this.runDeleted = runDeleted;
  }
}

/** Start the task as an active run, and settle it. */
export async function offer(
  runtime: KitRuntime,
  task: CheckedTask,
  work: Work,
  configVersion: number,
  signal: AbortSignal | undefined,
): Promise<Handoff> {
  let withdraw = false;
  try {
    const request = activeRun(task, work, configVersion, runtime.settings.sessionSecret);
    await runtime.request("run.start", request, signal);
  } catch (error) {
    // The request is retried, and a refusal describes only the last try. An earlier one may have arrived.
    runtime.log.write("warn", `a handoff is being withdrawn: ${messageOf(error)}`);
    withdraw = true;
  }
  return settle(runtime, task, { withdraw, signal });
}

/** Wait until the orchestrator says who runs the task. With `withdraw`, a run that has not started is declined. */
export async function settle(
  runtime: KitRuntime,
  task: CheckedTask,
  { withdraw, signal }: { withdraw: boolean; signal: AbortSignal | undefined },
): Promise<Handoff> {
  // A withdrawal first asks without a long poll, so that an outage shows as soon as its retries end.
  for (let waitMs = withdraw ? 0 : undefined; ; waitMs = undefined) {
    const { decision, run, cause, observeAs } = await runtime
      .request("run.settle", { runId: task.runId, withdraw, waitMs }, signal)
      .catch((error: unknown) => Promise.reject(new HandoffInDoubt(error)));
    if (!decision) continue;
    if (observeAs) runtime.observer.observe(task, runtime.routing, decision, observeAs);
    return decision.engine === "native"
      ? { engine: "native", decision, run, cause: cause ?? null }
      : { engine: "orchestrator", decision, run, cause: null };
  }
}

function activeRun(task: CheckedTask, work: Work, configVersion: number, secret: string): StartRun {
  // A misspelt term is sent too, so that the run is refused, and does not start without its cap.
  const { instruction, tenantId, authorized, ...terms } = work;
  return {
    ...observation(task, configVersion),
    instruction,
    policy: { sideEffectsAllowed: true },
    execution: {
      ...terms,
      version: "workflow-execution-request-v1",
      portalGateOpen: true,
      subject: { tenantId, userId: task.userId },
      authorization: { granted: authorized },
      sessionBucket: sessionBucket(task, secret),
      synthetic: task.synthetic,
    },
  };
}
