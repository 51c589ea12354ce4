import { randomUUID } from "node:crypto";
import { isRefusal, messageOf } from "../errors.js";
import { CHECK_STATUSES, LABEL } from "../generated/tables.js";
import type { Check, ObserveValidation } from "../generated/types.js";
import { within } from "../timing.js";
import type { Dispatcher } from "./dispatcher.js";
import { checkChoice, checkText, invalidField } from "./fields.js";
import type { IoThread } from "./io-thread.js";
import type { Log } from "./log.js";
import { isShadowed, type Routing } from "./routing.js";
import type { Settings } from "./settings.js";
import { type CheckedTask, checkTask, type Task } from "./task.js";

/** `cleared` is true when Portal may mark the run successful. */
export type Clearance =
  | { cleared: true; outcome: "passed" | "not_enforced" }
  | {
      cleared: false;
      outcome: "failed" | "inconclusive" | "not_selected" | "timeout" | "unavailable" | "invalid";
    };

export interface PageCounts {
  pageCount?: number;
  publicationCount?: number;
}

type Outcome = Clearance["outcome"];

export function clearanceOf(outcome: Outcome): Clearance {
  return outcome === "passed" || outcome === "not_enforced"
    ? { cleared: true, outcome }
    : { cleared: false, outcome };
}

/** The Page Data validation gate: a run clears it only with a committed verdict of `passed`. */
export class ValidationGate {
  constructor(
    private readonly settings: Settings,
    private readonly thread: IoThread,
    private readonly dispatcher: Dispatcher,
    private readonly log: Log,
  ) {}

  /** Send a run's results. It waits for the verdict only if the gate is enforced. */
  async clear(task: Task, routing: Routing | undefined, checks: readonly Check[], counts: PageCounts) {
    if (routing?.killSwitch) return clearanceOf("not_enforced");
    const prepared = this.#prepare(task, routing, checks, counts);
    if (this.settings.validationGateEnabled) {
      if (typeof prepared === "string") return clearanceOf(prepared);
      const outcome = await within(this.settings.validationTimeoutMs, this.#send(prepared));
      return clearanceOf(outcome ?? "timeout");
    }
    if (typeof prepared !== "string") {
      this.dispatcher.submit({ run: () => this.#send(prepared), skip: (cause) => this.#warn(cause) });
    }
    return clearanceOf("not_enforced");
  }

  /** The request to send, or the outcome if there is none. */
  #prepare(task: Task, routing: Routing | undefined, checks: readonly Check[], counts: PageCounts) {
    if (!routing) return "unavailable";
    try {
      const checked = checkTask(task);
      return isShadowed(routing, checked) ? request(checked, routing, checks, counts) : "not_selected";
    } catch (error) {
      this.#warn(error);
      return "invalid";
    }
  }

  async #send(observation: ObserveValidation): Promise<Outcome> {
    try {
      const { shadowTimeoutMs } = this.settings;
      const { verdict } = await this.thread.send("run.observe-validation", observation, shadowTimeoutMs);
      return verdict;
    } catch (error) {
      this.#warn(error);
      return isRefusal(error, "invalid_request", "too_large") ? "invalid" : "unavailable";
    }
  }

  #warn(cause: unknown): void {
    this.log.write("warn", `a validation was not observed: ${messageOf(cause)}`);
  }
}

/** Copies and validates each field, because a path in an error code, or in an extra field, must not leave Portal. */
function request(
  { runId, requestId, workflow, taskType }: CheckedTask,
  routing: Routing,
  checks: readonly Check[],
  { pageCount = 0, publicationCount = 0 }: PageCounts,
): ObserveValidation {
  for (const [name, count] of Object.entries({ pageCount, publicationCount })) {
    if (!Number.isSafeInteger(count) || count < 0) throw invalidField(name, "must be a whole number, from 0");
  }
  return {
    version: "page-data-validation-observation-v1",
    runId,
    observationId: randomUUID(),
    pageCount,
    publicationCount,
    checks: checks.map(({ id, status, required = true, errorCode = null }) => ({
      id: checkText("id", LABEL, id),
      status: checkChoice("status", CHECK_STATUSES, status),
      required: checkChoice("required", [true, false], required),
      errorCode: errorCode === null ? null : checkText("errorCode", LABEL, errorCode),
    })),
    // The run's observation may have been skipped, or still be queued.
    startIfMissing: { requestId, workflow, taskType, configVersion: routing.version },
  };
}
