import { Refusal } from "../errors.js";
import type { Failure } from "../generated/types.js";

export function encode(request: object): string {
  return JSON.stringify(request, (name, value: unknown) => {
    // JSON has no NaN or infinity. They would be sent as null, which for a cap means no cap.
    if (typeof value === "number" && !Number.isFinite(value)) {
      throw new Refusal("invalid_request", `${name}: must be a finite number`);
    }
    return value;
  });
}

export function isFailure(body: string): boolean {
  return body.startsWith('{"error":');
}

/** Parse a reply from the service. If it is a failure, throw it as a `Refusal`. */
export function decodeReply(body: string): unknown {
  let reply: unknown;
  try {
    reply = JSON.parse(body);
  } catch (cause) {
    throw new Refusal("internal_error", "the reply is not JSON; check the address", { cause });
  }
  if (!isFailure(body)) return reply;
  const { code, message } = (reply as Failure).error;
  throw new Refusal(code, message);
}
