import { hostname } from "node:os";
import { natsTlsFrom, parseToken } from "../client/options.js";
import { type Environment, invalidSetting, PREFIX } from "../environment.js";
import { ID } from "../generated/tables.js";
import { fits } from "./fields.js";
import { type Addresses, chooseAddresses } from "./origins.js";

export type Settings = ReturnType<typeof readSettings>;

const MIN_SECRET_LENGTH = 16;
const MAX_TIMEOUT_MS = 600_000;

/** The kit's settings, which docs/portal.md describes. */
export function readSettings(environment: Environment, given: Partial<Addresses>) {
  const token = parseToken(`${PREFIX}SERVICE_TOKEN`, environment.required("SERVICE_TOKEN"));
  if (token.length < MIN_SECRET_LENGTH) {
    throw invalidSetting("SERVICE_TOKEN", `must have at least ${MIN_SECRET_LENGTH} characters`);
  }
  // Anyone who knows the secret can test guessed session ids against the buckets.
  const sessionSecret = environment.required("SESSION_SECRET");
  if (sessionSecret.length < MIN_SECRET_LENGTH || sessionSecret === token) {
    const advice = `use at least ${MIN_SECRET_LENGTH} characters that only Portal knows`;
    throw invalidSetting("SESSION_SECRET", `${advice}, such as those from \`openssl rand -hex 32\``);
  }
  const portalId = environment.text("PORTAL_ID") ?? hostname();
  if (!fits(ID, portalId)) {
    throw invalidSetting("PORTAL_ID", `use at most ${ID.maxLength} characters, and no control character`);
  }
  return {
    connection: { ...chooseAddresses(environment, given), token, natsTls: natsTlsFrom(environment) },
    sessionSecret,
    portalId,
    stateDir: environment.directory("PORTAL_STATE_DIR", "XDG_STATE_HOME", "~/.local/state"),
    killSwitch: environment.flag("KILL_SWITCH"),
    validationGateEnabled: environment.flag("PAGE_DATA_VALIDATION_GATE_ENABLED"),
    handoffEnabled: environment.flag("HANDOFF_ENABLED"),
    shadowConcurrency: environment.integer("SHADOW_CONCURRENCY", 2, 1, 1000),
    shadowQueue: environment.integer("SHADOW_QUEUE", 100, 0),
    shadowTimeoutMs: environment.integer("SHADOW_TIMEOUT_MS", 5000, 50, MAX_TIMEOUT_MS),
    validationTimeoutMs: environment.integer("VALIDATION_TIMEOUT_MS", 10_000, 50, MAX_TIMEOUT_MS),
    handoffTimeoutMs: environment.integer("HANDOFF_TIMEOUT_MS", 15_000, 50, MAX_TIMEOUT_MS),
    eventBuffer: environment.integer("EVENT_BUFFER", 50_000, 1),
    wiringReportMs: environment.integer("WIRING_REPORT_MS", 30_000, 50, 120_000),
    routingPollMs: environment.integer("ROUTING_POLL_MS", 2000, 10, 86_400_000),
  };
}
