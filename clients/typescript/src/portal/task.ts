import { createHmac } from "node:crypto";
import { ID, LABEL, SESSION_BUCKETS } from "../generated/tables.js";
import type { StartRun } from "../generated/types.js";
import { checkChoice, checkText, invalidField } from "./fields.js";

export const CODE_RUN = "code-run-v1";

/** One of Portal's runs. It holds no user content. */
export interface Task {
  runId: string;
  /** A label, such as `page_data`. */
  taskType: string;
  /** It leaves Portal only if the task is handed over. */
  userId: string;
  /** It never leaves Portal. */
  sessionId?: string | null;
  /** The default is `runId`. */
  requestId?: string | null;
  /** The default is `code-run-v1`. */
  workflow?: string;
  /** A smoke run, which readiness leaves out. */
  synthetic?: boolean;
}

/** A validated copy of a task, with its defaults filled in. Later changes to the original do not affect it. */
export interface CheckedTask {
  readonly runId: string;
  readonly taskType: string;
  readonly userId: string;
  readonly sessionId: string;
  readonly requestId: string;
  readonly workflow: string;
  readonly synthetic: boolean;
}

export function checkTask(task: Task): CheckedTask {
  const runId = checkText("runId", ID, task.runId);
  if (runId === "." || runId === "..") throw invalidField("runId", 'a URL cannot hold "." or ".."');
  const sessionId: unknown = task.sessionId ?? "";
  if (typeof sessionId !== "string" || !sessionId.isWellFormed())
    throw invalidField("sessionId", "must be text");
  return {
    runId,
    sessionId,
    taskType: checkText("taskType", LABEL, task.taskType),
    userId: checkText("userId", ID, task.userId),
    requestId: checkText("requestId", ID, task.requestId ?? runId),
    workflow: checkText("workflow", LABEL, task.workflow ?? CODE_RUN),
    synthetic: checkChoice("synthetic", [true, false], task.synthetic ?? false),
  };
}

export function sessionBucket({ sessionId }: CheckedTask, secret: string): number | undefined {
  if (!sessionId) return undefined;
  const digest = createHmac("sha256", secret).update(sessionId).digest();
  return Number(digest.readBigUInt64BE() % BigInt(SESSION_BUCKETS));
}

/** The request for a task's observe-only run. */
export function observation(task: CheckedTask, configVersion: number, runId = task.runId): StartRun {
  return {
    version: "orchestrator-run-v1",
    runId,
    requestId: task.requestId,
    workflow: { name: task.workflow, version: 1 },
    taskType: task.taskType,
    configVersion,
    instruction: "[control-plane-only-v1]",
    policy: { sideEffectsAllowed: false },
  };
}
