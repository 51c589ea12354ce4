import type { Problem } from "./generated/types.js";

export type RefusalCode = Problem["code"];

/** A request failed. `code` is for programs and `message` for people. */
export class Refusal extends Error {
  override readonly name = "Refusal";

  constructor(
    readonly code: RefusalCode,
    message: string,
    options?: ErrorOptions,
  ) {
    super(message, options);
  }
}

/** A process cannot start or connect with its present configuration. The message says what to change. */
export class SetupError extends Error {
  override readonly name = "SetupError";
}

export function isRefusal(error: unknown, ...codes: RefusalCode[]): error is Refusal {
  return error instanceof Refusal && codes.includes(error.code);
}

/** Whether the same request may succeed later. Every command is safe to send again. */
export function isTransient(error: unknown): error is Refusal {
  return isRefusal(error, "overloaded", "unavailable", "projection_lagging");
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
